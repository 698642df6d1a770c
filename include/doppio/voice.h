/* doppio's C API for turning text into speech, with one of Piper's voices. doppio.h's conventions hold.
 *
 * Nearly every voice needs the espeak switch, and then runs the espeak-ng program, from PATH, as a child
 * process. Sound is float32[1,samples], as doppio_audio_save takes it. */
#ifndef DOPPIO_VOICE_H_
#define DOPPIO_VOICE_H_

#include <doppio/doppio.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Any number of threads may use one at once. */
typedef struct doppio_voice doppio_voice;

typedef struct doppio_voice_options {
  size_t struct_size;
  /* May be NULL. Its `notice` also hears of phonemes that the voice lacks. */
  const doppio_model_options* model;
  /* The same model, if it is loaded already. It must outlive the voice and its speeches. */
  const doppio_model* loaded;
} doppio_voice_options;

/* Not zero if `model` comes with a voice's JSON file. */
DOPPIO_API int doppio_is_voice(const char* model);

/* `model` is NAME.onnx, with NAME.onnx.json beside it, or an engine of one. `options` may be NULL. */
DOPPIO_API doppio_status doppio_voice_load(const char* model, const doppio_voice_options* options,
                                           doppio_voice** voice);
DOPPIO_API void doppio_voice_release(doppio_voice* voice);

typedef struct doppio_voice_info {
  uint32_t sample_rate;
  const char* const* speakers; /* By number. There are none if it has only one. */
  size_t speaker_count;
} doppio_voice_info;

/* It lives as long as the voice. */
DOPPIO_API const doppio_voice_info* doppio_voice_get_info(const doppio_voice* voice);

typedef struct doppio_speak_options {
  size_t struct_size;
  const char* speaker; /* A name, or else a number. NULL: the default one. */
  double speed;        /* From 0.25 to 4. 0: 1, the voice's own. */
  /* From 0 to 2, times the voice's own random variation. At 0, a text always sounds the same. NULL: 1. */
  const double* noise;
  uint32_t sample_rate; /* 0: the voice's own. */
} doppio_speak_options;

/* The whole of `text`, which is UTF-8. Both options may be NULL; of `run`, only the callbacks are used. */
DOPPIO_API doppio_status doppio_speak(const doppio_voice* voice, doppio_string text,
                                      const doppio_speak_options* options, const doppio_run_options* run,
                                      doppio_tensor** sound);

/* A text that is spoken a sentence at a time. One thread at a time may use it. It may outlive its voice. */
typedef struct doppio_speech doppio_speech;

DOPPIO_API doppio_status doppio_speech_start(const doppio_voice* voice, doppio_string text,
                                             const doppio_speak_options* options, doppio_speech** speech);
/* Makes the next sentence's sound, or gives NULL after the last. After a failure, it tries the same again. */
DOPPIO_API doppio_status doppio_speech_next(doppio_speech* speech, const doppio_run_options* run,
                                            doppio_tensor** sound);
DOPPIO_API void doppio_speech_release(doppio_speech* speech);

typedef struct doppio_sentence {
  doppio_string text;
  doppio_string phonemes;
  const int64_t* phoneme_ids;
  size_t phoneme_id_count;
  double progress; /* The share of the text that has been spoken; 1 for the last sentence alone. */
} doppio_sentence;

/* What doppio_speech_next last gave the sound of. It lives until the next call of that. */
DOPPIO_API const doppio_sentence* doppio_speech_get_sentence(const doppio_speech* speech);

#ifdef __cplusplus
}
#endif

#endif /* DOPPIO_VOICE_H_ */
