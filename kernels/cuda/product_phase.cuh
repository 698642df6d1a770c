// One token's product in the persistent kernel. A warp takes its own number's depth tile and each eighth from
// there, of all the block's rows. So it rounds only those activations, and needs nothing from another warp
// until the sums meet. Every instruction between two phases' products delays the token, so all that can be is
// done before the earlier phase has ended.
#pragma once

#include "mailbox.cuh"
#include "phase_meetings.cuh"
#include "token_forms.cuh"
#include "weight_queue.cuh"

namespace doppio::cuda {

// What a block has of a product. One warp works it out ahead.
struct ProductShare {
  TileRun runs[kMostMatrices];
  BlockUnits units;

  __device__ void prepare(const ProductPhase& product, const Divisor& blocks) {
    const int matrix = threadIdx.x % kWarpSize;
    if (matrix >= kMostMatrices) return;
    const BlockUnits own = BlockUnits::of(product, blocks);
    if (matrix == 0) units = own;
    const TileRun run = runs[matrix] = own.run_of(product.stack, matrix);
    if (run.count > 0)
      prefetch_range(product.stack.matrices[matrix].row_factors + run.first * kTileRows,
                     sizeof(float) * kTileRows * run.count);
  }
};

// A warp's share of a token.
class OwnActivations {
 public:
  __device__ explicit OwnActivations(const InputRows& input) : input_(input) {
#pragma unroll
    for (int index = 0; index < kEarlyQuads; ++index) first_weights_[index] = weights_at(index);
  }

  __device__ void fetch() {
    for_each([&](int index) {
      if (index * kStride < input_.depth - column_) quads_[index] = peek(source_ + index * kStride);
    });
  }

  // For a long wait, in which reading all of a mailbox again and again would slow the blocks that fill it.
  __device__ void await_first() const {
    while (threadIdx.x % kWarpSize == 0 && column_ < input_.depth && is_missing(peek(source_))) {
    }
    __syncwarp();
  }

  // After fetch(), if it is a mailbox.
  __device__ void await() {
    for (bool is_waiting = true; is_waiting;) {
      is_waiting = false;
      for_each([&](int index) {
        if (!is_missing(quads_[index])) return;
        quads_[index] = peek(source_ + index * kStride);
        is_waiting = true;
      });
      is_waiting = __any_sync(kWholeWarp, is_waiting);
    }
  }

  // Multiplies them by the norm's weights. Returns this lane's sum of the squares that they had.
  __device__ float weigh() {
    float sums[2] = {};
    for_each([&](int index) {
      const Quad weights = index < kEarlyQuads ? first_weights_[index % kEarlyQuads] : weights_at(index);
#pragma unroll
      for (int lane = 0; lane < kVectorWidth; ++lane) {
        sums[lane % 2] += quads_[index].at[lane] * quads_[index].at[lane];
        quads_[index].at[lane] *= weights.at[lane];
      }
    });
    return sums[0] + sums[1];
  }

  // These return what the products are to be multiplied by.
  __device__ float put_digits(uint8_t* tiles) const {
    for_each([&](int index) { TokenDigits::put(tiles + index * TokenDigits::kTileBytes, quads_[index]); });
    return kCodeUnit;
  }

  __device__ float put_halves(uint8_t* tiles) const {
    float peak = 0;
    for_each([&](int index) {
#pragma unroll
      for (const float x : quads_[index].at) peak = fmaxf(peak, fabsf(x));
    });
    const float gain = gain_for(max_lanes(peak));
    for_each(
        [&](int index) { TokenHalves::put(tiles + index * TokenHalves::kTileBytes, quads_[index], gain); });
    return __fdividef(1, gain);
  }

 private:
  static constexpr int kStride = kWorkerThreads * kVectorWidth;
  static constexpr int kQuads = kLongestShortToken / kStride;
  static constexpr int kEarlyQuads = 4;

  __device__ Quad weights_at(int index) const {
    if (input_.norm == nullptr) return {};
    return load_quad<true>(input_.norm + column_, Type::kFloat32, 0, index * kStride, input_.depth - column_);
  }

  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int index = 0; index < kQuads; ++index) {
      if (index > 0 && index % (2 * kMostPiecesAtOnce) == 0 && index * kStride >= input_.depth) return;
      visit(index);
    }
  }

  const InputRows input_;
  const int column_ = threadIdx.x * kVectorWidth;
  const float* const source_ = static_cast<const float*>(input_.x) + column_;
  Quad first_weights_[kEarlyQuads];
  Quad quads_[kQuads] = {};
};

