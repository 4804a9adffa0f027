#define _POSIX_C_SOURCE 200809L
#include <stdlib.h>
#include <time.h>

#include "recorder.h"

_Noreturn void die(const char *why) {
    fprintf(stderr, "screen-recorder: %s\n", why);
    exit(1);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

int main(void) {
    struct frame shown = {0}, next = {0};
    if (!frame_read(&shown, stdin))
        die("there is no picture on stdin");

    struct encoder *encoder = encoder_open(stdout);
    double began = now();
    long written = 0;
    while (frame_read(&next, stdin)) {
        /* A picture stays up until the next one has come. */
        for (long due = (now() - began) * FRAMES_PER_SECOND; written < due; written++)
            encoder_write(encoder, &shown);
        struct frame spare = shown;
        shown = next;
        next = spare;
    }
    encoder_write(encoder, &shown);
    encoder_close(encoder);
    free(shown.planes);
    free(next.planes);
    return 0;
}
