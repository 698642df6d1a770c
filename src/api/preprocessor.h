// doppio_preprocessor.
#pragma once

#include <doppio/media.h>

#include "media/preprocessor.h"

struct doppio_preprocessor {
  doppio_preprocessor(std::string model, const doppio_preprocessor_options& given,
                      std::shared_ptr<const doppio::media::Preprocessor> loaded);

  std::string path;
  doppio_preprocessor_options options;  // For its notice.
  std::shared_ptr<const doppio::media::Preprocessor> value;
  std::vector<const char*> labels;
  doppio_preprocessor_info info = {};
};

namespace doppio::api {

// Its errors name their files.
std::shared_ptr<media::Preprocessor> load_preprocessor(const std::string& model,
                                                       const doppio_preprocessor_options& given);

}  // namespace doppio::api
