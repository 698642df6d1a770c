#include "models/folder/coded_matrix.h"

#include <cstring>
#include <numeric>

#include "core/convert.h"
#include "core/error.h"

namespace doppio::models {
namespace {

// Bytes are exponents.
DType number_type(const safetensors::Entry& scales) {
  return scales.dtype == DType::kUint8 ? DType::kFloat8E8m0 : scales.dtype;
}

float number_of(const void* source, DType dtype) {
  float number = 0;
  convert_elements(source, dtype, &number, DType::kFloat32, 1);
  return number;
}

// The columns sorted by group, or nothing if they are so already.
Tensor order_by_group(const Integers& groups, int64_t group_size) {
  std::vector<int32_t> order(groups.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t column) { return groups[column]; });
  for (int64_t place = 0; place < std::ssize(order); ++place) {
    if (groups[order[place]] != place / group_size)
      fail(Fault::kInvalidFile, "its g_idx does not give each group {} columns", group_size);
  }
  return std::ranges::is_sorted(order) ? Tensor() : Tensor::from(order);
}

class RowEncoder {
 public:
  RowEncoder(CodedMatrix matrix, Encoding encoding, Tensor order)
      : matrix_(std::move(matrix)), info_(info_of(encoding)), order_(std::move(order)) {}

  void operator()(int64_t begin, int64_t end, std::byte* target) const {
    constexpr int64_t kBand = 64;
    const int64_t length = matrix_.shape.back();
    std::vector<uint8_t> codes(std::min(kBand, end - begin) * length);
    std::vector<uint8_t> sorted(order_ ? length : 0);
    for (int64_t row = begin; row < end; ++row) {
      if ((row - begin) % kBand == 0) matrix_.read_codes(row, std::min(row + kBand, end), codes.data());
      const uint8_t* own = &codes[(row - begin) % kBand * length];
      if (order_) {
        std::transform(order_.data<int32_t>(), order_.data<int32_t>() + length, sorted.begin(),
                       [&](int32_t column) { return own[column]; });
        own = sorted.data();
      }
      for (int64_t first = 0; first < length; first += info_.block_size, target += info_.block_bytes) {
        (this->*(info_.is_float() ? &RowEncoder::put_number : &RowEncoder::put_block))(
            row, first / matrix_.group_size, own + first, reinterpret_cast<uint8_t*>(target));
      }
    }
  }

 private:
  const std::byte* scale_at(int64_t row, int64_t group) const {
    return matrix_.scales.bytes.bytes() +
           matrix_.scale_index(row, group) * element_size(matrix_.scales.dtype);
  }

  void put_number(int64_t row, int64_t group, const uint8_t* code, uint8_t* target) const {
    const int middle = 1 << (bit_count(matrix_.code_type) - 1);
    const float level =
        matrix_.code_type == DType::kFloat8E4m3fn
            ? number_of(code, matrix_.code_type)
            : static_cast<float>(*code - (matrix_.zero_point ? matrix_.zero_point(row, group) : middle));
    const float number = level * number_of(scale_at(row, group), number_type(matrix_.scales));
    std::memcpy(target, &number, sizeof number);
  }

  void put_block(int64_t row, int64_t group, const uint8_t* __restrict codes,
                 uint8_t* __restrict target) const {
    convert_elements(scale_at(row, group), number_type(matrix_.scales), target, info_.scale_type, 1);
    target += element_size(info_.scale_type);
    if (info_.has_zero_point) *target++ = static_cast<uint8_t>(matrix_.zero_point(row, group));
    const ptrdiff_t size = info_.block_size;
    if (info_.bits == 8) std::copy_n(codes, size, target);
    for (ptrdiff_t index = 0; info_.bits == 4 && index < size / 2; ++index)
      target[index] = static_cast<uint8_t>(codes[2 * index] | codes[2 * index + 1] << 4);
  }

  CodedMatrix matrix_;
  const EncodingInfo& info_;
  Tensor order_;
};

// GGUF has the first half of a group in the low halves of its bytes.
template <int kGroup>
uint8_t* put_float4_group(const uint8_t* codes, uint8_t* target) {
  for (int index = 0; index < kGroup / 2; ++index) {
    const int shift = index % 2 * 4;
    *target++ =
        static_cast<uint8_t>((codes[index / 2] >> shift & 15) | codes[kGroup / 4 + index / 2] >> shift << 4);
  }
  return target;
}

}  // namespace

EncodedTensor CodedMatrix::encoded() const {
  const int64_t length = shape.back();
  const DType stored = number_type(scales);
  if (!is_floating(stored)) fail(Fault::kInvalidFile, "its scales cannot be {}", name_of(stored));
  const auto* size = std::ranges::find_if(GroupFormat::kSizes, [&](int candidate) {
    return group_size % candidate == 0 && length % candidate == 0;
  });
  const DType scale_type = stored == DType::kFloat16 || stored == DType::kBfloat16 ? stored : DType::kFloat32;
  const Encoding encoding = size == std::end(GroupFormat::kSizes)
                                ? Encoding::kF32
                                : GroupFormat{code_type, *size, scale_type, zero_point != nullptr}.encoding();
  const Tensor order = order_by_group(groups, group_size);
  return {encoding, shape,
          Tensor::deferred(element_count(shape) / length, row_bytes(encoding, length), sources,
                           RowEncoder(*this, encoding, order)),
          1, order};
}

EncodedTensor encode_float4(const Shape& shape, const Tensor& codes, const safetensors::Entry& scales,
                            float scale) {
  const bool is_nvidias = scales.dtype == DType::kFloat8E4m3fn;
  const EncodingInfo& info = info_of(is_nvidias ? Encoding::kNvfp4 : Encoding::kMxfp4);
  const int64_t count = element_count(shape);
  if ((!is_nvidias && number_type(scales) != DType::kFloat8E8m0) || codes.size() != count / 2 ||
      scales.bytes.size() * info.group_size != count) {
    fail(Fault::kInvalidFile, "{} are not the scales of {} weights in MXFP4 or NVFP4",
         describe(scales.dtype, scales.shape), describe(shape));
  }
  const int64_t blocks = shape.back() / info.block_size;
  const int64_t groups = info.block_size / info.group_size;
  const auto fill = [=, scale_bytes = scales.bytes](int64_t begin, int64_t end, std::byte* first) {
    auto* target = reinterpret_cast<uint8_t*>(first);
    for (int64_t block = begin * blocks; block < end * blocks; ++block) {
      target = std::copy_n(scale_bytes.data<uint8_t>() + block * groups, groups, target);
      for (int64_t group = block * groups; group < (block + 1) * groups; ++group) {
        target = is_nvidias ? put_float4_group<16>(codes.data<uint8_t>() + group * 8, target)
                            : put_float4_group<32>(codes.data<uint8_t>() + group * 16, target);
      }
    }
  };
  return {info.encoding, shape,
          Tensor::deferred(count / shape.back(), row_bytes(info.encoding, shape.back()),
                           {codes, scales.bytes}, fill),
          scale};
}

}  // namespace doppio::models
