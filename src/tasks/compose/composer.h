// Sound from a description, with Stable Audio 3's ONNX pipeline: a text encoder, a sampler and a decoder.
#pragma once

#include "tasks/compose/sampler.h"
#include "tasks/compose/window_decoder.h"
#include "text/tokenizer/tokenizer_file.h"

namespace doppio::tasks::compose {

// Any number of threads may use one at once.
class Composer {
 public:
  // `model` was resolved for hub::Need::kPipeline.
  Composer(const hub::Resolved& model, const Loader& loader);

  // Gives float32[2,frames], at kSampleRate.
  Tensor compose(std::string_view prompt, Request request) const;

 private:
  NamedTensors tokenize(std::string_view prompt) const;

  std::vector<std::string> names_;  // Of the parts, for errors.
  std::function<void(const std::string&)> notice_;
  tokenizers::TokenizerFile tokenizer_;
  Runner encoder_;
  Sampler sampler_;
  WindowDecoder decoder_;
};

}  // namespace doppio::tasks::compose
