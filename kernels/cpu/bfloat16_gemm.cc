// c [rows,columns] = a [rows,depth] x b [depth,columns], a block of 32x32 sums at a time, over the whole
// depth. A 32-bit word of either operand holds two neighbours along the depth. AMX and AVX-512 BF16 multiply
// such pairs as they are; other CPUs widen them, since a bfloat16 is the upper half of a float.
#include "kernels/cpu/bfloat16_gemm.h"
#include "kernels/cpu/activations.h"
#include "kernels/cpu/rounding.h"

#if DOPPIO_AMX
#include "kernels/cpu/tiles.h"
#endif

namespace doppio::kernels::DOPPIO_ISA {
namespace {

constexpr int64_t kBlock = kBfloat16Block;
constexpr int64_t kHalfBlock = kBlock / 2;
constexpr int64_t kPair = 2;
constexpr int64_t kCacheLine = 64;
constexpr int64_t kHalfBytes = sizeof(uint16_t);

struct Block {
  const uint16_t* a[2];  // Its upper and its lower half.
  const uint16_t* b;
  const uint8_t* places;
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;

  int64_t height() const { return places[rows - 1] + 1; }
};

// The rows that are finished together.
constexpr int64_t kSlice = 4;

template <typename Function>
HWY_NOINLINE HWY_FLATTEN void finish_with(const Bfloat16Gemm& product, const Block& given, const float* sums,
                                          int64_t begin, int64_t end, Function activation) {
  const Block block = given;
  const int64_t stride = product.c_stride;
  const int64_t corner = block.first_row * stride + block.first_column;
  const float* const biases = product.epilogue.bias;
  const float* const addend = product.epilogue.addend;
  const float* const scales = product.row_scales;
  void* const c = product.c;
  const bool rounds = product.rounds_c;
  for (int64_t first = begin; first < end; first += kSlice) {
    // A short slice repeats its last row.
    int64_t rows[kSlice];
    DOPPIO_UNROLL for (int index = 0; index < kSlice; ++index) rows[index] = smaller(first + index, end - 1);
    for_each_vector(block.columns, [&](int64_t column, int64_t lanes) {
      const Vector bias = biases != nullptr ? load(biases + block.first_column + column, lanes) : splat(0);
      Vector results[kSlice];
      const auto for_each_row = [&](auto visit) {
        DOPPIO_UNROLL for (int index = 0; index < kSlice; ++index)
            visit(results[index], rows[index], corner + rows[index] * stride + column);
      };
      for_each_row(
          [&](Vector& x, int64_t row, int64_t) { x = load(sums + block.places[row] * kBlock + column); });
      if (scales != nullptr)
        for_each_row(
            [&](Vector& x, int64_t row, int64_t) { x = hn::Mul(x, splat(scales[block.first_row + row])); });
      for_each_row([&](Vector& x, int64_t, int64_t) { x = hn::Add(x, bias); });
      if (addend != nullptr)
        for_each_row([&](Vector& x, int64_t, int64_t at) { x = hn::Add(x, load(addend + at, lanes)); });
      for_each_row([&](Vector& x, int64_t, int64_t) { x = activation(x); });
      if (rounds) {
        for_each_row(
            [&](Vector& x, int64_t, int64_t at) { store(x, static_cast<uint16_t*>(c) + at, lanes); });
      } else {
        for_each_row([&](Vector& x, int64_t, int64_t at) { store(x, static_cast<float*>(c) + at, lanes); });
      }
    });
  }
}

// Writes some of a block's rows to the output.
HWY_INLINE void finish(const Bfloat16Gemm& product, const Block& block, const float* sums, int64_t begin,
                       int64_t end) {
  const auto apply = [&](auto activation) { finish_with(product, block, sums, begin, end, activation); };
  with_activation(product.epilogue.activation, apply, apply);
}

HWY_INLINE void fetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
}

// Memory that is fetched between the multiplications, each part in two streams, which are faster than one.
class Fetching {
 public:
  Fetching(const Ahead* parts, int64_t count, int64_t steps) : part_(parts), last_(parts + count) {
    int64_t bytes = 0;
    for (int64_t index = 0; index < count; ++index) bytes += parts[index].bytes + 2 * kCacheLine;
    share_ = smaller((bytes / 2 + steps - 1) / steps, kHalfBlock * kCacheLine);
  }

  HWY_INLINE void step() {
    for (credit_ += share_; credit_ > 0; credit_ -= kCacheLine, next_ += kCacheLine) {
      if (next_ == end_) {
        if (part_ == last_) return;
        half_ = (part_->bytes / (2 * kCacheLine) + 1) * kCacheLine;
        next_ = part_++->start;
        end_ = next_ + half_;
      }
      fetch(next_);
      fetch(next_ + half_);
    }
  }

