// gemm() for a left-hand matrix that is largely zeros, as it is after a ReLU. Each row's other elements are
// listed, and only they are multiplied:
//
//   a row    0 p 0 0 q     a strip of b   . . . . . .
//   its list (1,p) (4,q)                  x x x x x x    sums += p x
//                                         . . . . . .
//                                         . . . . . .
//                                         y y y y y y    sums += q y
//
// No weight is then shared between rows in a register, so every multiplication loads one. That keeps up with
// the FMA units only from the nearest cache, so all rows pass over one short slice of the strip at a time.
// The sums are taken in gemm()'s order, so it does not show in a result which of the two ran.
#include "kernels/cpu/vector.h"

#if DOPPIO_SPARSE_GEMM

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// The lists pay when no more than kMostDensity of the elements is on them. CPUs load AVX-512's vectors more
// slowly than they multiply them.
#if HWY_TARGET == HWY_AVX2
constexpr int kStripPanels = 6;
constexpr float kMostDensity = 0.6F;
#else
constexpr int kStripPanels = 2;
constexpr float kMostDensity = 0.35F;
#endif
constexpr int64_t kLeastPanels = 8 / kTileVectors;  // Fewer have too few sums to hide their latency.
constexpr int64_t kSliceDepth = 64;                 // 24 or 32 KiB of a strip.
constexpr int64_t kLeastRows = 12;
constexpr int64_t kSampledRows = 4;
constexpr int64_t kLineFloats = 16;

constexpr int64_t parts(int64_t count, int64_t part) { return (count + part - 1) / part; }

// Where the parts of the scratch memory start, in floats. Each list ends with room for a vector more.
struct Layout {
  Layout(int64_t rows, int64_t depth)
      : values(rows * kStripPanels * kPanelWidth),
        ends(values + rows * depth + kLanes),
        positions(ends + rows * parts(depth, kSliceDepth)),
        size(positions + parts(rows * depth + kLanes, sizeof(float))) {}

  int64_t values;
  int64_t ends;
  int64_t positions;
  int64_t size;
};

struct Room {
  float* sums;  // A strip's, between slices.
  float* values;
  int32_t* ends;       // Of each row's list in each slice.
  uint8_t* positions;  // Of the values, in their slice.
};

#if HWY_TARGET == HWY_AVX2

// For each set of lanes, their numbers, one in a byte.
struct LaneLists {
  constexpr LaneLists() {
    for (unsigned set = 0; set < 256; ++set) {
      for (int lane = kLanes - 1; lane >= 0; --lane) {
        if ((set >> lane & 1) != 0) of[set] = of[set] << 8 | lane;
      }
    }
  }

  uint64_t of[256] = {};
};

constexpr LaneLists kLaneLists;

HWY_INLINE unsigned nonzero_lanes(Vector elements) {
  return _mm256_movemask_ps(_mm256_cmp_ps(elements.raw, _mm256_setzero_ps(), _CMP_NEQ_UQ));
}

// Writes a whole vector to each list, which starts with the lanes in `set` and their positions.
HWY_INLINE void list_lanes(Vector elements, unsigned set, int64_t position, float* values,
                           uint8_t* positions) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  const __m256i order = _mm256_cvtepu8_epi32(_mm_loadu_si64(&kLaneLists.of[set]));
  _mm256_storeu_ps(values, _mm256_permutevar8x32_ps(elements.raw, order));
  const uint64_t listed = kLaneLists.of[set] + position * kEachByte;
  __builtin_memcpy(positions, &listed, sizeof listed);
}

#else

HWY_INLINE unsigned nonzero_lanes(Vector elements) {
  uint16_t set = _mm512_cmp_ps_mask(elements.raw, _mm512_setzero_ps(), _CMP_NEQ_UQ);
  // GCC 12 would join the widening to the comparison, and may then spill 16 bits and read 32 back.
  asm("" : "+r"(set));
  return set;
}

