// Training all of a language model's weights; language_training.h documents the details. Include
// <doppio/doppio.hpp>.
#ifndef DOPPIO_LANGUAGE_TRAINING_HPP_
#define DOPPIO_LANGUAGE_TRAINING_HPP_

#include <doppio/language_training.h>
#include <doppio/train.hpp>

#include <cstdint>
#include <string>
#include <string_view>

namespace doppio {
inline namespace v1 {

// See doppio_language_training_options.
struct LanguageTrainingOptions {
  std::uint32_t context = 0;
  bool has_conversations = false;
  bool ternary = false;
};

inline TrainResult train_language_model(const std::string& path, const std::string& output_path,
                                        std::string_view text, const LanguageTrainingOptions& language = {},
                                        const TrainOptions& options = {}) {
  const doppio_language_training_options raw = {sizeof raw, language.context,
                                                language.has_conversations ? 1 : 0, language.ternary ? 1 : 0};
  const detail::RawTrainOptions training(options);
  const doppio_train_report* report = nullptr;
  detail::check(doppio_train_language_model(path.c_str(), output_path.c_str(), {text.data(), text.size()},
                                            &raw, training.get(), &report));
  return detail::to_result(*report);
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_LANGUAGE_TRAINING_HPP_