 private:
  const Ahead* part_;
  const Ahead* last_;
  uintptr_t next_ = 0;
  uintptr_t end_ = 0;
  int64_t half_ = 0;
  int64_t share_ = 0;  // Bytes of a stream, for each step.
  int64_t credit_ = 0;
};

int64_t step_count(const Bfloat16Gemm& product) {
  return product.piece_count * ((product.depth + product.step - 1) / product.step);
}

#if DOPPIO_AMX

// Registers 0 to 3 are the four quarters of the sums, 4 and 5 their rows, 6 and 7 their columns. A block is
// finished between the next one's steps, while the vector units have nothing else to do.
class Multiplier {
 public:
  explicit Multiplier(const Bfloat16Gemm& product)
      : product_(product),
        tiles_(product.step / kPair),
        is_bare_(product.epilogue.bias == nullptr && product.epilogue.addend == nullptr &&
                 product.epilogue.activation.kind == Activation::kNone && product.row_scales == nullptr &&
                 !product.rounds_c && product.strips == nullptr),
        slice_((kBlock / kSlice + step_count(product)) / (step_count(product) + 1) * kSlice) {}

  HWY_INLINE void multiply(const Block& block, Fetching& fetching) {
    constexpr int64_t kPanelRowBytes = kPair * kBlock * kHalfBytes;
    const int64_t row_bytes = product_.a_stride * kHalfBytes;
    const bool is_tall = block.height() > kHalfBlock;
    const bool is_wide = block.columns > kHalfBlock;
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    int64_t done = 0;
    for (const DepthPiece* piece = product_.pieces; piece != product_.pieces + product_.piece_count;
         ++piece) {
      for (int64_t first = 0; first < product_.depth; first += product_.step) {
        const uint16_t* weights = block.b + (piece->b + first) * kBlock;
        _tile_loadd(4, block.a[0] + piece->a + first, row_bytes);
        _tile_loadd(6, weights, kPanelRowBytes);
        _tile_dpbf16ps(0, 4, 6);
        if (is_wide) {
          _tile_loadd(7, weights + kBlock, kPanelRowBytes);
          _tile_dpbf16ps(1, 4, 7);
        }
        if (is_tall) {
          _tile_loadd(5, block.a[1] + piece->a + first, row_bytes);
          _tile_dpbf16ps(2, 5, 6);
          if (is_wide) _tile_dpbf16ps(3, 5, 7);
        }
        fetching.step();
        if (done < kBlock) turn_over(block, done, done + slice_);
        done += slice_;
      }
    }
    if (done < kBlock) turn_over(block, done, kBlock);

    // Whole tiles that need nothing more go straight to the output.
    const bool is_final = is_bare_ && block.rows % kHalfBlock == 0 && block.columns % kHalfBlock == 0;
    const int64_t stride = is_final ? product_.c_stride : kBlock;
    float* sums =
        is_final ? static_cast<float*>(product_.c) + block.first_row * stride + block.first_column : sums_;
    const int64_t sum_bytes = stride * int64_t{sizeof(float)};
    Tiles::order_memory(sums);
    _tile_stored(0, sums, sum_bytes);
    if (is_wide) _tile_stored(1, sums + kHalfBlock, sum_bytes);
    if (is_tall) _tile_stored(2, sums + kHalfBlock * stride, sum_bytes);
    if (is_tall && is_wide) _tile_stored(3, sums + kHalfBlock * stride + kHalfBlock, sum_bytes);
    Tiles::order_memory(sums);
    pending_ = is_final ? Block{} : block;
  }

  void flush() { finish(product_, pending_, sums_, 0, pending_.rows); }

 private:
  // Finishes these rows of the last block, and fetches where those of the next will go.
  void turn_over(const Block& next, int64_t begin, int64_t end) {
    const int64_t element = product_.rounds_c ? kHalfBytes : int64_t{sizeof(float)};
    for (int64_t row = begin; product_.fetches_c && row < smaller(end, next.rows); ++row) {
      const int64_t offset = (next.first_row + row) * product_.c_stride + next.first_column;
      const float* addend = product_.epilogue.addend;
      const uintptr_t target = reinterpret_cast<uintptr_t>(product_.c) + offset * element;
      fetch(target);
      if (!product_.rounds_c) fetch(target + kCacheLine);
      if (addend == nullptr || addend == product_.c) continue;
      fetch(reinterpret_cast<uintptr_t>(addend + offset));
      fetch(reinterpret_cast<uintptr_t>(addend + offset) + kCacheLine);
    }
    if (begin < pending_.rows) finish(product_, pending_, sums_, begin, smaller(end, pending_.rows));
  }

  alignas(kCacheLine) float sums_[kBlock * kBlock];
  const Bfloat16Gemm& product_;
  Tiles tiles_;
  bool is_bare_;
  int64_t slice_;
  Block pending_ = {};
};

#else

// Adds the products of both numbers in each word.
HWY_INLINE Vector accumulate(Vector total, Words left, Words right) {
#if DOPPIO_BF16
  __m512 sums = total.raw;
  asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(left.raw), "v"(right.raw));
  return {sums};
#else
  const auto first_of = [](Words pairs) { return hn::BitCast(kFloats, hn::ShiftLeft<16>(pairs)); };
  const auto second_of = [](Words pairs) {
    return hn::BitCast(kFloats, hn::And(pairs, hn::Set(kWords, kUpperHalf)));
  };
  return hn::MulAdd(second_of(left), second_of(right), hn::MulAdd(first_of(left), first_of(right), total));
#endif
}

