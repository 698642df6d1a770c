/* doppio's C API for images, audio and video. doppio.h's conventions hold.
 *
 * An image is a tensor uint8[height,width,3] of red, green and blue. Sound is float32[channels,samples], from
 * -1 to 1. A function marked "opencv" or "ffmpeg" gives DOPPIO_ERROR_UNSUPPORTED in a build without that
 * switch. A path always names one local file, never a URL or a playlist.
 *
 * A `memory_limit` is the most bytes for one decoded image, frame or sound, and gives DOPPIO_ERROR_LIMIT.
 * 0: 1 GiB for an image or a frame, and 4 GiB for a sound. */
#ifndef DOPPIO_MEDIA_H_
#define DOPPIO_MEDIA_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Images ---- */

/* Not zero if the file starts as a still image does. */
DOPPIO_API int doppio_is_image(const char* path);

/* opencv. The image is upright, and what is transparent lies on white. */
DOPPIO_API doppio_status doppio_image_load(const char* path, doppio_tensor** image);
DOPPIO_API doppio_status doppio_image_load_within(const char* path, uint64_t memory_limit,
                                                  doppio_tensor** image);
/* The same from a file's contents. */
DOPPIO_API doppio_status doppio_image_decode(const void* contents, size_t size, uint64_t memory_limit,
                                             doppio_tensor** image);
/* opencv. The path's extension names the format. The file is replaced atomically. */
DOPPIO_API doppio_status doppio_image_save(const char* path, const doppio_tensor* image);

/* In pixels, from the top left corner. */
typedef struct doppio_box {
  float left;
  float top;
  float right;
  float bottom;
} doppio_box;

/* opencv. Outlines `box` in `color`, which is 0xRRGGBB. `caption` is ASCII, or NULL. */
DOPPIO_API doppio_status doppio_image_draw_box(doppio_tensor* image, doppio_box box, uint32_t color,
                                               const char* caption);

/* ---- Audio and video ---- */

typedef struct doppio_stream_options {
  size_t struct_size;
  /* Told of damaged parts that were skipped. */
  void (*notice)(void* user, const char* message);
  void* user;
  uint64_t memory_limit;
} doppio_stream_options;

/* ffmpeg. A file's main sound, resampled, and mixed to 1 or 2 channels. `options` may be NULL. */
DOPPIO_API doppio_status doppio_audio_load(const char* path, uint32_t sample_rate, uint32_t channels,
                                           const doppio_stream_options* options, doppio_tensor** sound);
/* Writes 16-bit WAV, which clips at -1 and 1. The file is replaced atomically. */
DOPPIO_API doppio_status doppio_audio_save(const char* path, const doppio_tensor* sound,
                                           uint32_t sample_rate);

/* One thread at a time may use a video. */
typedef struct doppio_video doppio_video;

/* ffmpeg. `options` may be NULL; its `user` data must outlive the video. */
DOPPIO_API doppio_status doppio_video_open(const char* path, const doppio_stream_options* options,
                                           doppio_video** video);
/* Gives the next frame as a new, upright image, or NULL after the last. `seconds`, which may be NULL,
 * receives its time since the first. */
DOPPIO_API doppio_status doppio_video_next(doppio_video* video, doppio_tensor** image, double* seconds);
DOPPIO_API void doppio_video_release(doppio_video* video);

/* ---- Preparing a model's input ---- */

/* How an image comes to have the model's size. */
typedef enum doppio_fit {
  DOPPIO_FIT_CONFIG = 0,
  DOPPIO_FIT_STRETCH = 1,
  DOPPIO_FIT_CROP = 2, /* It covers that size, and its middle is kept. */
  DOPPIO_FIT_PAD = 3,  /* It lies within that size, on grey. */
  DOPPIO_FIT_KEEP = 4  /* It is not resized. */
} doppio_fit;

/* Pillow's filters. All but the nearest widen as an image shrinks, so that it does not alias. */
typedef enum doppio_filter {
  DOPPIO_FILTER_CONFIG = 0,
  DOPPIO_FILTER_NEAREST = 1,
  DOPPIO_FILTER_BILINEAR = 2,
  DOPPIO_FILTER_BICUBIC = 3,
  DOPPIO_FILTER_LANCZOS = 4
} doppio_filter;

/* Whatever is not zero overrides the model's files. */
typedef struct doppio_preprocessor_options {
  size_t struct_size;
  uint32_t height; /* These two are for an input that does not fix them. */
  uint32_t width;
  doppio_fit fit;
  doppio_filter filter;
  double crop_fraction; /* How much of the shorter side DOPPIO_FIT_CROP keeps; it implies that fit. */
  /* A floating-point input is (pixel * rescale - mean) / deviation, with three of each, in its own order. */
  double rescale;
  const float* mean;
  const float* deviation;
  int is_bgr; /* Not zero: blue comes first. */
  uint32_t sample_rate;
  /* Told of what had to be assumed, and of damaged sound, on the thread that is preparing an input. */
  void (*notice)(void* user, const char* message);
  void* user;
  uint64_t memory_limit;
} doppio_preprocessor_options;

/* What a model's files say about its inputs and classes. Any number of threads may use one at once. */
typedef struct doppio_preprocessor doppio_preprocessor;

/* Reads preprocessor_config.json and config.json, if the model carries them, or they are beside it or in the
 * folder above. `options` may be NULL; its `user` data must outlive the preprocessor. */
DOPPIO_API doppio_status doppio_preprocessor_load(const char* model_path,
                                                  const doppio_preprocessor_options* options,
                                                  doppio_preprocessor** preprocessor);
DOPPIO_API void doppio_preprocessor_release(doppio_preprocessor* preprocessor);

typedef struct doppio_preprocessor_info {
  int has_image_config;      /* If zero, images are prepared as for ImageNet. */
  uint32_t sample_rate;      /* 0 if nothing says. */
  const char* const* labels; /* By class; "" for one without a name. */
  size_t label_count;
  int scores_are_independent; /* Not zero: a class's probability is a sigmoid, not a share of a softmax. */
} doppio_preprocessor_info;

/* It lives as long as the preprocessor. */
DOPPIO_API const doppio_preprocessor_info* doppio_preprocessor_get_info(
    const doppio_preprocessor* preprocessor);

/* Where an image went: the size of the input, and the whole image's edges in the input's pixels. */
typedef struct doppio_placement {
  uint32_t height;
  uint32_t width;
  doppio_box image;
} doppio_placement;

/* Makes a batch of one for `port`, in its type and layout. `placement` may be NULL. */
DOPPIO_API doppio_status doppio_preprocessor_image(const doppio_preprocessor* preprocessor,
                                                   const doppio_tensor* image, const doppio_port* port,
                                                   doppio_tensor** input, doppio_placement* placement);
/* ffmpeg. Likewise from a file's sound. If the input's length is fixed, silence follows a shorter sound, and
 * a longer one is an error. */
DOPPIO_API doppio_status doppio_preprocessor_audio(const doppio_preprocessor* preprocessor, const char* path,
                                                   const doppio_port* port, doppio_tensor** input);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_MEDIA_H_ */
