// MatMulNBits. The weights stay quantised: each task decodes one panel into its own scratch memory, where
// it stays in the cache, and multiplies every row by it. The arithmetic is float32 at any accuracy_level.
#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned {
namespace {

enum Input { kRows, kCodes, kScales, kZeroPoints, kGroups, kBias };

// Turns [columns,length] into [panel,length,panel_width], padded with zeros.
template <typename T>
std::shared_ptr<const std::vector<T>> to_panels(const T* source, int64_t columns, int64_t length) {
  const int64_t width = table().panel_width;
  auto panels = std::make_shared<std::vector<T>>(round_up(columns, width) * length);
  for (int64_t column = 0; column < columns; ++column) {
    T* target = panels->data() + column / width * width * length + column % width;
    for (int64_t index = 0; index < length; ++index) target[index * width] = source[column * length + index];
  }
  return panels;
}

// A row of bytes holds 8 / kBits rows of the panel.
template <int kBits>
void decode_block(const uint8_t* __restrict codes, const float* __restrict scales,
                  const float* __restrict zeros, int64_t rows, int64_t width, float* __restrict panel) {
  for (int64_t row = 0; row < rows; ++row, panel += width) {
    const uint8_t* bytes = codes + row * kBits / 8 * width;
    const auto shift = static_cast<int>(row * kBits % 8);
    for (int64_t lane = 0; lane < width; ++lane) {
      panel[lane] =
          (static_cast<float>((bytes[lane] >> shift) & ((1 << kBits) - 1)) - zeros[lane]) * scales[lane];
    }
  }
}

struct QuantizedPanels {
  int64_t columns;
  int64_t depth;
  int64_t bits;
  int64_t block_size;
  std::shared_ptr<const std::vector<uint8_t>> codes = nullptr;
  std::shared_ptr<const std::vector<float>> scales = nullptr;
  std::shared_ptr<const std::vector<float>> zeros = nullptr;  // Or one row, which every block shares.
  bool shares_zeros = false;

  int64_t blocks() const { return ceil_div(depth, block_size); }

  void decode(int64_t panel, float* target) const {
    const auto decode_rows = bits == 4 ? decode_block<4> : bits == 8 ? decode_block<8> : decode_block<2>;
    const int64_t width = table().panel_width;
    for (int64_t block = 0; block < blocks(); ++block) {
      const int64_t offset = (panel * blocks() + block) * width;
      decode_rows(codes->data() + offset * (block_size / 8 * bits), scales->data() + offset,
                  zeros->data() + (shares_zeros ? 0 : offset),
                  std::min(block_size, depth - block * block_size), width,
                  target + block * block_size * width);
    }
  }
};

std::vector<float> read_zero_points(const Tensor& given, const QuantizedPanels& weights) {
  if (given.dtype() != DType::kUint8) return given.to_floats();
  std::vector<float> zeros;
  for (int64_t column = 0; column < weights.columns; ++column) {
    const uint8_t* bytes = given.data<uint8_t>() + column * (given.size() / weights.columns);
    for (int64_t bit = 0; bit < weights.blocks() * weights.bits; bit += weights.bits) {
      zeros.push_back(static_cast<float>((bytes[bit / 8] >> (bit % 8)) & ((1 << weights.bits) - 1)));
    }
  }
  return zeros;
}

QuantizedPanels pack_weights(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  QuantizedPanels weights{attributes.integer("N"), attributes.integer("K"), attributes.integer("bits", 4),
                          attributes.integer("block_size")};
  const std::string layout =
      text("quantised panels {} {} {}", weights.columns, weights.blocks(), weights.bits);
  const auto constant = [&](Input index) { return binding.input(index).constant; };
  weights.codes = binding.pack<std::vector<uint8_t>>(kCodes, layout, [&] {
    return to_panels(constant(kCodes).data<uint8_t>(), weights.columns,
                     constant(kCodes).size() / weights.columns);
  });
  weights.scales = binding.pack<std::vector<float>>(kScales, layout + " scales", [&] {
    return to_panels(constant(kScales).to_floats().data(), weights.columns, weights.blocks());
  });
  weights.shares_zeros = !binding.has(kZeroPoints);
  if (weights.shares_zeros) {
    weights.zeros = std::make_shared<std::vector<float>>(table().panel_width,
                                                         static_cast<float>(1 << (weights.bits - 1)));
    return weights;
  }
  weights.zeros = binding.pack<std::vector<float>>(kZeroPoints, layout + " zeros", [&] {
    return to_panels(read_zero_points(constant(kZeroPoints), weights).data(), weights.columns,
                     weights.blocks());
  });
  return weights;
}

}  // namespace

Kernel bind_n_bits(const Binding& binding) {
  const auto is_weight = [&](Input index) { return !binding.has(index) || binding.input(index).is_weight; };
  const auto is_float = [&](Input index) {
    return !binding.has(index) || binding.input(index).dtype == DType::kFloat32;
  };
  if (!is_weight(kCodes) || !is_weight(kScales) || !is_weight(kZeroPoints) || binding.has(kGroups)) return {};
  if (!is_float(kRows) || !is_float(kBias)) return {};

  const QuantizedPanels weights = pack_weights(binding);
  const int64_t width = table().panel_width;
  const int64_t panel_floats = round_up(weights.depth * width, 16);
  const auto run = [=, rows = binding.input(kRows).size() / weights.depth](const Frame& frame) {
    frame.threads.for_each(ceil_div(weights.columns, width), [&](int64_t panel, int worker) {
      float* decoded = reinterpret_cast<float*>(frame.scratch) + worker * panel_floats;
      weights.decode(panel, decoded);
      const int64_t first = panel * width;
      const float* bias = frame.input<float>(kBias);
      table().gemm({.rows = rows,
                    .columns = std::min(width, weights.columns - first),
                    .depth = weights.depth,
                    .a = frame.input<float>(kRows),
                    .a_stride = weights.depth,
                    .b = decoded,
                    .panel_stride = panel_floats,
                    .c = frame.output<float>() + first,
                    .c_stride = weights.columns,
                    .epilogue = {.bias = bias != nullptr ? bias + first : nullptr}});
    });
  };
  return {.name = "gemm_n_bits",
          .run = run,
          .scratch_bytes = binding.threads().count() * panel_floats * sizeof(float),
          .captured = inputs_at(kCodes, kScales, kZeroPoints)};
}

}  // namespace doppio::cpu::tuned
