// The product that skips zeros against the one that does not, which other tests hold to the plain kernels.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "backends/cpu/processor.h"
#include "kernels/cpu/table.h"

namespace doppio::kernels {
namespace {

class SparseGemm : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    for (const Table* table : cpu::runnable_kernels()) {
      if (table->name == GetParam() && table->sparse_gemm != nullptr) table_ = table;
    }
    if (table_ == nullptr) GTEST_SKIP() << "this CPU has no such kernels that skip zeros";
  }

  // The columns that are to the narrowest strip as `columns` are to 64, AVX2's.
  int64_t scaled(int64_t columns) const { return columns * table_->lanes / 8; }

  // `density` is the share that is not zero.
  std::vector<float> random_floats(int64_t count, double density = 1) {
    std::vector<float> floats(count);
    for (float& element : floats) {
      if (std::bernoulli_distribution(density)(random_))
        element = std::uniform_real_distribution<float>(-1, 1)(random_);
    }
    return floats;
  }

  // A product that adds a bias and its own output.
  Gemm make_product(int64_t rows, int64_t columns, int64_t depth, double density) {
    const int64_t width = table_->panel_width;
    a_ = random_floats(rows * depth, density);
    b_ = random_floats((columns + width - 1) / width * width * depth);
    bias_ = random_floats(columns);
    return {rows,
            columns,
            depth,
            a_.data(),
            depth,
            b_.data(),
            width,
            width * depth,
            nullptr,
            columns + 3,
            {.bias = bias_.data()}};
  }

  // Returns whether it made lists, which it does only to skip zeros.
  bool expect_the_same_result(Gemm product) {
    constexpr float kUntouched = 7;
    constexpr int64_t kGuard = 16;
    std::vector<float> wanted = random_floats(product.rows * product.c_stride);
    std::vector<float> found = wanted;
    std::vector<float> scratch(
        table_->sparse_gemm_floats(product.rows, product.columns, product.depth) + kGuard, kUntouched);
    product.epilogue.addend = product.c = wanted.data();
    table_->gemm(product);
    product.epilogue.addend = product.c = found.data();
    table_->sparse_gemm(product, scratch.data());

    EXPECT_TRUE(std::ranges::equal(
        found, wanted,
        [](float left, float right) { return left == right || (std::isnan(left) && std::isnan(right)); }))
        << product.rows << "x" << product.columns << "x" << product.depth;
    EXPECT_EQ(std::count(scratch.end() - kGuard, scratch.end(), kUntouched), kGuard);
    return std::ranges::count(scratch, kUntouched) < std::ssize(scratch);
  }

  std::vector<float> a_;
  std::vector<float> b_;

 private:
  const Table* table_ = nullptr;
  std::mt19937 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same numbers each time.
  std::vector<float> bias_;
};

TEST_P(SparseGemm, MatchesAtEveryEdgeOfAStripAndASlice) {
  for (const int64_t rows : {12, 49}) {
    for (const int64_t columns : {49, 64, 72, 81, 96, 97, 135, 256}) {
      for (const int64_t depth : {7, 64, 65, 131, 384})
        EXPECT_TRUE(expect_the_same_result(make_product(rows, scaled(columns), depth, 0.1)));
    }
  }
}

TEST_P(SparseGemm, LeavesDenseAndSmallProductsAlone) {
  EXPECT_FALSE(expect_the_same_result(make_product(24, scaled(96), 100, 0.9)));
  EXPECT_FALSE(expect_the_same_result(make_product(24, 48, 100, 0.2)));
  EXPECT_FALSE(expect_the_same_result(make_product(3, scaled(96), 100, 0.2)));
}

TEST_P(SparseGemm, HasRoomForFullRowsThatItDidNotSample) {
  const Gemm product = make_product(80, scaled(64), 67, 1);
  for (int64_t row = 10; row < product.rows; row += 20)
    std::fill_n(&a_[row * product.depth], product.depth, 0);
  EXPECT_TRUE(expect_the_same_result(product));
}

TEST_P(SparseGemm, ActivatesInRegistersOrAfterwards) {
  for (const Activation activation :
       {Activation{Activation::kClip, 0, 1}, Activation{Activation::kSigmoid}}) {
    Gemm product = make_product(13, 123, 70, 0.2);
    product.epilogue.activation = activation;
    EXPECT_TRUE(expect_the_same_result(product));
  }
}

TEST_P(SparseGemm, ReadsRowsInPiecesAndPassesOverPadding) {
  for (const int64_t length : {9, 50, 170}) {
    Gemm product = make_product(14, 100, 200, 0.2);
    const std::vector<float> zeros(length);
    std::vector<const float*> starts;
    for (int64_t first = 0, end = 5; first < product.depth; first = end, end += length) {
      for (int64_t row = 0; row < product.rows; ++row)
        starts.push_back(starts.size() % 5 == 0 ? zeros.data() : &a_[row * product.depth + first]);
    }
    product.pieces = {starts.data(), 5, length, zeros.data()};
    EXPECT_TRUE(expect_the_same_result(product));
  }
}

TEST_P(SparseGemm, KeepsEveryInfinityAndNan) {
  for (const float special : {INFINITY, NAN}) {
    const Gemm product = make_product(16, 192, 150, 0.2);
    a_[200] = special;
    b_[b_.size() - 20] = special;  // Most rows multiply it by zero.
    EXPECT_TRUE(expect_the_same_result(product));
  }
}

INSTANTIATE_TEST_SUITE_P(Sets, SparseGemm, ::testing::Values("avx2", "avx512"));

}  // namespace
}  // namespace doppio::kernels
