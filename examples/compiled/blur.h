#include <stdint.h>

/* Each pixel becomes the mean, rounded down, of those of the image that lie within `radius` in both directions. */
void blur(const uint8_t *in, uint8_t *out, int width, int height, int radius);