HWY_INLINE void list_lanes(Vector elements, unsigned set, int64_t position, float* values,
                           uint8_t* positions) {
  const auto mask = static_cast<__mmask16>(set);
  const __m512i lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
  _mm512_storeu_ps(values, _mm512_mask_compress_ps(elements.raw, mask, elements.raw));
  const __m128i listed = _mm512_maskz_cvtepi32_epi8(0xffff, _mm512_mask_compress_epi32(lanes, mask, lanes));
  _mm_storeu_si128(reinterpret_cast<__m128i*>(positions),
                   _mm_add_epi8(listed, _mm_set1_epi8(static_cast<char>(position))));
}

#endif

// The elements of each row from `first` to `end`, as runs that lie together in memory.
class Runs {
 public:
  Runs(const Gemm& product, int64_t first, int64_t end) : product_(product), first_(first), end_(end) {
    const RowPieces& pieces = product.pieces;
    if (pieces.starts == nullptr) return;
    piece_ = first < pieces.first_length ? 0 : 1 + (first - pieces.first_length) / pieces.length;
    piece_end_ = pieces.first_length + piece_ * pieces.length;
    skipped_ = piece_ == 0 ? first : first - (piece_end_ - pieces.length);
  }

  // Calls visit(elements, their position after `first`, count). Padding is left out.
  template <typename Visit>
  HWY_INLINE void visit(int64_t row, Visit visit) const {
    const RowPieces& pieces = product_.pieces;
    if (pieces.starts == nullptr)
      return visit(product_.a + row * product_.a_stride + first_, 0, end_ - first_);
    const float* const* start = pieces.starts + piece_ * product_.rows + row;
    for (int64_t from = first_, to = piece_end_; from < end_; from = to, to += pieces.length) {
      if (*start != pieces.zeros)
        visit(*start + (from == first_ ? skipped_ : 0), from - first_, smaller(to, end_) - from);
      start += product_.rows;
    }
  }

 private:
  const Gemm& product_;
  int64_t first_;
  int64_t end_;
  int64_t piece_ = 0;
  int64_t piece_end_ = 0;
  int64_t skipped_ = 0;
};

HWY_FLATTEN bool looks_sparse(const Gemm& product) {
  const Runs runs(product, 0, product.depth);
  int64_t seen = 0;
  int64_t nonzero = 0;
  for (int64_t sample = 0; sample < kSampledRows; ++sample) {
    runs.visit((2 * sample + 1) * product.rows / (2 * kSampledRows),
               [&](const float* elements, int64_t, int64_t count) {
                 seen += count;
                 for_each_vector(count, [&](int64_t index, int64_t lanes) {
                   nonzero += __builtin_popcount(nonzero_lanes(load(elements + index, lanes)));
                 });
               });
  }
  // gemm() leaves out the last panel's empty vectors.
  const int64_t vectors = parts(product.columns, kLanes);
  return static_cast<float>(nonzero * parts(vectors, kTileVectors) * kTileVectors) <
         kMostDensity * static_cast<float>(seen * vectors);
}

// The lists of one slice's rows follow each other, and then come the next slice's.
HWY_FLATTEN void make_lists(const Gemm& given, int64_t slice_depth, const Room& room) {
  const Gemm product = given;  // So that the compiler knows that no store changes it.
  float* const values = room.values;
  uint8_t* const positions = room.positions;
  int32_t* end = room.ends;
  int64_t length = 0;
  for (int64_t first = 0; first < product.depth; first += slice_depth) {
    const Runs runs(product, first, smaller(first + slice_depth, product.depth));
    for (int64_t row = 0; row < product.rows; ++row) {
      runs.visit(row, [&](const float* elements, int64_t position, int64_t count) {
        for_each_vector(count, [&](int64_t index, int64_t lanes) {
          const Vector vector = load(elements + index, lanes);
          const unsigned set = nonzero_lanes(vector);
          list_lanes(vector, set, position + index, values + length, positions + length);
          length += __builtin_popcount(set);
        });
      });
      *end++ = static_cast<int32_t>(length);
    }
  }
}

