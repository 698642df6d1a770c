// doppio.BlockLinear and com.microsoft.MatMulNBits: two spellings of a product with block weights.
#include <cstring>

#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_product.h"

namespace doppio::cpu::tuned {
namespace {

using Matrices = std::vector<std::shared_ptr<const PanelMatrix>>;

// A zero point, which may be a fraction, becomes a minimum.
class NBits {
 public:
  enum Input { kRows, kCodes, kScales, kZeroPoints, kGroups, kBias };

  explicit NBits(const Binding& binding)
      : binding_(binding),
        columns_(binding.attributes().integer("N")),
        depth_(binding.attributes().integer("K")),
        block_size_(binding.attributes().integer("block_size")),
        bits_(static_cast<int>(binding.attributes().integer("bits", 4))) {}

  bool is_supported() const {
    const auto is_weight = [&](Input index) {
      return !binding_.has(index) || binding_.input(index).is_weight;
    };
    const auto is_float = [&](Input index) {
      return !binding_.has(index) || binding_.input(index).dtype == DType::kFloat32;
    };
    return is_weight(kCodes) && is_weight(kScales) && is_weight(kZeroPoints) && !binding_.has(kGroups) &&
           is_float(kRows) && is_float(kBias) && depth_ > 0 && depth_ % kGroup == 0 &&
           block_size_ % kGroup == 0;
  }

  int64_t depth() const { return depth_; }

  std::shared_ptr<const PanelMatrix> pack() const {
    // Nodes may share their codes but not their scales. A weight's value lives as long as its model.
    const auto identity = [&](Input index) { return static_cast<const void*>(binding_.node().input(index)); };
    const std::string layout = text("panels {} {} {} {} {} {}", columns_, depth_, block_size_, bits_,
                                    identity(kScales), identity(kZeroPoints));
    return binding_.pack<PanelMatrix>(kCodes, layout, [&] {
      const std::vector<float> scales = binding_.input(kScales).constant.to_floats();
      const std::vector<float> zeros = zero_points();
      const kernels::BlockFormat format = {.bits = bits_,
                                           .block_size = span(),
                                           .group_size = kGroup,
                                           .center = center(),
                                           .has_minimum = !zeros.empty(),
                                           .scale_type = kernels::ScaleType::kFloat32};
      return std::make_shared<PanelMatrix>(
          PanelMatrix::pack(binding_.threads(), format, columns_, depth_,
                            [&](int64_t column, Unpacked& terms) { read(column, scales, zeros, terms); }));
    });
  }

 private:
  static constexpr int kGroup = kernels::kChunkDepth;

  int center() const { return binding_.has(kZeroPoints) && bits_ < 8 ? 0 : 1 << (bits_ - 1); }
  // The weights for each packed scale: a block, if the kernels can take it whole.
  int span() const {
    const bool is_whole = bits_ > 2 && kernels::kSliceDepth % block_size_ == 0 && depth_ % block_size_ == 0;
    return is_whole ? static_cast<int>(block_size_) : kGroup;
  }
  int64_t blocks() const { return ceil_div(depth_, block_size_); }

  // The `index`th number in a column's row of packed bytes.
  uint8_t field(const uint8_t* row, int64_t index) const {
    return (row[index * bits_ / 8] >> (index * bits_ % 8)) & ((1 << bits_) - 1);
  }

  const uint8_t* row_of(Input input, int64_t column) const {
    const Tensor& bytes = binding_.input(input).constant;
    return bytes.data<uint8_t>() + column * (bytes.size() / columns_);
  }

  std::vector<float> zero_points() const {
    if (!binding_.has(kZeroPoints)) return {};
    if (binding_.input(kZeroPoints).dtype != DType::kUint8)
      return binding_.input(kZeroPoints).constant.to_floats();
    std::vector<float> zeros;
    for (int64_t column = 0; column < columns_; ++column) {
      for (int64_t block = 0; block < blocks(); ++block)
        zeros.push_back(field(row_of(kZeroPoints, column), block));
    }
    return zeros;
  }

  void read(int64_t column, const std::vector<float>& scales, const std::vector<float>& zeros,
            Unpacked& terms) const {
    const uint8_t* row = row_of(kCodes, column);
    terms.codes.resize(depth_);
    for (int64_t index = 0; index < depth_; ++index) terms.codes[index] = field(row, index);
    terms.scales.resize(depth_ / span() * sizeof(float));
    terms.minimums.resize(zeros.empty() ? 0 : terms.scales.size());
    for (int64_t index = 0; index < depth_ / span(); ++index) {
      const int64_t block = column * blocks() + index * span() / block_size_;
      std::memcpy(&terms.scales[index * sizeof(float)], &scales[block], sizeof(float));
      if (zeros.empty()) continue;
      const float minimum = -zeros[block] * scales[block];
      std::memcpy(&terms.minimums[index * sizeof(float)], &minimum, sizeof minimum);
    }
  }

  const Binding& binding_;
  int64_t columns_;
  int64_t depth_;
  int64_t block_size_;
  int bits_;
};

}  // namespace

Kernel bind_block_linear(const Binding& binding, bool rounds) {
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
                             rounds);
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
  constexpr int64_t kInt8Accuracy = 4;
  const NBits node(binding);
  if (!node.is_supported()) return {};
  const PanelProduct product(binding.threads(), {binding.input(NBits::kRows).size() / node.depth()},
                             {node.pack()}, {{}, {1}},
                             rounds && binding.attributes().integer("accuracy_level", 0) == kInt8Accuracy);
  const auto run = [product](const Frame& frame) {
    product.run(frame, {frame.input<float>(NBits::kRows), nullptr, frame.input<float>(NBits::kBias), nullptr,
                        frame.output<float>()});
  };
  return {product.name(), run, product.scratch().bytes(),
          inputs_at(NBits::kCodes, NBits::kScales, NBits::kZeroPoints)};
}

}  // namespace doppio::cpu::tuned
