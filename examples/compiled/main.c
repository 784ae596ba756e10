/* `main` times the blur of one image. `main check` tests it on images of many shapes. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "blur.h"

static int expected(const uint8_t *in, int width, int height, int radius, int at) {
    long sum = 0, count = 0;
    for (int y = at / width - radius; y <= at / width + radius; y++)
        for (int x = at % width - radius; x <= at % width + radius; x++)
            if (x >= 0 && x < width && y >= 0 && y < height) sum += in[y * width + x], count++;
    return sum / count;
}

/* Returns the seconds. It tests one pixel in `stride`. */
static double run(int width, int height, int radius, int stride) {
    uint8_t *in = malloc(width * height), *out = calloc(width, height);
    for (int at = 0; at < width * height; at++) in[at] = rand();
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    blur(in, out, width, height, radius);
    clock_gettime(CLOCK_MONOTONIC, &end);
    for (int at = rand() % stride; at < width * height; at += stride) {
        if (out[at] != expected(in, width, height, radius, at)) {
            fprintf(stderr, "Error: pixel %d of %d x %d is wrong at radius %d\n", at, width, height, radius);
            exit(1);
        }
    }
    free(in), free(out);
    return end.tv_sec - start.tv_sec + (end.tv_nsec - start.tv_nsec) / 1e9;
}

int main(int count, char **arguments) {
    srand(getenv("ONWARD_SEED") ? atoi(getenv("ONWARD_SEED")) : 1);
    if (count == 1) {
        printf("METRIC seconds=%.6f\n", run(800, 600, 7, 997));
        return 0;
    }
    for (int image = 0; image < 200; image++) run(1 + rand() % 40, 1 + rand() % 40, rand() % 12, 1);
    printf("%s: all pixels agree.\n", arguments[1]);
    return 0;
}
