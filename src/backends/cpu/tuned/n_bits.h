// The weights of com.microsoft.MatMulNBits, or the stack of them that doppio.GroupedNBits has, as panels.
#pragma once

#include <cstring>

#include "backends/cpu/tuned/panel_matrix.h"

namespace doppio::cpu::tuned {

// A zero point, which may be a fraction, becomes a minimum.
class NBits {
 public:
  enum Input { kRows, kCodes, kScales, kZeroPoints, kGroups, kBias };

  explicit NBits(const Binding& binding)
      : binding_(binding),
        count_(binding.attributes().integer("count", 1)),
        columns_(binding.attributes().integer("N") * count_),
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
    return is_weight(kCodes) && is_weight(kScales) && is_weight(kZeroPoints) &&
           binding_.has(kGroups) == binding_.attributes().has("count") && is_float(kRows) &&
           is_float(kBias) && depth_ > 0 && depth_ % kGroup == 0 && block_size_ % kGroup == 0;
  }

  int64_t depth() const { return depth_; }

  int64_t count() const { return count_; }

  bool may_round() const {
    constexpr int64_t kInt8Accuracy = 4;
    return binding_.attributes().integer("accuracy_level", 0) == kInt8Accuracy;
  }

  // It points to the first of count() matrices.
  std::shared_ptr<const PanelMatrix> pack() const {
    // Nodes may share their codes but not their scales. A weight's value lives as long as its model.
    const auto identity = [&](Input index) { return static_cast<const void*>(binding_.node().input(index)); };
    const std::string layout = text("panels {} {} {} {} {} {} {}", count_, columns_, depth_, block_size_,
                                    bits_, identity(kScales), identity(kZeroPoints));
    const auto stack = binding_.pack<std::vector<PanelMatrix>>(kCodes, layout, [&] {
      const std::vector<float> scales = binding_.input(kScales).constant.to_floats();
      const std::vector<float> zeros = zero_points();
      const kernels::BlockFormat format = {.bits = bits_,
                                           .block_size = span(),
                                           .group_size = kGroup,
                                           .center = center(),
                                           .has_minimum = !zeros.empty(),
                                           .scale_type = kernels::ScaleType::kFloat32};
      const auto matrices = std::make_shared<std::vector<PanelMatrix>>();
      const int64_t width = columns_ / count_;
      for (int64_t first = 0; first < columns_; first += width) {
        const auto read_column = [&](int64_t column, Unpacked& terms) {
          read(first + column, scales, zeros, terms);
        };
        matrices->push_back(PanelMatrix::pack(binding_.threads(), format, width, depth_, read_column));
      }
      return matrices;
    });
    return {stack, stack->data()};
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
  int64_t count_;
  int64_t columns_;  // Of all the matrices.
  int64_t depth_;
  int64_t block_size_;
  int bits_;
};

}  // namespace doppio::cpu::tuned
