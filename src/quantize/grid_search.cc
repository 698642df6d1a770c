// With e for the emphasis, a run of weights x that becomes s times the point g has the error
//
//   sum e x^2 + s (s sum e g^2 - 2 sum e x g)
//
// The last two sums do not depend on s. They are taken once, for every point of the grid, which gives the
// best point at each of a few scales around the likely one. The rest of the search looks only at those.
#include "quantize/grid_search.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

namespace doppio::quantize {
namespace {

constexpr float kProbes[] = {0.62F, 0.74F, 0.85F, 0.96F,
                             1.08F, 1.22F, 1.42F, 1.75F};  // Times the likely scale.
constexpr size_t kProbeCount = std::size(kProbes);
constexpr size_t kMostPoints = 2048;
constexpr size_t kMostRuns = 8;  // In a group.
constexpr size_t kShifts = 2;

// The two sums, for one point or for several runs' points.
struct Match {
  float energy = 0;
  float overlap = 0;

  float error_at(float scale) const { return scale * (scale * energy - 2 * overlap); }
  float best_scale() const { return energy > 0 ? std::max(overlap, 0.0F) / energy : 0; }

  void add(const Match& other, float multiple = 1) {
    energy += multiple * multiple * other.energy;
    overlap += multiple * other.overlap;
  }
};

struct PointOption {
  Match match;
  uint16_t point;
  uint8_t shift;
};

// Every point's sums for one run.
class Matches {
 public:
  template <size_t kWidth>
  void compute(const float* levels, size_t count, const float* run, const float* emphasis) {
    Floats factors[kWidth];
    Floats products[kWidth];
    for (size_t index = 0; index < kWidth; ++index) {
      factors[index] = Floats{} + emphasis[index];
      products[index] = factors[index] * run[index];
    }
    vectors_ = count / kLanes;
    for (size_t vector = 0; vector < vectors_; ++vector) {
      Floats energy{}, overlap{};
#pragma GCC unroll 8
      for (size_t index = 0; index < kWidth; ++index, levels += kLanes) {
        energy += factors[index] * (load(levels) * load(levels));
        overlap += products[index] * load(levels);
      }
      energies_[vector] = energy;
      overlaps_[vector] = overlap;
    }
  }

  // The best strip of points is found first, which takes no index along.
  PointOption best_at(float scale, uint8_t shift) const {
    constexpr size_t kStrip = 8;
    const auto costs = [&](size_t vector) { return energies_[vector] * (scale / 2) - overlaps_[vector]; };
    Floats least = Floats{} + INFINITY;
    Lanes strips{};
    for (size_t first = 0; first < vectors_; first += kStrip) {
      Floats own = costs(first);
#pragma GCC unroll 8
      for (size_t step = 1; step < kStrip; ++step)
        own = costs(first + step) < own ? costs(first + step) : own;
      strips = own < least ? Lanes{} + static_cast<int32_t>(first) : strips;
      least = own < least ? own : least;
    }
    size_t lane = 0;
    for (size_t other = 1; other < kLanes; ++other) lane = least[other] < least[lane] ? other : lane;
    const auto first = static_cast<size_t>(strips[lane]);
    size_t best = first;
    for (size_t other = first + 1; other < first + kStrip; ++other)
      best = costs(other)[lane] < costs(best)[lane] ? other : best;
    return {
        {energies_[best][lane], overlaps_[best][lane]}, static_cast<uint16_t>(best * kLanes + lane), shift};
  }

 private:
  size_t vectors_ = 0;
  Floats energies_[kMostPoints / kLanes];
  Floats overlaps_[kMostPoints / kLanes];
};

// Makes eight weights positive, and returns their signs. If those must be even, the weight that matters least
// may get the wrong one.
uint8_t take_signs(float* weights, const float* emphasis, bool must_be_even) {
  unsigned signs = 0;
  int cheapest = 0;
  for (int index = 0; index < 8; ++index) {
    signs |= (weights[index] < 0 ? 1U : 0U) << index;
    weights[index] = std::abs(weights[index]);
    if (emphasis[index] * weights[index] < emphasis[cheapest] * weights[cheapest]) cheapest = index;
  }
  if (must_be_even && std::popcount(signs) % 2 != 0) {
    signs ^= 1U << cheapest;
    weights[cheapest] = -weights[cheapest];
  }
  return static_cast<uint8_t>(signs);
}

}  // namespace

struct GridSearch::Group {
  struct Choice {
    Match match;
    const PointOption* options[kMostRuns];
  };

  size_t runs;
  size_t option_count;  // For each run.
  size_t sets;          // They are in so many equal sets, and all runs must choose from the same one.
  float likely_scale;
  PointOption options[kMostRuns][kShifts * kProbeCount];

  Choice choose(float scale) const {
    const auto error = [&](const auto& each) { return each.match.error_at(scale); };
    const size_t size = option_count / sets;
    Choice best = {};
    for (size_t set = 0; set < sets; ++set) {
      Choice choice = {};
      for (size_t run = 0; run < runs; ++run) {
        choice.options[run] =
            &*std::ranges::min_element(std::span(options[run]).subspan(set * size, size), {}, error);
        choice.match.add(choice.options[run]->match);
      }
      if (set == 0 || error(choice) < error(best)) best = choice;
    }
    return best;
  }

