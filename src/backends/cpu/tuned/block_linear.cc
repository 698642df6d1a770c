// doppio.BlockLinear and com.microsoft.MatMulNBits: two spellings of a product with block weights.
#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/n_bits.h"
#include "backends/cpu/tuned/panel_product.h"

namespace doppio::cpu::tuned {
namespace {

using Matrices = std::vector<std::shared_ptr<const PanelMatrix>>;

// With AMX, two or three bfloat16 products are faster than one in float32.
PanelProduct::Bfloat16 bfloat16_for(const BlockLinear& linear, Precision precision) {
  if (precision == Precision::kBf16) return PanelProduct::Bfloat16::kRounded;
  const auto has_16_bits = [](Encoding encoding) {
    return encoding == Encoding::kBf16 || encoding == Encoding::kF16;
  };
  const bool splits = precision != Precision::kFp32 && bfloat16::has_matrix_unit() &&
                      std::ranges::all_of(linear.encodings, has_16_bits);
  return splits ? PanelProduct::Bfloat16::kSplit : PanelProduct::Bfloat16::kNone;
}

}  // namespace

Kernel bind_block_linear(const Binding& binding, Precision precision) {
  const BlockLinear linear = BlockLinear::read(binding.attributes());
  Matrices matrices;
  unsigned captured = 0;
  for (const Encoding encoding : linear.encodings) {
    const size_t index = BlockLinear::kFirstWeight + matrices.size();
    matrices.push_back(pack_input(binding, index, encoding));
    if (!matrices.back()) return {};
    captured |= inputs_at(index);
  }

  const PanelProduct product(binding.threads(), {binding.output().shape[0]}, std::move(matrices), linear,
                             precision != Precision::kFp32, bfloat16_for(linear, precision));
  const auto run = [product](const Frame& frame) {
    product.run(frame, {frame.input<float>(BlockLinear::kX), frame.input<float>(BlockLinear::kNorm),
                        frame.input<float>(BlockLinear::kBias), frame.input<float>(BlockLinear::kResidual),
                        frame.output<float>()});
  };
  return {product.name(), run, product.scratch().bytes(), captured, inputs_at(BlockLinear::kResidual)};
}

std::vector<HostPanels> share_block_linear(const Binding& binding) {
  std::vector<HostPanels> shared;
  for (const Encoding encoding : BlockLinear::read(binding.attributes()).encodings) {
    const auto matrix = pack_input(binding, BlockLinear::kFirstWeight + shared.size(), encoding);
    if (!matrix) return {};
    shared.push_back(matrix->share(encoding));
  }
  return shared;
}

Kernel bind_n_bits(const Binding& binding, bool rounds) {
  const NBits node(binding);
  if (!node.is_supported()) return {};
  const PanelProduct product(binding.threads(), {binding.input(NBits::kRows).size() / node.depth()},
                             {node.pack()}, {{}, {1}}, rounds && node.may_round());
  const auto run = [product](const Frame& frame) {
    product.run(frame, {frame.input<float>(NBits::kRows), nullptr, frame.input<float>(NBits::kBias), nullptr,
                        frame.output<float>()});
  };
  return {product.name(), run, product.scratch().bytes(),
          inputs_at(NBits::kCodes, NBits::kScales, NBits::kZeroPoints)};
}

}  // namespace doppio::cpu::tuned
