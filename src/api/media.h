// What the media functions share.
#pragma once

#include <doppio/media.h>

#include "media/modules.h"

namespace doppio::api {

media::Notice notice_of(void (*notice)(void* user, const char* message), void* user,
                        const std::string& subject);

// Its errors do not name the path.
Tensor read_audio(const media::StreamSource& source, int64_t sample_rate, int channels);

}  // namespace doppio::api