template <int kPanels>
struct Row {
  static constexpr int kVectors = kPanels * kTileVectors;

  template <typename Visit>
  HWY_INLINE void for_each_sum(Visit visit) {
    DOPPIO_UNROLL for (int vector = 0; vector < kVectors; ++vector) visit(sums[vector], vector * kLanes);
  }

  HWY_INLINE void add(Vector element, const float* const (&panels)[kPanels], int64_t position) {
    int64_t offset = position * kPanelWidth * static_cast<int64_t>(sizeof(float));
    asm("" : "+r"(offset));  // Otherwise GCC computes an address for each panel.
    for_each_sum([&](Vector& sum, int64_t column) {
      const auto* weights =
          reinterpret_cast<const char*>(panels[column / kPanelWidth] + column % kPanelWidth);
      sum = hn::MulAdd(element, load(reinterpret_cast<const float*>(weights + offset)), sum);
    });
  }

  // Only the last panel can reach past the columns.
  HWY_INLINE void finish(const float* bias, const float* addend, const Bounds* bounds, float* c,
                         int64_t columns) {
    const auto lanes = [=](int64_t column) {
      if (column < (kPanels - 1) * kPanelWidth) return kLanes;
      return column < columns ? smaller(columns - column, kLanes) : 0;
    };
    for (const float* term : {bias, addend}) {
      if (term == nullptr) continue;
      for_each_sum(
          [=](Vector& sum, int64_t column) { sum = hn::Add(sum, load(term + column, lanes(column))); });
    }
    if (bounds != nullptr)
      for_each_sum([=](Vector& sum, int64_t) { sum = clip(sum, splat(bounds->low), splat(bounds->high)); });
    for_each_sum([=](Vector& sum, int64_t column) { store(sum, c + column, lanes(column)); });
  }

  Vector sums[kVectors];
};

// A zero times an infinite weight is not zero, so such a slice cannot skip any. This also brings it into the
// nearest cache.
template <int kPanels>
HWY_INLINE bool is_finite(const float* const (&panels)[kPanels], int64_t depth) {
  Row<kPanels> row;
  row.for_each_sum([](Vector& sum, int64_t) { sum = splat(0); });
  for (int64_t position = 0; position < depth; ++position) row.add(splat(0), panels, position);
  Vector total = splat(0);
  row.for_each_sum([&](Vector& sum, int64_t) { total = hn::Add(total, sum); });
  return nonzero_lanes(total) == 0;
}

