// What a model's published files say about its images, its sound and its classes.
#pragma once

#include <atomic>

#include "hub/companions.h"
#include "media/input.h"
#include "media/modules.h"

namespace doppio::media {

// Any number of threads may use one at once.
class Preprocessor {
 public:
  // What is not zero overrides the files.
  struct Options {
    ImageChoices choices;
    int64_t sample_rate;
    MemoryLimit limit;
    Notice notice;  // Is told, once, if an image's normalisation is a guess.
  };

  Preprocessor(const std::string& model_path, Options options);

  bool has_image_config() const { return has_image_config_; }
  const AudioRecipe& audio() const { return audio_; }
  const Options& options() const { return options_; }
  MemoryLimit limit() const { return options_.limit; }

  const std::vector<std::string>& labels() const {
    return labels_;
  }  // By class; empty for one without a name.
  bool are_scores_independent() const { return are_scores_independent_; }

  PreparedImage prepare_image(const Tensor& image, const Input& input) const;

  // What a model that is trained on its images must carry.
  hub::CarriedFiles carried_files() const;

 private:
  void read_files();
  void read_model_config(const Json& config);
  void read_processor(const Json& config, const std::string& model_type);

  Options options_;
  hub::Companions files_;
  ImageChoices choices_;
  ImageRecipe image_ = ImageRecipe::for_imagenet();
  AudioRecipe audio_;
  std::vector<std::string> labels_;
  bool has_image_config_ = false;
  bool are_scores_independent_ = false;
  mutable std::atomic<bool> owes_notice_ = false;
};

}  // namespace doppio::media
