// Weights in every encoding, for the tests of each back end.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <random>
#include <utility>

#include "core/encoding.h"

namespace doppio {

// Those of files, and a GroupFormat with each kind of code, scale and size.
inline std::vector<Encoding> every_encoding() {
  using enum DType;
  std::vector<Encoding> encodings;
  for (int number = 0; number < static_cast<int>(Encoding::kFirstGrouped); ++number) {
    if (const auto encoding = find_encoding(number)) encodings.push_back(*encoding);
  }
  for (const GroupFormat& format :
       {GroupFormat{kUint4, 128, kFloat16, true}, GroupFormat{kUint4, 32, kBfloat16},
        GroupFormat{kUint8, 64, kFloat32, true}, GroupFormat{kUint8, 128, kBfloat16},
        GroupFormat{kFloat8E4m3fn, 128, kFloat32}, GroupFormat{kFloat8E4m3fn, 32, kBfloat16}})
    encodings.push_back(format.encoding());
  return encodings;
}

// It starts again for each test, so that a test's weights do not depend on which others ran.
inline std::mt19937& weights_generator() {
  thread_local std::mt19937 generator;
  thread_local const testing::TestInfo* owner = nullptr;
  const testing::TestInfo* test = testing::UnitTest::GetInstance()->current_test_info();
  if (std::exchange(owner, test) != test) generator = std::mt19937();
  return generator;
}

// Blocks of random bytes, each drawn again until its largest weight is between `low` and `high`.
inline Tensor random_weights(Encoding encoding, int64_t rows, int64_t depth, float low = 1.0F / 16,
                             float high = 2) {
  constexpr size_t kDistinctBlocks = 127;
  std::mt19937& generator = weights_generator();
  const EncodingInfo& info = info_of(encoding);
  std::vector<std::byte> blocks(kDistinctBlocks * info.block_bytes);
  std::vector<float> weights(info.block_size);
  const auto is_under = [&](float limit) {
    return std::all_of(weights.begin(), weights.end(),
                       [&](float weight) { return std::abs(weight) <= limit; });
  };
  for (std::byte* block = blocks.data(); block != blocks.data() + blocks.size();) {
    std::generate_n(block, info.block_bytes, [&] { return static_cast<std::byte>(generator()); });
    decode(encoding, block, info.block_size, weights.data());
    // A real zero point is among the codes. One far outside makes a group's weights nearly equal.
    const auto [least, most] = std::ranges::minmax(weights);
    if (is_under(high) && !is_under(low) && (!info.has_zero_point || least * most <= 0))
      block += info.block_bytes;
  }

  Tensor matrix = Tensor::allocate(DType::kUint8, {rows, row_bytes(encoding, depth)});
  for (size_t offset = 0; offset < matrix.byte_count(); offset += info.block_bytes) {
    std::memcpy(matrix.bytes() + offset, &blocks[generator() % kDistinctBlocks * info.block_bytes],
                info.block_bytes);
  }
  return matrix;
}

}  // namespace doppio
