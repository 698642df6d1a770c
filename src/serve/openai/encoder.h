// An ONNX text encoder with its tokeniser: from texts to vectors.
#pragma once

#include <doppio/language.hpp>
#include <doppio/tokenizer.hpp>

#include "serve/inference/batcher.h"

namespace doppio::serve {

class Encoder {
 public:
  using Vector = std::vector<float>;

  static double length_of(const Vector& vector);

  // Whether the model takes input_ids, and gives something other than logits.
  static bool resembles(const Model& model);

  // Throws if it cannot be used after all.
  Encoder(const std::string& path, Batcher& batcher);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  size_t most_tokens() const;

  // Only their directions have a meaning.
  std::vector<Vector> embed(const std::vector<Tokens>& texts, const std::function<bool()>& has_left) const;

 private:
  enum class Pooling { kMean, kFirst, kLast };

  static Pooling read_pooling(const std::string& path);

  bool is_padding_harmless() const;
  size_t padded_length(size_t count) const;
  Tensors make_inputs(const Tokens& tokens, size_t length) const;
  Vector pool(const Tensor& output, size_t count) const;

  Batcher& batcher_;
  Tokenizer tokenizer_;
  Pooling pooling_ = Pooling::kMean;
  std::string output_;
  size_t fixed_length_ = 0;  // Zero if any will do.
  bool pads_ = false;
};

}  // namespace doppio::serve
