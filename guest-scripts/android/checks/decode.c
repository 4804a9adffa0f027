/* decode STREAM SCREENCAP: decodes an H.264 stream, and fails unless its last picture is like the screencap. */
#define _GNU_SOURCE
#include <err.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wels/codec_api.h>

/* Of 255, on average. It allows for compression, and for a clock that has moved on. */
#define TOLERANCE 6

static uint8_t *slurp(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    if (!file || fseek(file, 0, SEEK_END) != 0)
        err(1, "%s", path);
    *size = ftell(file);
    rewind(file);
    uint8_t *bytes = malloc(*size);
    if (!bytes || fread(bytes, 1, *size, file) != *size)
        err(1, "%s", path);
    fclose(file);
    return bytes;
}

static double difference(const SBufferInfo *picture, const uint8_t *rgba) {
    const SSysMEMBuffer *shape = &picture->UsrData.sSystemBuffer;
    double sum = 0;
    for (int y = 0; y < shape->iHeight; y++) {
        for (int x = 0; x < shape->iWidth; x++, rgba += 4) {
            int chroma = y / 2 * shape->iStride[1] + x / 2;
            double luma = 1.164 * (picture->pDst[0][y * shape->iStride[0] + x] - 16);
            int u = picture->pDst[1][chroma] - 128, v = picture->pDst[2][chroma] - 128;
            sum += abs((int)(luma + 1.596 * v) - rgba[0]) + abs((int)(luma - 0.392 * u - 0.813 * v) - rgba[1]) +
                   abs((int)(luma + 2.017 * u) - rgba[2]);
        }
    }
    return sum / 3 / shape->iWidth / shape->iHeight;
}

int main(int count, char **arguments) {
    if (count != 3)
        errx(2, "usage: decode STREAM SCREENCAP");
    size_t size, screen_size;
    uint8_t *unit = slurp(arguments[1], &size), *end = unit + size;
    uint8_t *screen = slurp(arguments[2], &screen_size);

    ISVCDecoder *decoder;
    if (WelsCreateDecoder(&decoder) != 0 || (*decoder)->Initialize(decoder, &(SDecodingParam){0}) != 0)
        errx(1, "cannot create a decoder");
    SBufferInfo last = {0};
    int pictures = 0;
    while (end - unit > 4) {
        uint8_t *next = memmem(unit + 4, end - unit - 4, "\0\0\0\1", 4) ?: end, *planes[3] = {0};
        SBufferInfo picture = {0};
        if ((*decoder)->DecodeFrameNoDelay(decoder, unit, next - unit, planes, &picture) != dsErrorFree)
            errx(1, "the stream is broken after %d pictures", pictures);
        if (picture.iBufferStatus == 1)
            last = picture, pictures++;
        unit = next;
    }

    const SSysMEMBuffer *shape = &last.UsrData.sSystemBuffer;
    printf("%d pictures of %dx%d\n", pictures, shape->iWidth, shape->iHeight);
    if (pictures == 0 || screen_size != 16 + (size_t)shape->iWidth * shape->iHeight * 4)
        errx(1, "that is not the screen's size");
    double found = difference(&last, screen + 16);
    printf("the last differs from the screen by %.1f of 255\n", found);
    return found > TOLERANCE;
}