  float best_scale() const {
    Match best;
    for (const float probe : kProbes) {
      const Match match = choose(probe * likely_scale).match;
      if (match.error_at(match.best_scale()) < best.error_at(best.best_scale())) best = match;
    }
    return best.best_scale();
  }

  // The better of the odd multiples of `unit` around `scale`.
  int sub_scale(float scale, float unit, int top) const {
    if (!(unit > kTiny)) return 1;
    const int below =
        static_cast<int>(std::clamp(scale / unit, 2.0F, static_cast<float>(top - 1)) - 1) / 2 * 2 + 1;
    return std::ranges::min(std::array{below, below + 2}, {}, [&](int odd) {
      return choose(unit * static_cast<float>(odd)).match.error_at(unit * static_cast<float>(odd));
    });
  }
};

GridSearch::GridSearch(const EncodingInfo& info) : info_(info) {
  const Grid& grid = *info.grid;
  float squares = 0;
  for (size_t shift = 0; shift < (grid.has_sign_word() ? 1 : kShifts); ++shift) {
    for (size_t first = 0; first < grid.points.size(); first += kLanes) {
      for (int weight = 0; weight < grid.width; ++weight) {
        for (const uint32_t word : grid.points.subspan(first, kLanes)) {
          levels_.push_back(info.levels[(word >> (weight % 4 * 8 + weight / 4 * 4) & 7) | shift << 3]);
          squares += levels_.back() * levels_.back();
        }
      }
    }
  }
  root_mean_square_ = std::sqrt(squares / static_cast<float>(levels_.size()));
}

void GridSearch::list_options(const Weights& group, Group& result) const {
  const Grid& grid = *info_.grid;
  const size_t shifts = grid.has_sign_word() ? 1 : kShifts;
  result.runs = group.values.size() / grid.width;
  result.option_count = shifts * kProbeCount;
  result.sets = grid.signs == GridSigns::kOnePerChunk ? kShifts : 1;

  float count = 0;
  float plain_squares = 0;
  float squares = 0;
  for (size_t index = 0; index < group.values.size(); ++index) {
    count += group.emphasis[index];
    plain_squares += group.values[index] * group.values[index];
    squares += group.emphasis[index] * group.values[index] * group.values[index];
  }
  // A few weights may have nearly all the emphasis, and any level can serve those.
  const float mean_square = (squares / count + plain_squares / static_cast<float>(group.values.size())) / 2;
  result.likely_scale = std::sqrt(mean_square) / root_mean_square_;

  Matches matches;
  const auto compute = grid.width == 8 ? &Matches::compute<8> : &Matches::compute<4>;
  for (size_t run = 0; run < result.runs; ++run) {
    const Weights part = group.part(run, grid.width);
    PointOption* next = result.options[run];
    for (uint8_t shift = 0; shift < shifts; ++shift) {
      (matches.*compute)(&levels_[shift * levels_.size() / shifts], grid.points.size(), part.values.data(),
                         part.emphasis);
      for (const float probe : kProbes) *next++ = matches.best_at(probe * result.likely_scale, shift);
    }
  }
}

BlockTerms GridSearch::operator()(const Weights& block) const {
  constexpr float kUnits[] = {1, 0.94F, 0.97F, 1.03F};  // Times the one that suits the largest group.
  const Grid& grid = *info_.grid;
  BlockTerms terms = {};
  float values[kLargestBlock];
  std::ranges::copy(block.values, values);
  for (size_t first = 0; grid.has_sign_word() && first < kLargestBlock; first += 8)
    terms.signs[first / 8] =
        take_signs(values + first, block.emphasis + first, grid.signs == GridSigns::kEven);

  const size_t count = kLargestBlock / info_.group_size;
  Group groups[BlockTerms::kMostGroups];
  float scales[BlockTerms::kMostGroups] = {};
  for (size_t group = 0; group < count; ++group) {
    list_options(Weights{values, block.emphasis}.part(group, info_.group_size), groups[group]);
    scales[group] = groups[group].best_scale();
  }

  const int top = (2 << grid.sub_scale_bits) - 1;
  const auto assign = [&](float unit) {
    Match whole;
    for (size_t group = 0; group < count; ++group) {
      const auto odd =
          static_cast<float>(terms.sub_scales[group] = groups[group].sub_scale(scales[group], unit, top));
      const Group::Choice choice = groups[group].choose(unit * odd);
      whole.add(choice.match, odd);
      for (size_t run = 0, runs = groups[group].runs; run < runs; ++run) {
        terms.points[group * runs + run] = choice.options[run]->point;
        if (!grid.has_sign_word()) terms.signs[group * runs + run] = choice.options[run]->shift;
      }
    }
    return whole;
  };
  Match best;
  for (const float factor : kUnits) {
    const Match match = assign(factor * peak_of(scales) / static_cast<float>(top));
    if (match.error_at(match.best_scale()) < best.error_at(best.best_scale())) best = match;
  }
  terms.scaling.scale = assign(best.best_scale()).best_scale() / info_.unit;
  return terms;
}

}  // namespace doppio::quantize
