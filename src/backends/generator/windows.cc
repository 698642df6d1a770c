// Operators whose every element is a short loop: windows, filters, running sums, and the products that no
// library takes.
#include "backends/generator/recipes.h"
#include "graph/activation.h"
#include "graph/operators/fused.h"
#include "graph/window.h"

namespace doppio::generator {
namespace {

using Columns = std::vector<Index>;

// ---- Channels-last windows ----

Window window_of(const StepOutline& step) {
  const Shape& input = step.inputs[0].shape;
  const Integers kernel = step.node->is("doppio.Conv")
                              ? Integers(step.inputs[1].shape.begin() + 2, step.inputs[1].shape.end())
                              : step.node->attributes.integers("kernel_shape");
  return resolve_window(step.node->attributes, std::span(input).subspan(1, kernel.size()), kernel);
}

// A position is a sum of a few of these terms, so each gets a share of 32 bits.
bool has_modest_window(const Window& window) {
  constexpr double kMostReach = INT32_MAX / 8.0;
  for (int axis = 0; axis < window.rank(); ++axis) {
    const auto at = [axis](const Integers& list) { return std::abs(static_cast<double>(list[axis])); };
    if (std::max({at(window.pads_begin), at(window.pads_end), at(window.kernel) * at(window.dilations),
                  at(window.output) * at(window.strides)}) > kMostReach)
      return false;
  }
  return element_count(window.kernel) < kMostReach;
}

// The input's pixel that one tap of an output pixel reads. With `counts_padding`, only the guard means
// anything.
Place tap_of(Emitter& emitter, const Window& window, const Index& pixel, const Index& tap, int64_t images,
             bool counts_padding = false) {
  Shape pixels = window.output;
  pixels.insert(pixels.begin(), images);
  const std::vector<Index> position = emitter.indices.coordinates(pixel, pixels);
  const std::vector<Index> taps = emitter.indices.coordinates(tap, window.kernel);
  Place source = {position[0]};
  for (int axis = 0; axis < window.rank(); ++axis) {
    const Index padded = position[axis + 1] * window.strides[axis] + taps[axis] * window.dilations[axis];
    const Place inside = counts_padding
                             ? emitter.indices.within(padded, window.input[axis] + window.pads_begin[axis] +
                                                                  window.pads_end[axis])
                             : emitter.indices.within(padded + -window.pads_begin[axis], window.input[axis]);
    source = {source.index * window.input[axis] + inside.index, both(source.guard, inside.guard)};
  }
  return source;
}

struct Tap {
  Index pixel;  // Of the output.
  Index tap;
  Index channel;  // Of the input.
};

Results read_taps(Emitter& emitter, const StepOutline& step, const Places& places,
                  const std::vector<Tap>& taps, const Expression& padding) {
  const Shape& shape = step.inputs[0].shape;
  const Window window = window_of(step);
  Places sources;
  std::vector<Guard> tests;
  for (size_t lane = 0; lane < places.size(); ++lane) {
    const Place pixel = tap_of(emitter, window, taps[lane].pixel, taps[lane].tap, shape[0]);
    sources.push_back(
        {pixel.index * shape.back() + taps[lane].channel, both(places[lane].guard, pixel.guard)});
    tests.push_back(pixel.guard);
  }
  return masked(emitter, tests, emitter.input(step, 0, sources), Results(places.size(), padding));
}

bool accepts_window(const StepOutline& step) {
  return is_uniform_float(step) && has_modest_window(window_of(step));
}

Extent pool_extent(const StepOutline& step) { return {element_count(window_of(step).kernel)}; }

Results emit_pool(Emitter& emitter, const StepOutline& step, const Places& places) {
  const bool is_max = step.node->is("doppio.MaxPool");
  const Fold fold = is_max ? extremum_of(DType::kFloat32, true) : sum_of(DType::kFloat32);
  const auto taps_of = [&](const Columns& columns) {
    std::vector<Tap> taps;
    for (size_t lane = 0; lane < places.size(); ++lane) {
      const auto [pixel, channel] = emitter.indices.divide(places[lane].index, step.output.shape.back());
      taps.push_back({pixel, columns[lane], channel});
    }
    return taps;
  };
  Results totals =
      emitter.loop(fold, pool_extent(step).length, places, [&](const Places&, const Columns& columns) {
        return read_taps(emitter, step, places, taps_of(columns), fold.identity);
      });
  if (is_max) return totals;

  const bool counts_padding = step.node->attributes.flag("count_include_pad");
  const Results counts =
      emitter.loop(fold, pool_extent(step).length, places, [&](const Places&, const Columns& columns) {
        std::vector<Guard> tests;
        for (const Tap& tap : taps_of(columns))
          tests.push_back(
              tap_of(emitter, window_of(step), tap.pixel, tap.tap, step.output.shape[0], counts_padding)
                  .guard);
        return masked(emitter, tests, Results(places.size(), 1.0F), Results(places.size(), 0));
      });
  return apply(emitter, {totals, counts}, [](Operands x) { return x[0] / x[1]; });
}

Results emit_unfold(Emitter& emitter, const StepOutline& step, const Places& places) {
  const int64_t row = step.output.shape.back();
  const int64_t channels = step.inputs[0].shape.back();
  std::vector<Tap> taps;
  for (const Place& place : places) {
    const std::vector<Index> parts =
        emitter.indices.coordinates(place.index, {step.output.size() / row, row / channels, channels});
    taps.push_back({parts[0], parts[1], parts[2]});
  }
  return read_taps(emitter, step, places, taps, 0);
}

// Its epilogue is left to the expansion, whose parts join this step again.
bool accepts_convolution(const StepOutline& step) {
  return accepts_window(step) && !has_input(step, fused::kResidual) &&
         Activation::read(step.node->attributes).kind == Activation::Kind::kNone;
}

Extent convolution_extent(const StepOutline& step) {
  return {step.inputs[1].size() / step.inputs[1].shape[0]};
}

Results emit_convolution(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Shape& weight = step.inputs[1].shape;
  const int64_t length = convolution_extent(step).length;
  const int64_t groups = step.node->attributes.integer("group", 1);
  Results sums =
      emitter.loop(sum_of(DType::kFloat32), length, places, [&](const Places&, const Columns& columns) {
        std::vector<Tap> taps;
        Places weights;
        for (size_t lane = 0; lane < places.size(); ++lane) {
          const auto [pixel, filter] = emitter.indices.divide(places[lane].index, weight[0]);
          const std::vector<Index> term =
              emitter.indices.coordinates(columns[lane], {weight[1], length / weight[1]});
          taps.push_back({pixel, term[1],
                          emitter.indices.divide(filter, weight[0] / groups).quotient * weight[1] + term[0]});
          weights.push_back({filter * length + columns[lane], places[lane].guard});
        }
        const Results inputs = read_taps(emitter, step, places, taps, 0);
        return multiply(emitter, inputs, emitter.input(step, 1, weights));
      });
  if (!has_input(step, fused::kBias)) return sums;
  return apply(emitter, {sums, emitter.broadcast_input(step, fused::kBias, places)},
               [](Operands x) { return x[0] + x[1]; });
}

// ---- Col2Im, which is channels-first ----

Window spread_of(const StepOutline& step) {
  return resolve_window(step.node->attributes, step.inputs[1].constant.to_integers(),
                        step.inputs[2].constant.to_integers());
}

bool accepts_col2im(const StepOutline& step) {
  return is_uniform_float(step) && has_modest_window(spread_of(step));
}

Extent col2im_extent(const StepOutline& step) { return {element_count(spread_of(step).kernel)}; }

// Each element collects the taps that land on it.
Results emit_col2im(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Window window = spread_of(step);
  const int64_t tap_count = element_count(window.kernel);
  return emitter.loop(sum_of(DType::kFloat32), tap_count, places, [&](const Places&, const Columns& columns) {
    Places sources;
    std::vector<Guard> tests;
    for (size_t lane = 0; lane < places.size(); ++lane) {
      const auto [plane, pixel] = emitter.indices.divide(places[lane].index, element_count(window.input));
      const std::vector<Index> position = emitter.indices.coordinates(pixel, window.input);
      const std::vector<Index> taps = emitter.indices.coordinates(columns[lane], window.kernel);
      Place source = {plane * tap_count + columns[lane]};
      for (int axis = 0; axis < window.rank(); ++axis) {
        const Index start = position[axis] + window.pads_begin[axis] + taps[axis] * -window.dilations[axis];
        const Place inside = emitter.indices.within(start, window.output[axis] * window.strides[axis]);
        const auto [block, rest] = emitter.indices.divide(inside.index, window.strides[axis]);
        const Guard lands = rest == Index() ? Guard() : emitter.indices.spell(rest) == 0;
        source = {source.index * window.output[axis] + block, both(source.guard, both(inside.guard, lands))};
      }
      tests.push_back(source.guard);
      sources.push_back({source.index, both(places[lane].guard, source.guard)});
    }
    return masked(emitter, tests, emitter.input(step, 0, sources), Results(places.size(), 0));
  });
}

// ---- Along one axis ----

// The output as [outer, axis, inner].
std::vector<Index> split_at(Emitter& emitter, const StepOutline& step, const Place& place, int axis) {
  const Shape& shape = step.output.shape;
  return emitter.indices.coordinates(place.index, {element_count(shape, 0, axis), shape[axis],
                                                   element_count(shape, axis + 1, step.output.rank())});
}

bool accepts_resample(const StepOutline& step) {
  return is_floating(step.output.dtype) && step.inputs[2].dtype == step.output.dtype;
}

Extent resample_extent(const StepOutline& step) { return {step.inputs[2].shape[1]}; }

// The table of indices is a constant that Resize made, so they are in range.
Results emit_resample(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Shape& shape = step.inputs[0].shape;
  const int axis = normalize_axis(step.node->attributes.integer("axis"), step.output.rank());
  const int64_t taps = resample_extent(step).length;
  return emitter.loop(sum_of(DType::kFloat32), taps, places, [&](const Places&, const Columns& columns) {
    Places entries;
    for (size_t lane = 0; lane < places.size(); ++lane)
      entries.push_back(
          {split_at(emitter, step, places[lane], axis)[1] * taps + columns[lane], places[lane].guard});
    const Results positions = emitter.input(step, 1, entries);
    Places sources;
    for (size_t lane = 0; lane < places.size(); ++lane) {
      const std::vector<Index> parts = split_at(emitter, step, places[lane], axis);
      const Index along =
          emitter.indices.unknown(emitter.source.let(positions[lane].as(Type::kUnsigned)), shape[axis]);
      sources.push_back(
          {(parts[0] * shape[axis] + along) * strides_of(shape)[axis] + parts[2], places[lane].guard});
    }
    const Results inputs = emitter.input(step, 0, sources);
    return multiply(emitter, inputs, emitter.input(step, 2, entries));
  });
}

int scan_axis(const StepOutline& step) {
  return normalize_axis(step.inputs[1].constant.to_integers()[0], step.output.rank());
}

Extent scan_extent(const StepOutline& step) { return {step.output.shape[scan_axis(step)]}; }

// Each element sums for itself, which only pays while the axis is short.
bool accepts_scan(const StepOutline& step) {
  constexpr int64_t kMostTerms = int64_t{1} << 30;
  return step.output.dtype != DType::kBool && step.output.size() * scan_extent(step).length <= kMostTerms;
}

Results emit_scan(Emitter& emitter, const StepOutline& step, const Places& places) {
  const int axis = scan_axis(step);
  const int64_t length = scan_extent(step).length;
  const int64_t stride = strides_of(step.output.shape)[axis];
  const DType dtype = step.output.dtype;
  const bool is_reversed = step.node->attributes.flag("reverse");
  const bool is_exclusive = step.node->attributes.flag("exclusive");
  const Results sums =
      emitter.loop(sum_of(dtype), length, places, [&](const Places&, const Columns& columns) {
        Places sources;
        std::vector<Guard> tests;
        for (size_t lane = 0; lane < places.size(); ++lane) {
          const std::vector<Index> parts = split_at(emitter, step, places[lane], axis);
          const Index along = is_reversed ? columns[lane] * -1 + (length - 1) : columns[lane];
          const Expression earlier = emitter.indices.spell(is_reversed ? parts[1] : along);
          const Expression later = emitter.indices.spell(is_reversed ? along : parts[1]);
          tests.push_back(is_exclusive ? earlier < later : earlier <= later);
          sources.push_back(
              {(parts[0] * length + along) * stride + parts[2], both(places[lane].guard, tests.back())});
        }
        return masked(emitter, tests, emitter.input(step, 0, sources), Results(places.size(), 0));
      });
  return is_floating(dtype) ? sums : apply(emitter, {sums}, [&](Operands x) { return wrap(x[0], dtype); });
}

// ---- Integer products ----

bool accepts_product(const StepOutline& step) {
  return (step.output.dtype == DType::kInt32 || step.output.dtype == DType::kInt64) && is_uniform(step) &&
         step.inputs[0].rank() > 1 && step.inputs[1].rank() > 1;
}

Extent product_extent(const StepOutline& step) { return {step.inputs[0].shape.back()}; }

Results emit_product(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Shape& shape = step.output.shape;
  return emitter.loop(sum_of(step.output.dtype), product_extent(step).length, places,
                      [&](const Places&, const Columns& columns) {
                        std::vector<Results> factors;
                        for (size_t side = 0; side < 2; ++side) {
                          // The operand, with the axis that is summed over as one that is broadcast.
                          Shape outer = step.inputs[side].shape;
                          const size_t summed = outer.size() - 1 - side;
                          const Integers own = strides_of(outer);
                          Integers strides(shape.size() - outer.size(), 0);
                          for (size_t axis = 0; axis < outer.size(); ++axis)
                            strides.push_back(axis == summed || outer[axis] == 1 ? 0 : own[axis]);

                          Places sources = places;
                          for (size_t lane = 0; lane < places.size(); ++lane) {
                            sources[lane].index = emitter.indices.offset(places[lane].index, shape, strides) +
                                                  columns[lane] * own[summed];
                          }
                          factors.push_back(emitter.input(step, side, sources));
                        }
                        return multiply(emitter, factors[0], factors[1]);
                      });
}

constexpr Recipe kWindowsRecipes[] = {
    {"Col2Im", Role::kLoop, emit_col2im, accepts_col2im, col2im_extent},
    {"CumSum", Role::kLoop, emit_scan, accepts_scan, scan_extent},
    {"MatMul", Role::kLoop, emit_product, accepts_product, product_extent},
    {"doppio.AveragePool", Role::kLoop, emit_pool, accepts_window, pool_extent},
    {"doppio.Conv", Role::kLoop, emit_convolution, accepts_convolution, convolution_extent},
    {"doppio.MaxPool", Role::kLoop, emit_pool, accepts_window, pool_extent},
    {"doppio.Resample", Role::kLoop, emit_resample, accepts_resample, resample_extent},
    {"doppio.Unfold", Role::kMove, emit_unfold, accepts_window},
};

}  // namespace

std::span<const Recipe> window_recipes() { return kWindowsRecipes; }

}  // namespace doppio::generator
