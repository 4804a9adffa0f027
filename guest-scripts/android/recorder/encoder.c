#include <stdlib.h>
#include <wels/codec_api.h>

#include "recorder.h"

struct encoder {
    ISVCEncoder *codec;
    FILE *output;
    int width, height;
    long long written;
};

struct encoder *encoder_open(FILE *output) {
    struct encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder || WelsCreateSVCEncoder(&encoder->codec) != 0)
        die("cannot create an encoder");
    int level = WELS_LOG_ERROR;
    (*encoder->codec)->SetOption(encoder->codec, ENCODER_OPTION_TRACE_LEVEL, &level);
    encoder->output = output;
    return encoder;
}

/* At the first picture, and again when the device is turned or folded. */
static void set_size(struct encoder *encoder, int width, int height) {
    ISVCEncoder *codec = encoder->codec;
    SEncParamExt settings;
    (*codec)->Uninitialize(codec);
    (*codec)->GetDefaultParams(codec, &settings);
    settings.iUsageType = SCREEN_CONTENT_REAL_TIME;
    settings.bEnableFrameSkip = false;
    settings.uiIntraPeriod = 5 * FRAMES_PER_SECOND;

    SSpatialLayerConfig *layer = &settings.sSpatialLayers[0];
    layer->iVideoWidth = settings.iPicWidth = encoder->width = width;
    layer->iVideoHeight = settings.iPicHeight = encoder->height = height;
    layer->fFrameRate = settings.fMaxFrameRate = FRAMES_PER_SECOND;
    layer->iSpatialBitrate = settings.iTargetBitrate = BITS_PER_SECOND;
    /* Players take a large picture for BT.709 unless they are told. */
    layer->bVideoSignalTypePresent = layer->bColorDescriptionPresent = true;
    layer->uiColorPrimaries = CP_BT709;
    layer->uiTransferCharacteristics = TRC_BT709;
    layer->uiColorMatrix = CM_SMPTE170M;
    if ((*codec)->InitializeExt(codec, &settings) != cmResultSuccess)
        die("the encoder refuses pictures of this size");
}

void encoder_write(struct encoder *encoder, const struct frame *frame) {
    if (frame->width != encoder->width || frame->height != encoder->height)
        set_size(encoder, frame->width, frame->height);

    size_t area = (size_t)frame->width * frame->height;
    SSourcePicture picture = {
        .iColorFormat = videoFormatI420,
        .iPicWidth = frame->width,
        .iPicHeight = frame->height,
        .iStride = {frame->width, frame->width / 2, frame->width / 2},
        .pData = {frame->planes, frame->planes + area, frame->planes + area + area / 4},
        .uiTimeStamp = encoder->written++ * 1000 / FRAMES_PER_SECOND,
    };
    SFrameBSInfo encoded = {0};
    if ((*encoder->codec)->EncodeFrame(encoder->codec, &picture, &encoded) != cmResultSuccess)
        die("cannot encode a picture");

    for (const SLayerBSInfo *layer = encoded.sLayerInfo; layer < encoded.sLayerInfo + encoded.iLayerNum; layer++) {
        size_t size = 0;
        for (int unit = 0; unit < layer->iNalCount; unit++)
            size += layer->pNalLengthInByte[unit];
        if (fwrite(layer->pBsBuf, 1, size, encoder->output) != size)
            die("cannot write the stream");
    }
}

void encoder_close(struct encoder *encoder) {
    if (fflush(encoder->output) != 0)
        die("cannot write the stream");
    WelsDestroySVCEncoder(encoder->codec);
    free(encoder);
}
