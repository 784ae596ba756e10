#include "blur.h"

void blur(const uint8_t *in, uint8_t *out, int width, int height, int radius) {
    for (int x = 0; x < width; x++) {
        for (int y = 0; y < height; y++) {
            long sum = 0, count = 0;
            for (int u = x - radius; u <= x + radius; u++) {
                for (int v = y - radius; v <= y + radius; v++) {
                    if (u >= 0 && u < width && v >= 0 && v < height) {
                        sum += in[v * width + u];
                        count++;
                    }
                }
            }
            out[y * width + x] = (uint8_t)(sum / count);
        }
    }
}