// A worker's one result. It keeps little in the registers, since one that spills costs a read of the L2
// cache.
class OwnResult {
 public:
  __device__ OwnResult(const Phase& phase, const BlockUnits& units) : phase_(phase) {
    const Stack& stack = phase.product.stack;
    const int unit = units.first + threadIdx.x / kTileRows;
    const Origin origin(stack, stack.is_gated ? 2 * unit : unit);
    const int row = origin.first_row + threadIdx.x % kTileRows;
    if (unit >= units.end || row >= stack.matrices[origin.matrix].rows) return;
    column_ = origin.first_column + threadIdx.x % kTileRows;
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      if (side == 0 || stack.is_gated) factors_[side] = stack.matrices[origin.matrix + side].row_factors[row];
    }
    matrix_ = origin.matrix;
  }

  __device__ bool exists() const { return column_ >= 0; }

  __device__ void fetch() {
    if (exists()) result_.prepare(phase_.product.ending, 0, column_);
  }

  __device__ static float total(const float* shares) {
    static_assert(kWorkerWarps == 2 * kVectorWidth);
    const Quad first = load<float, kVectorWidth>(shares, 0);
    const Quad second = load<float, kVectorWidth>(shares, kVectorWidth);
    return (first.at[0] + first.at[1] + (first.at[2] + first.at[3])) +
           (second.at[0] + second.at[1] + (second.at[2] + second.at[3]));
  }

  // `sums` is [place, row, warp]. The second of a gated pair is at `second_place`.
  __device__ void write(const float* sums, int second_place, float token_factor) const {
    const Ending ending = phase_.product.ending;
    const bool is_gated = phase_.product.stack.is_gated;
    float* mailbox = phase_.mailbox;
    const auto product_of = [&](int side, int place) {
      return total(sums + (place * kTileRows + threadIdx.x) * kWorkerWarps) *
             (factors_[side] * phase_.product.stack.matrices[side == 0 ? matrix_ : 1].scale) * token_factor;
    };
    const float second = product_of(1, is_gated ? second_place : 0);
    const float value = result_.write(ending, {product_of(0, 0)}, {is_gated ? second : 1}).at[0];
    if (mailbox != nullptr) post(mailbox + column_, value);
  }

 private:
  const Phase& phase_;
  int column_ = -1;
  int matrix_ = 0;
  float factors_[2] = {};
  Result<1> result_;
};

// A warp's part in the products, one after another.
class Multiplier {
 public:
  __device__ Multiplier(const WeightQueue& queue, const uint8_t* ring, int ring_bytes)
      : slots_(queue.barriers),
        ring_(__shfl_sync(kWholeWarp, shared_address(ring), 0)),
        cursor_{ring_bytes} {}

  // `work` has product_shared_bytes().
  __device__ __forceinline__ void run(const Phase& phase, const ProductShare& share, uint8_t* work) {
    __shared__ __align__(16) float squares[kWorkerWarps];
    const ProductPhase& product = phase.product;
    const int token_bytes = warp_token_bytes(product.stack.matrices[0].depth_tiles);
    uint8_t* token = work + warp_ * token_bytes;
    auto* sums = reinterpret_cast<float*>(work + kWorkerWarps * token_bytes);
    const bool is_integer = product.stack.matrices[0].format.is_integer();
    const bool has_norm = product.input.norm != nullptr;
    OwnActivations activations(product.input);
    OwnResult result(phase, share.units);
    GateOpen::meet();

    result.fetch();
    if (phase.follows_attention) activations.await_first();
    activations.fetch();
    if (phase.follows) activations.await();
    const float own_squares = has_norm ? activations.weigh() : 0;
    const float factor = is_integer ? activations.put_digits(token) : activations.put_halves(token);
    if (has_norm) squares[warp_] = sum_lanes(own_squares);
    __syncwarp();
#pragma unroll 1
    for (int index = 0; index < kMostMatrices; ++index) {
      const TileRun run = share.runs[index];
      if (run.count <= 0) continue;
      const auto multiply_as = [&](auto empty, auto form) {
        multiply<decltype(empty)>(product.stack.matrices[index], run.count, form, factor,
                                  sums + run.place * kTileRows * kWorkerWarps + warp_);
      };
      is_integer
          ? with_integer_tile_of({run.format}, [&](auto empty) { multiply_as(empty, TokenDigits(token)); })
          : with_float_tile_of({run.format}, [&](auto empty) { multiply_as(empty, TokenHalves(token)); });
    }
    Workers::meet();
    if (result.exists())
      result.write(sums, share.runs[1].place, norm_factor(product.input, OwnResult::total(squares)));
  }

