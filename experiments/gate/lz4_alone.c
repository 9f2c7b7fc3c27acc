/* A hand-written harness: the time of compressing a file with each of two shared builds of lz4, in turns.
 * Usage: lz4_alone FILE OLD.so NEW.so. Prints the two medians in ns, and the median of their ratios. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROOM = 1 << 20, TURNS = 301 };
typedef int compress(const char *from, char *to, int bytes, int room);

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int count, char **arguments) {
    FILE *file = count == 4 ? fopen(arguments[1], "rb") : NULL;
    if (!file) return 2;
    char *from = malloc(ROOM), *to = malloc(ROOM);
    int bytes = fread(from, 1, ROOM, file);
    compress *versions[2];
    for (int at = 0; at < 2; at++) versions[at] = dlsym(dlopen(arguments[2 + at], RTLD_NOW), "LZ4_compress_default");

    static double columns[3][TURNS];
    for (int turn = 0; turn < TURNS; turn++) {
        for (int at = 0; at < 2; at++) {
            if (versions[at](from, to, bytes, ROOM) <= 0) return 1; /* warms the caches */
            double start = now();
            versions[at](from, to, bytes, ROOM);
            columns[at][turn] = now() - start;
        }
        columns[2][turn] = columns[0][turn] / columns[1][turn];
    }
    for (int at = 0; at < 3; at++) {
        qsort(columns[at], TURNS, sizeof(double), ascending);
        printf("%f\n", columns[at][TURNS / 2]);
    }
}