// Returns false, with nothing written, if a weight is not finite.
template <int kPanels>
HWY_NOINLINE HWY_FLATTEN bool multiply_strip(const Gemm& given, int64_t slice_depth, const Room& room) {
  const Gemm strip = given;
  const Bounds bounds(strip.epilogue.activation);
  const bool clips = strip.epilogue.activation.kind == Activation::kClip;
  const float* const values = room.values;
  const uint8_t* const positions = room.positions;
  const int32_t* end = room.ends;
  const int64_t fetched_by_each_row = parts(slice_depth * kPanelWidth / kLineFloats, strip.rows);
  int64_t index = 0;
  for (int64_t first = 0; first < strip.depth; first += slice_depth) {
    const bool is_last = first + slice_depth >= strip.depth;
    const float* panels[kPanels];
    DOPPIO_UNROLL for (int panel = 0; panel < kPanels; ++panel) panels[panel] =
        strip.b + panel * strip.panel_stride + first * kPanelWidth;
    if (!is_finite(panels, smaller(slice_depth, strip.depth - first))) return false;

    const float* next = is_last ? strip.next_b : panels[0] + slice_depth * kPanelWidth;
    const float* const next_end = next + slice_depth * kPanelWidth;
    for (int64_t number = 0; number < strip.rows; ++number) {
      for (int64_t line = 0; line < fetched_by_each_row && next < next_end; ++line, next += kLineFloats) {
        DOPPIO_UNROLL for (int panel = 0; panel < kPanels; ++panel)
            __builtin_prefetch(next + panel * strip.panel_stride, 0, 2);
      }
      float* c = strip.c + number * strip.c_stride;
      const float* addend = strip.epilogue.addend;
      if (addend != nullptr) addend += number * strip.c_stride;
      if (is_last) {
        DOPPIO_UNROLL for (int64_t column = 0; column < kPanels * kPanelWidth; column += kLineFloats) {
          __builtin_prefetch(c + column);
          if (addend != nullptr) __builtin_prefetch(addend + column);
        }
      }

      float* partial = room.sums + number * kPanels * kPanelWidth;
      Row<kPanels> row;
      if (first == 0) {
        row.for_each_sum([](Vector& sum, int64_t) { sum = splat(0); });
      } else {
        row.for_each_sum([=](Vector& sum, int64_t column) { sum = load(partial + column); });
      }
      for (const int64_t stop = *end++; index < stop; ++index)
        row.add(splat(values[index]), panels, positions[index]);
      if (is_last) {
        row.finish(strip.epilogue.bias, addend, clips ? &bounds : nullptr, c, strip.columns);
      } else {
        row.for_each_sum([=](Vector& sum, int64_t column) { store(sum, partial + column); });
      }
    }
  }
  for (int64_t row = 0; bounds.needs_second_pass && row < strip.rows; ++row) {
    float* c = strip.c + row * strip.c_stride;
    activate(strip.epilogue.activation, c, c, strip.columns);
  }
  return true;
}

template <int kPanels>
bool multiply_strip_of(int64_t panels, const Gemm& strip, int64_t slice_depth, const Room& room) {
  if constexpr (2 * (kPanels - 1) >= kStripPanels) {
    if (panels < kPanels) return multiply_strip_of<kPanels - 1>(panels, strip, slice_depth, room);
  }
  return multiply_strip<kPanels>(strip, slice_depth, room);
}

}  // namespace

int64_t sparse_gemm_floats(int64_t rows, int64_t columns, int64_t depth) {
  return parts(columns, kPanelWidth) < kLeastPanels || rows < kLeastRows ? 0 : Layout(rows, depth).size;
}

void sparse_gemm(const Gemm& product, float* scratch) {
  if (sparse_gemm_floats(product.rows, product.columns, product.depth) == 0 ||
      product.panel_width != kPanelWidth || !looks_sparse(product))
    return gemm(product);

  const Layout layout(product.rows, product.depth);
  const Room room = {scratch, scratch + layout.values, reinterpret_cast<int32_t*>(scratch + layout.ends),
                     reinterpret_cast<uint8_t*>(scratch + layout.positions)};
  const int64_t slice_depth = parts(product.depth, parts(product.depth, kSliceDepth) * kLanes) * kLanes;
  make_lists(product, slice_depth, room);

  const int64_t panels = parts(product.columns, kPanelWidth);
  const int64_t strips = parts(panels, kStripPanels);
  for (int64_t index = 0; index < strips; ++index) {
    const int64_t first = panels * index / strips;
    const int64_t end = panels * (index + 1) / strips;
    const int64_t column = first * kPanelWidth;
    Gemm strip = product;
    strip.columns = smaller(end * kPanelWidth, product.columns) - column;
    strip.b += first * product.panel_stride;
    strip.c += column;
    if (strip.epilogue.bias != nullptr) strip.epilogue.bias += column;
    if (strip.epilogue.addend != nullptr) strip.epilogue.addend += column;
    if (end < panels || strip.next_b == nullptr) strip.next_b = product.b + end * product.panel_stride;
    if (!multiply_strip_of<kStripPanels>(end - first, strip, slice_depth, room)) gemm(strip);
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA

#endif