class Multiplier {
 public:
  explicit Multiplier(const Bfloat16Gemm& product) : product_(product) {}

  void multiply(const Block& block, Fetching& fetching) {
    constexpr int kRows = 4;
    constexpr int kVectors = 2;
    if (block.height() == 1) multiply_part<1, kBlock / kLanes>(block, 0, 0, fetching);
    for (int64_t row = 0; block.height() > 1 && row < block.height(); row += kRows) {
#if DOPPIO_BF16
      // The instruction's latency needs 12 sums.
      if (row + kRows < block.height()) {
        block.columns > kLanes ? multiply_part<2 * kRows, kVectors>(block, row, 0, fetching)
                               : multiply_part<2 * kRows, 1>(block, row, 0, fetching);
        row += kRows;
        continue;
      }
#endif
      for (int64_t column = 0; column < block.columns; column += kVectors * kLanes)
        multiply_part<kRows, kVectors>(block, row, column, fetching);
    }
    finish(product_, block, sums_, 0, block.rows);
  }

  void flush() {}

 private:
  // kRows x kVectors sums, from `row` and `column` on.
  template <int kRows, int kVectors>
  HWY_NOINLINE HWY_FLATTEN void multiply_part(const Block& block, int64_t row, int64_t column,
                                              Fetching& fetching) {
    const int64_t stride = product_.a_stride;
    const uint16_t* const rows = block.a[row / kHalfBlock] + row % kHalfBlock * stride;
    Vector totals[kRows * kVectors];
    DOPPIO_UNROLL for (Vector& total : totals) total = splat(0);
    for (const DepthPiece* piece = product_.pieces; piece != product_.pieces + product_.piece_count;
         ++piece) {
      const uint16_t* a = rows + piece->a;
      const uint16_t* b = block.b + piece->b * kBlock + kPair * column;
      for (int64_t first = 0; first < product_.depth; first += kBlock) {
        if (row == 0 && column == 0) fetching.step();
        const int64_t end = smaller(first + kBlock, product_.depth);
        for (int64_t step = first; step < end; step += kPair, a += kPair, b += kPair * kBlock) {
          DOPPIO_UNROLL for (int index = 0; index < kRows * kVectors; ++index) {
            uint32_t pair = 0;
            __builtin_memcpy(&pair, a + index / kVectors * stride, sizeof pair);
            const auto* weights = reinterpret_cast<const uint32_t*>(b) + index % kVectors * kLanes;
            totals[index] = accumulate(totals[index], hn::Set(kWords, pair), hn::LoadU(kWords, weights));
          }
        }
      }
    }
    DOPPIO_UNROLL for (int index = 0; index < kRows * kVectors; ++index) {
      store(totals[index], sums_ + (row + index / kVectors) * kBlock + column + index % kVectors * kLanes);
    }
  }

  alignas(kCacheLine) float sums_[kBlock * kBlock];
  const Bfloat16Gemm& product_;
};

#endif

constexpr uint8_t kInOrder[kBlock] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                                      16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};

HWY_INLINE Block strip_at(const Bfloat16Gemm& product, int64_t index, int64_t row) {
  const RowStrip* strip = product.strips != nullptr ? product.strips + index : nullptr;
  Block block = {};
  for (int half = 0; half < 2; ++half)
    block.a[half] =
        product.a + (strip != nullptr ? strip->starts[half] : row + half * kHalfBlock) * product.a_stride;
  block.places = strip != nullptr ? strip->places : kInOrder;
  block.first_row = row;
  block.rows = smaller(strip != nullptr ? strip->rows : kBlock, product.rows - row);
  return block;
}

}  // namespace

void gemm_bfloat16(const Bfloat16Gemm& given) {
  static constexpr DepthPiece kWhole = {0, 0};
  Bfloat16Gemm product = given;
  if (product.pieces == nullptr) product.pieces = &kWhole;
  const int64_t panel_size = kBlock * product.panel_depth;
  const int64_t panel_steps = (product.rows + kBlock - 1) / kBlock * step_count(product) + 1;
  Ahead next_panel;
  Fetching fetching(product.ahead, product.ahead_count,
                    (product.columns + kBlock - 1) / kBlock * panel_steps);
  Multiplier multiplier(product);
  for (int64_t column = 0; column < product.columns; column += kBlock) {
    const uint16_t* panel = product.b + column * product.panel_depth;
    if (!product.has_cached_b) {
      next_panel = {reinterpret_cast<uintptr_t>(panel + panel_size), panel_size * kHalfBytes};
      fetching = {&next_panel, 1, panel_steps};
    }
    for (int64_t index = 0, row = 0; row < product.rows; ++index) {
      Block block = strip_at(product, index, row);
      block.b = panel;
      block.first_column = column;
      block.columns = smaller(kBlock, product.columns - column);
      multiplier.multiply(block, fetching);
      row += block.rows;
    }
  }
  multiplier.flush();
}

}  // namespace doppio::kernels::DOPPIO_ISA
