// doppio.Sample, and the operators that make noise.
#include <random>

#include "backends/vulkan/bindings.h"
#include "graph/operators/language.h"

namespace doppio::vulkan {

Kernel bind_sample(const Target& target, const Binding& binding) {
  const Operand& logits = binding.input(Sample::kLogits);
  Launches launches(target);
  Shader shader("sample", target.can.most_threads);
  shader.pointer("logits", Pointer::input(binding, Sample::kLogits))
      .pointer("settings", Pointer::input(binding, Sample::kSettings))
      .pointer("history", Pointer::input(binding, Sample::kHistory))
      .pointer("allowed", Pointer::input(binding, Sample::kAllowed))
      .pointer("biased", Pointer::input(binding, Sample::kBiased))
      .pointer("biases", Pointer::input(binding, Sample::kBiases))
      .pointer("edited", launches.scratch(logits.size()))
      .pointer("candidates", launches.scratch(2 * logits.size()))
      .pointer("result", Pointer::output())
      .number("vocabulary", logits.shape[1])
      .number("remembered", binding.input(Sample::kHistory).shape[1])
      .number("words", binding.input(Sample::kAllowed).shape[1])
      .number("bias_count", binding.input(Sample::kBiased).shape[1]);
  launches.add(shader, logits.shape[0], 1024 * static_cast<double>(logits.size()));
  return std::move(launches).finish("sample");
}

Kernel bind_random(const Target& target, const Binding& binding) {
  // A seed asks for one sequence, which is the CPU's.
  const Attributes& attributes = binding.attributes();
  const Operand& output = binding.output();
  if (attributes.has("seed") || !is_shader_float(output.dtype)) return {};
  const bool is_normal = binding.node().op().starts_with("RandomNormal");
  const float offset = attributes.real(is_normal ? "mean" : "low", 0);

  std::random_device entropy;
  Launches launches(target);
  Shader shader("random", kUsualThreads);
  shader.define("TYPE", output.dtype)
      .define("IS_NORMAL", is_normal)
      .pointer("counter", Pointer::held(target.gpu.upload(Tensor::from(std::vector<uint32_t>{entropy()}))))
      .pointer("key", launches.scratch(1))
      .pointer("result", Pointer::output())
      .number("seed", entropy())
      .number("count", output.size())
      .real("offset", offset)
      .real("scale", is_normal ? attributes.real("scale", 1) : attributes.real("high", 1) - offset);
  launches.add(Shader(shader).define("TAKES_KEY", 1), 1, 0);
  launches.add_for_each(shader.define("TAKES_KEY", 0), output.size());
  return std::move(launches).finish("random", inputs_at(0));
}

}  // namespace doppio::vulkan
