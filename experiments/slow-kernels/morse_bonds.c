/* The energy of a molecule's bonds under the Morse potential, from a list of pairs of atoms. */
#include <math.h>
#include <membench.h>

struct atom {
    float x, y, z, depth;
};

static inline float stretch(const struct atom *a, const struct atom *b) {
    float dx = a->x - b->x, dy = a->y - b->y, dz = a->z - b->z;
    return sqrtf(dx * dx + dy * dy + dz * dz) - 0.7f;
}

MB_KERNEL(slow) {
    const struct atom *atoms = MB_BUFFER(atoms);
    const uint16_t(*bonds)[2] = MB_BUFFER(bonds);
    double energy = 0;
    for (int64_t i = 0; i < MB_BYTES(bonds) / 4; i++) {
        const struct atom *a = atoms + bonds[i][0], *b = atoms + bonds[i][1];
        double s = stretch(a, b);
        energy += sqrt(a->depth * b->depth) * (exp(-3.6 * s) - 2 * exp(-1.8 * s) + 1);
    }
    return energy;
}

/* The two exponentials are one squared, and single precision is all that the inputs have. */
MB_KERNEL(mended) {
    const struct atom *atoms = MB_BUFFER(atoms);
    const uint16_t(*bonds)[2] = MB_BUFFER(bonds);
    double energy = 0;
    for (int64_t i = 0; i < MB_BYTES(bonds) / 4; i++) {
        const struct atom *a = atoms + bonds[i][0], *b = atoms + bonds[i][1];
        float well = 1 - expf(-1.8f * stretch(a, b));
        energy += sqrtf(a->depth * b->depth) * well * well;
    }
    return energy;
}
