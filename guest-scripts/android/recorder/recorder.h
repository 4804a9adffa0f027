/* screen-recorder: turns the output of Android's `screencap`, repeated, into an H.264 stream. */
#ifndef RECORDER_H
#define RECORDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

/* A bare H.264 stream has no clock, so frames are repeated or dropped to keep to this rate. */
#define FRAMES_PER_SECOND 10
#define BITS_PER_SECOND 4000000

/* I420: a plane of luma, then two of chroma at half the width and height. Both sides are even. */
struct frame {
    int width, height;
    uint8_t *planes;
};

struct encoder;

_Noreturn void die(const char *why);

/* Reads the next picture into `frame`, which starts out zeroed. False at the end of the input. */
bool frame_read(struct frame *frame, FILE *input);

struct encoder *encoder_open(FILE *output);
void encoder_write(struct encoder *encoder, const struct frame *frame);
void encoder_close(struct encoder *encoder);

#endif
