/* doppio's C API for turning speech into text, with a Whisper model. doppio.h's conventions hold. */
#ifndef DOPPIO_TRANSCRIPTION_H_
#define DOPPIO_TRANSCRIPTION_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may use one at once. */
typedef struct doppio_transcriber doppio_transcriber;

typedef struct doppio_transcriber_options {
  size_t struct_size;
  /* May be NULL. Its `notice` also hears of damage in a recording. */
  const doppio_model_options* model;
  /* "q8_0" rounds a safetensors model's matrices to 8 bits as it loads. NULL: they stay as they are. */
  const char* weights;
} doppio_transcriber_options;

/* Not zero if `model` is the folder of a model that transcribes. */
DOPPIO_API int doppio_is_transcriber(const char* model);

/* `model` is a Hugging Face folder, with safetensors or Optimum's ONNX export. `options` may be NULL. */
DOPPIO_API doppio_status doppio_transcriber_load(const char* model, const doppio_transcriber_options* options,
                                                 doppio_transcriber** transcriber);
DOPPIO_API void doppio_transcriber_release(doppio_transcriber* transcriber);

/* Exactly one of `path`, `contents` and `sound` is set. Any file but uncompressed WAV needs the ffmpeg
 * switch. */
typedef struct doppio_recording {
  size_t struct_size;
  const char* path;
  const void* contents; /* A whole file's. */
  size_t contents_size;
  /* [samples], or with channels on the shorter of two axes. Floating-point samples go from -1 to 1; int16,
   * int32 and uint8 ones fill their range. */
  const doppio_tensor* sound;
  uint32_t sample_rate; /* Of `sound`. */
} doppio_recording;

typedef struct doppio_segment {
  double start; /* In seconds. */
  double end;
  /* UTF-8, with a NUL after it. In most languages it starts with a space. */
  doppio_string text;
  const int32_t* tokens; /* The text's. */
  size_t token_count;
} doppio_segment;

typedef struct doppio_transcribe_options {
  size_t struct_size;
  const char* language; /* A code or an English name. NULL: it is detected. */
  int translate;        /* Not zero: the text is in English. */
  /* Not zero: the model times its segments even in a recording of under 30 s, which otherwise is one segment.
   * That can change the text. */
  int timestamps;
  const char* prompt; /* Text whose spelling and style the model follows; may be NULL. */
  /* These two may be NULL, and are called on the calling thread. A result that is not zero cancels. */
  int (*segment)(void* user, const doppio_segment* segment);
  int (*progress)(void* user, double seconds_done, double seconds);
  void* user;
  const doppio_run_options* run; /* May be NULL. Only its callbacks are used. */
} doppio_transcribe_options;

typedef struct doppio_transcript doppio_transcript;

/* `options` may be NULL. */
DOPPIO_API doppio_status doppio_transcribe(const doppio_transcriber* transcriber,
                                           const doppio_recording* recording,
                                           const doppio_transcribe_options* options,
                                           doppio_transcript** transcript);
DOPPIO_API void doppio_transcript_release(doppio_transcript* transcript);

typedef struct doppio_transcript_info {
  doppio_string text;        /* The segments' texts, joined, with a NUL after it. */
  const char* language;      /* The speech's, such as "fr"; "" if it is not known. */
  const char* language_name; /* Such as "french". */
  double seconds;            /* The recording's length. */
  const doppio_segment* segments;
  size_t segment_count;
} doppio_transcript_info;

/* It lives as long as the transcript. */
DOPPIO_API const doppio_transcript_info* doppio_transcript_get_info(const doppio_transcript* transcript);

typedef enum doppio_transcript_format {
  DOPPIO_TRANSCRIPT_TEXT = 0, /* A line for each segment. */
  DOPPIO_TRANSCRIPT_SRT = 1,
  DOPPIO_TRANSCRIPT_VTT = 2
} doppio_transcript_format;

/* Gives one string. Nothing in a segment's text can act as a subtitle's markup. */
DOPPIO_API doppio_status doppio_transcript_write(const doppio_transcript* transcript,
                                                 doppio_transcript_format format, doppio_tensor** text);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_TRANSCRIPTION_H_ */
