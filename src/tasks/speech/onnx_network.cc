// Optimum's export. Its decoder gives "present.*" tensors, and takes them back as "past_key_values.*".
#include <numeric>

#include "core/convert.h"
#include "tasks/speech/network.h"

namespace doppio::tasks::speech {
namespace {

constexpr std::string_view kPast = "past_key_values.";
constexpr std::string_view kPresent = "present.";

// [1,heads,0,depth]
Tensor empty_cache(const Port& port) {
  const Dims dims = port.facts.shape.value_or(Dims());
  if (dims.size() != 4 || !dims[1].is_known() || !dims[3].is_known())
    fail(Fault::kUnsupported, "\"{}\" is {}, which is no cache that doppio knows", port.name, describe(port));
  return Tensor::allocate(port.facts.dtype, {1, dims[1].value(), 0, dims[3].value()});
}

class OnnxDecoding : public Decoding {
 public:
  OnnxDecoding(const Runner& first, const Runner& later, const Tensor& sound, const RunOptions& options)
      : first_(first), later_(later), options_(options), inputs_{{"encoder_hidden_states", sound}} {
    options_.outputs_on_device = first.session().environment().preferred().device() != nullptr;
  }

  Tensor logits(std::span<const int32_t> tokens, bool continues) override {
    const bool has_past = continues && later_.input(text("{}0.decoder.key", kPast)) != nullptr;
    const Runner& decoder = has_past ? later_ : first_;
    const int64_t count = has_past ? 1 : std::ssize(tokens);
    Integers positions(count);
    std::iota(positions.begin(), positions.end(), std::ssize(tokens) - count);
    inputs_["input_ids"] = Tensor::from(Integers(tokens.end() - count, tokens.end()), {1, count});
    inputs_["cache_position"] = Tensor::from(positions);
    inputs_["use_cache_branch"] = Tensor::scalar(has_past ? 1 : 0, DType::kBool).reshaped({1});
    for (const Port& port : decoder.inputs()) {
      if (!has_past && port.name.starts_with(kPast)) inputs_[port.name] = empty_cache(port);
    }

    const NamedTensors outputs = decoder.run(inputs_, options_);
    for (const auto& [name, tensor] : outputs) {
      // With a past, the merged decoder gives placeholders for the encoder's keys and values.
      const bool is_placeholder = has_past && name.find(".encoder.") != std::string::npos;
      if (name.starts_with(kPresent) && !is_placeholder)
        inputs_[text("{}{}", kPast, name.substr(kPresent.size()))] = tensor;
    }
    const Tensor scores = convert(on_host(outputs.at("logits")), DType::kFloat32);
    if (scores.rank() != 3 || scores.shape()[0] != 1 || scores.shape()[1] != count)
      fail(Fault::kUnsupported, "its decoder's logits are {}", describe(scores));
    return scores.reshaped({count, scores.shape()[2]}).rows(count - 1, count);
  }

 private:
  const Runner& first_;
  const Runner& later_;
  RunOptions options_;
  NamedTensors inputs_;
};

Runner open_part(const std::string& path, const Loader& loader, std::string_view input,
                 std::string_view output) {
  return within(path.substr(path.rfind('/') + 1), [&] {
    Runner part = loader.open({path, hub::Format::kOnnx}, models::Part::kWhole);
    if (part.input(input) == nullptr || part.output(output) == nullptr)
      fail(Fault::kUnsupported, "it must take \"{}\" and give \"{}\", as Optimum's export does", input,
           output);
    return part;
  });
}

class OnnxNetwork : public Network {
 public:
  OnnxNetwork(const std::vector<std::string>& parts, const Loader& loader)
      : encoder_(open_part(parts[0], loader, "input_features", "last_hidden_state")),
        first_(open_part(parts[1], loader, "encoder_hidden_states", "logits")),
        later_(parts.size() > 2 ? open_part(parts[2], loader, "input_ids", "logits") : first_) {}

  const Port& features() const override { return *encoder_.input("input_features"); }

  std::unique_ptr<Decoding> listen(const Tensor& features, const RunOptions& options) const override {
    const Tensor sound = encoder_.run({{"input_features", features}}, options).at("last_hidden_state");
    return std::make_unique<OnnxDecoding>(first_, later_, sound, options);
  }

 private:
  Runner encoder_;
  Runner first_;
  Runner later_;
};

}  // namespace

std::unique_ptr<Network> load_onnx_parts(const std::vector<std::string>& parts, const Loader& loader) {
  return std::make_unique<OnnxNetwork>(parts, loader);
}

}  // namespace doppio::tasks::speech