 private:
  // Where this warp's two tiles of the next piece will be, if it has any bytes. The token has zeros for those
  // that a short one lacks.
  __device__ void place_piece(int bytes, int tile_bytes, const uint8_t* (&tiles)[2]) {
    const auto* piece = static_cast<const uint8_t*>(__cvta_shared_to_generic(ring_ + cursor_.place(bytes)));
    cursor_.piece += bytes > 0;
#pragma unroll
    for (int index = 0; index < 2; ++index)
      tiles[index] = piece + min((index * kWorkerWarps + warp_) * tile_bytes, bytes - tile_bytes);
  }

  // Of one plane of the first kCount pieces.
  template <typename Tile, int kCount, typename Token>
  __device__ __forceinline__ static void multiply_pieces(const uint8_t* const (&places)[Token::kPieces][2],
                                                         int offset, const Codebook& book, Token& token) {
#pragma unroll
    for (int index = 0; index < 2 * kCount; ++index) {
      Tile tile;
      tile.template load<false>(reinterpret_cast<const uint32_t*>(places[index / 2][index % 2] + offset),
                                book);
      token.multiply(tile, book, index);
    }
  }

  // Writes each row's sum, times `factor`, to `sums`, which is this warp's of [row tile, row, warp].
  template <typename Tile, typename Token>
  __device__ __forceinline__ void multiply(const PackedMatrix& matrix, int row_tiles, Token token,
                                           float factor, float* sums) {
    const int lane = threadIdx.x % kWarpSize;
    const Codebook book(matrix);
    const int planes = Tile::kHasPlanes ? matrix.planes : 1;
    const int plane_bytes = 4 * matrix.tile_words;
    const int tile_bytes = planes * plane_bytes;
    const int row_bytes = matrix.depth_tiles * tile_bytes;
    const bool is_long = row_bytes > Token::kPieces * kPieceTiles * tile_bytes;
    sums += (lane % 2 * kTileRows / 2 + lane / 4) * kWorkerWarps;
    token.template fetch<Tile>(0);
#pragma unroll 1
    for (; row_tiles > 0; --row_tiles, sums += kTileRows * kWorkerWarps) {
      int turn = 0;
      int left = row_bytes;
#pragma unroll 1
      do {
        const uint32_t first = cursor_.piece;
        const uint8_t* places[Token::kPieces][2];
#pragma unroll
        for (int piece = 0; piece < Token::kPieces; ++piece) {
          const int bytes = min(left, kPieceTiles * tile_bytes);
          left -= bytes;
          place_piece(bytes, tile_bytes, places[piece]);
        }
        const int count = cursor_.piece - first;
        slots_.await_filled(first);
        if (Token::kPieces > 1) slots_.await_filled(cursor_.piece - 1);
#pragma unroll 1
        for (int plane = 0; plane < planes; ++plane) {
          Token::kPieces > 1 && count == 1
              ? multiply_pieces<Tile, 1>(places, plane * plane_bytes, book, token)
              : multiply_pieces<Tile, Token::kPieces>(places, plane * plane_bytes, book, token);
        }
        __syncwarp();
        if (lane < count) slots_.emptied(first + lane).arrive_alone();
        if (is_long) token.template fetch<Tile>(left > 0 ? ++turn : 0);
      } while (left > 0);
      *sums = token.take_total() * factor;
    }
  }

  // The shuffles tell the compiler that these are the same for a whole warp, and not to work them out again.
  const int warp_ = __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
  const Slots slots_;
  const uint32_t ring_;
  RingCursor cursor_;
};

}  // namespace doppio::cuda
