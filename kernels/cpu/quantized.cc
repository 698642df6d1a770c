// Rows of quantised numbers. The arguments are copied first: a store of bytes could change anything.
#include "kernels/cpu/bytes.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

constexpr hn::Rebind<uint16_t, Floats> kHalfWords;

// Calls `write(offset, values)` for each row, where `values(column, lanes)` is a vector of it.
template <bool kHasRowSums, typename Write>
HWY_NOINLINE HWY_FLATTEN void rescale(const IntegerSums sums, const Write write) {
  const auto integers = [](const int32_t* source) { return hn::LoadU(kIntegers, source); };
  for (int64_t row = 0; row < sums.rows; ++row) {
    const auto row_sum = hn::Set(kIntegers, kHasRowSums ? sums.row_sums[row] : 0);
    write(row * sums.output_stride, [&](int64_t column, int64_t /*lanes*/) {
      auto exact = hn::Add(integers(sums.sums + row * sums.stride + column), integers(sums.offsets + column));
      if (kHasRowSums) exact = hn::Sub(exact, hn::Mul(row_sum, integers(sums.weight_zeros + column)));
      return hn::MulAdd(hn::ConvertTo(kFloats, exact), load(sums.scales + column),
                        load(sums.biases + column));
    });
  }
}

template <typename Write>
void rescale_rows(const IntegerSums& sums, Write write) {
  if (sums.row_sums != nullptr) return rescale<true>(sums, write);
  rescale<false>(sums, write);
}

}  // namespace

HWY_FLATTEN void quantize(const Quantization& type, const float* input, uint8_t* output, int64_t count) {
  const ByteWriter writer(type);
  const Vector scale = splat(type.scale);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    writer.write(hn::Div(load(input + index, lanes), scale), output + index, lanes);
  });
}

HWY_FLATTEN void dequantize(const Quantization& type, const uint8_t* input, float* output, int64_t count) {
  const ByteReader reader(type);
  const Vector scale = splat(type.scale);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    store(hn::Mul(reader.read(input + index, lanes), scale), output + index, lanes);
  });
}

HWY_FLATTEN void quantize_16(const Quantization& given, const float* input, uint16_t* output, int64_t count) {
  constexpr float kRounder = 1.5F * kUnits;  // Adding it rounds to even.
  const Quantization type = given;
  const auto zero = static_cast<float>(type.zero);
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    const Vector steps =
        clip(hn::Div(load(input + index, lanes), splat(type.scale)), splat(-zero), splat(UINT16_MAX - zero));
    const auto whole = hn::Sub(hn::BitCast(kIntegers, hn::Add(steps, splat(kRounder))),
                               hn::BitCast(kIntegers, splat(kRounder - zero)));
    const auto words = hn::DemoteTo(kHalfWords, hn::Xor(whole, hn::Set(kIntegers, type.flip << 8)));
    uint16_t partial[kLanes];
    hn::StoreU(words, kHalfWords, lanes < kLanes ? partial : output + index);
    if (lanes < kLanes) __builtin_memcpy(output + index, partial, lanes * sizeof(uint16_t));
  });
}

HWY_FLATTEN void dequantize_16(const Quantization& given, const uint16_t* input, float* output,
                               int64_t count) {
  const Quantization type = given;
  for_each_vector(count, [&](int64_t index, int64_t lanes) {
    uint16_t partial[kLanes] = {};
    if (lanes < kLanes) __builtin_memcpy(partial, input + index, lanes * sizeof(uint16_t));
    const auto stored =
        hn::PromoteTo(kIntegers, hn::LoadU(kHalfWords, lanes < kLanes ? partial : input + index));
    const auto steps =
        hn::Sub(hn::Xor(stored, hn::Set(kIntegers, type.flip << 8)), hn::Set(kIntegers, type.zero));
    store(hn::Mul(hn::ConvertTo(kFloats, steps), splat(type.scale)), output + index, lanes);
  });
}

HWY_FLATTEN void add_quantized(const Quantization (&types)[3], const uint8_t* left, const uint8_t* right,
                               uint8_t* output, int64_t count) {
  const ByteWriter writer(types[2]);
  const Vector left_scale = splat(types[0].scale / types[2].scale);
  const Vector right_scale = splat(types[1].scale / types[2].scale);
  with_reader(types[0], [&](auto left_reader) {
    with_reader(types[1], [&](auto right_reader) {
      writer.write_row(output, count, [=](int64_t index, int64_t lanes) {
        const Vector scaled = hn::Mul(left_reader.read(left + index, lanes), left_scale);
        return hn::MulAdd(right_reader.read(right + index, lanes), right_scale, scaled);
      });
    });
  });
}

HWY_FLATTEN Range range_around_zero(const float* input, int64_t count) {
  Vector lows[2] = {splat(0), splat(0)};
  Vector highs[2] = {splat(0), splat(0)};
  const auto include = [&](int chain, Vector value) {
    lows[chain] = hn::Min(value, lows[chain]);
    highs[chain] = hn::Max(value, highs[chain]);
  };
  int64_t index = 0;
  for (; index + 2 * kLanes <= count; index += 2 * kLanes) {
    include(0, load(input + index));
    include(1, load(input + index + kLanes));
  }
  for_each_vector(count - index,
                  [&](int64_t rest, int64_t lanes) { include(0, load(input + index + rest, lanes)); });
  return {hn::GetLane(hn::MinOfLanes(kFloats, hn::Min(lows[0], lows[1]))),
          hn::GetLane(hn::MaxOfLanes(kFloats, hn::Max(highs[0], highs[1])))};
}

void sums_to_floats(const IntegerSums& sums, const Epilogue& epilogue, float* output) {
  const Bounds bounds(epilogue.activation);
  const float* addend = epilogue.addend;
  rescale_rows(sums, [=, columns = sums.columns](int64_t offset, auto values) {
    for_each_vector(columns, [&](int64_t column, int64_t lanes) {
      Vector value = values(column, lanes);
      if (addend != nullptr) value = hn::Add(value, load(addend + offset + column, lanes));
      store(clip(value, splat(bounds.low), splat(bounds.high)), output + offset + column, lanes);
    });
  });
  for (int64_t row = 0; bounds.needs_second_pass && row < sums.rows; ++row) {
    float* first = output + row * sums.output_stride;
    activate(epilogue.activation, first, first, sums.columns);
  }
}

void sums_to_bytes(const IntegerSums& sums, const Activation& clipping, const Quantization& type,
                   uint8_t* output) {
  const ByteWriter writer(type, Bounds(clipping));
  rescale_rows(sums, [=, columns = sums.columns](int64_t offset, auto values) {
    writer.write_row(output + offset, columns, values);
  });
}

}  // namespace doppio::kernels::DOPPIO_ISA
