// A model that writes what it hears, whatever its files are.
#pragma once

#include "tasks/runner.h"

namespace doppio::tasks::speech {

// The decoder, with one window of sound.
class Decoding {
 public:
  virtual ~Decoding() = default;

  // The scores of the token after `tokens`, as float32 on the host. Unless it `continues` the last call's
  // tokens with one more, it starts afresh.
  virtual Tensor logits(std::span<const int32_t> tokens, bool continues) = 0;
};

// It can have only one Decoding at a time.
class Network {
 public:
  virtual ~Network() = default;

  virtual const Port& features() const = 0;

  // Runs the encoder on float32[1,bands,frames]. `options` must outlive the result.
  virtual std::unique_ptr<Decoding> listen(const Tensor& features, const RunOptions& options) const = 0;
};

// `context` is the most tokens that the decoder takes.
std::unique_ptr<Network> load_checkpoint(const std::string& path, const Loader& loader, int64_t context,
                                         bool rounds_weights);

// `parts` are those of hub::Format::kOnnxParts.
std::unique_ptr<Network> load_onnx_parts(const std::vector<std::string>& parts, const Loader& loader);

}  // namespace doppio::tasks::speech
