// What the media functions share.
#pragma once

#include <doppio/media.h>

#include "media/modules.h"

namespace doppio::api {

media::Notice notice_of(void (*notice)(void* user, const char* message), void* user,
                        const std::string& subject);

// Its errors do not name the path.
Tensor read_audio(const media::StreamSource& source, int64_t sample_rate, int channels);

// The sound of a file, or of the source's contents. Only FFmpeg reads anything but uncompressed WAV.
media::SoundSource open_sound(const media::StreamSource& source);

}  // namespace doppio::api
