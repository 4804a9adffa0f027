#include <stdlib.h>

#include "recorder.h"

enum { RGBA_8888 = 1, RGBX_8888 = 2, MAX_SIDE = 4096 };

/* Studio-range BT.601, from two rows of four bytes a pixel. */
static void convert_rows(struct frame *frame, int y, const uint8_t *rows, size_t stride) {
    size_t area = (size_t)frame->width * frame->height;
    uint8_t *luma = frame->planes + (size_t)y * frame->width;
    uint8_t *blue = frame->planes + area + (size_t)y / 2 * (frame->width / 2), *red = blue + area / 4;
    for (int x = 0; x < frame->width; x += 2) {
        int r = 0, g = 0, b = 0;
        for (int corner = 0; corner < 4; corner++) {
            int down = corner / 2, across = x + corner % 2;
            const uint8_t *pixel = rows + down * stride + across * 4;
            luma[down * frame->width + across] = 16 + (66 * pixel[0] + 129 * pixel[1] + 25 * pixel[2] + 128) / 256;
            r += pixel[0], g += pixel[1], b += pixel[2];
        }
        blue[x / 2] = (128 * 1024 - 38 * r - 74 * g + 112 * b + 512) / 1024;
        red[x / 2] = (128 * 1024 + 112 * r - 94 * g - 18 * b + 512) / 1024;
    }
}

bool frame_read(struct frame *frame, FILE *input) {
    /* Little-endian, like every machine that the emulator runs on. */
    struct { uint32_t width, height, format, colour_space; } header;
    size_t got = fread(&header, 1, sizeof header, input);
    if (got == 0 && feof(input))
        return false;
    if (got < sizeof header || (header.format != RGBA_8888 && header.format != RGBX_8888))
        die("the input is not what `screencap` prints");
    if (header.width < 16 || header.height < 16 || header.width > MAX_SIDE || header.height > MAX_SIDE)
        die("a picture's sides must be from 16 to 4096 pixels");

    frame->width = header.width & ~1u;
    frame->height = header.height & ~1u;
    frame->planes = realloc(frame->planes, (size_t)frame->width * frame->height * 3 / 2);
    if (!frame->planes)
        die("out of memory");

    static uint8_t rows[2 * MAX_SIDE * 4];
    size_t stride = (size_t)header.width * 4;
    for (uint32_t y = 0; y < header.height; y += 2) {
        size_t count = y + 1 < header.height ? 2 : 1;
        if (fread(rows, stride, count, input) != count)
            die("the input ends in the middle of a picture");
        if (count == 2)
            convert_rows(frame, y, rows, stride);
    }
    return true;
}
