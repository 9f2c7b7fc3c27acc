// Lists the triangles of a projected mesh that face the viewer.
#include <membench.h>

struct triangle { float x0, y0, x1, y1, x2, y2; };

static inline int faces_viewer(const struct triangle *t) {
    return (t->x1 - t->x0) * (t->y2 - t->y0) > (t->x2 - t->x0) * (t->y1 - t->y0);
}

MB_KERNEL(slow) {
    const struct triangle *mesh = MB_BUFFER(mesh);
    uint32_t *visible = MB_BUFFER(visible);
    int64_t n = MB_COUNT(mesh, struct triangle), kept = 0;
    for (int64_t i = 0; i < n; i++)
        if (faces_viewer(&mesh[i])) visible[kept++] = i;
    return kept;
}

// Always stores, and advances by the outcome of the test.
MB_KERNEL(mended) {
    const struct triangle *mesh = MB_BUFFER(mesh);
    uint32_t *visible = MB_BUFFER(visible);
    int64_t n = MB_COUNT(mesh, struct triangle), kept = 0;
    for (int64_t i = 0; i < n; i++) {
        visible[kept] = i;
        kept += faces_viewer(&mesh[i]);
    }
    return kept;
}
