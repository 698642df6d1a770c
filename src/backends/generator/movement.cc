// Operators that only choose elements, or make them from their positions.
#include <utility>

#include "backends/generator/recipes.h"
#include "graph/operators/slicing.h"
#include "graph/permutation.h"

namespace doppio::generator {
namespace {

// Walks over `shape`, which has as many elements as the output, in input 0.
Results read_strided(Emitter& emitter, const StepOutline& step, Places places, const Shape& shape,
                     const Integers& strides, int64_t first = 0) {
  for (Place& place : places) place.index = emitter.indices.offset(place.index, shape, strides) + first;
  return emitter.input(step, 0, places);
}

Results emit_transpose(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Operand& input = step.inputs[0];
  const Integers permutation = permutation_of(step.node->attributes, input.rank());
  return read_strided(emitter, step, places, step.output.shape,
                      permute(strides_of(input.shape), permutation));
}

Results emit_expand(Emitter& emitter, const StepOutline& step, const Places& places) {
  return emitter.broadcast_input(step, 0, places);
}

Results emit_tile(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Shape& input = step.inputs[0].shape;
  const Integers strides = strides_of(input);
  Places sources = places;
  for (Place& place : sources) {
    const std::vector<Index> position =
        emitter.indices.coordinates(std::exchange(place.index, {}), step.output.shape);
    for (size_t axis = 0; axis < input.size(); ++axis) {
      place.index =
          place.index + emitter.indices.divide(position[axis], input[axis]).remainder * strides[axis];
    }
  }
  return emitter.input(step, 0, sources);
}

Results emit_slice(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Shape& shape = step.inputs[0].shape;
  const std::vector<Stretch> stretches =
      resolve_slice(shape, constant_input(step, 1), constant_input(step, 2), constant_input(step, 3),
                    constant_input(step, 4));
  const auto [strides, first] = place_slice(shape, stretches);
  return read_strided(emitter, step, places, step.output.shape, strides, first);
}

Results emit_concat(Emitter& emitter, const StepOutline& step, const Places& places) {
  const int axis = normalize_axis(step.node->attributes.integer("axis"), step.output.rank());
  const int64_t outer = element_count(step.output.shape, 0, axis);
  Results results(places.size(), literal(0, step.output.dtype));
  int64_t first = 0;
  for (size_t position = 0; position < step.inputs.size(); ++position) {
    const int64_t length = step.inputs[position].size() / outer;
    if (length == 0) continue;
    Places sources;
    std::vector<Guard> tests;
    for (const Place& place : places) {
      const std::vector<Index> parts =
          emitter.indices.coordinates(place.index, {outer, step.output.size() / outer});
      const Place inside = emitter.indices.within(parts[1] + -first, length);
      sources.push_back({parts[0] * length + inside.index, both(place.guard, inside.guard)});
      tests.push_back(inside.guard);
    }
    results = masked(emitter, tests, emitter.input(step, position, sources), results);
    first += length;
  }
  return results;
}

enum PadMode { kConstant, kReflect, kEdge, kWrap };

int pad_mode(const StepOutline& step) {
  return step.node->attributes.choice("mode", {"constant", "reflect", "edge", "wrap"});
}

Integers pads_of(const StepOutline& step) {
  const Integers axes = has_input(step, 3) ? step.inputs[3].constant.to_integers() : Integers();
  return resolve_pads(step.output.rank(), step.inputs[1].constant.to_integers(),
                      has_input(step, 3) ? &axes : nullptr);
}

// The other modes repeat what is left after cropping, and reach back over it at most once here.
bool accepts_pad(const StepOutline& step) {
  const Integers pads = pads_of(step);
  const Shape& shape = step.inputs[0].shape;
  for (size_t index = 0; index < pads.size(); ++index) {
    const int64_t size = shape[index % shape.size()];
    const bool is_near = pad_mode(step) == kConstant
                             ? std::abs(pads[index]) <= INT32_MAX / 2
                             : pads[index] >= 0 && (pads[index] < size || pad_mode(step) == kEdge);
    if (!is_near) return false;
  }
  return is_uniform(step);
}

// The position that stands for one which may be outside [0, size).
Expression folded(int mode, const Expression& at, const Expression& size) {
  if (mode == kReflect) return select(at < 0, -at, select(at < size, at, 2 * size - 2 - at));
  if (mode == kEdge) return select(at < 0, 0, select(at < size, at, size - 1));
  return select(at < 0, at + size, select(at < size, at, at - size));
}

Results emit_pad(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Shape& shape = step.inputs[0].shape;
  const Integers strides = strides_of(shape);
  const Integers pads = pads_of(step);
  Places sources;
  std::vector<Guard> tests;
  for (const Place& place : places) {
    const std::vector<Index> position = emitter.indices.coordinates(place.index, step.output.shape);
    Place source;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Index shifted = position[axis] + -pads[axis];
      Place inside = emitter.indices.within(shifted, shape[axis]);
      if (!inside.guard.empty() && pad_mode(step) != kConstant) {
        const Expression at = emitter.indices.spell(shifted).as(Type::kInt);
        const Expression inner =
            folded(pad_mode(step), at, emitter.source.number(shape[axis]).as(Type::kInt));
        inside = {emitter.indices.unknown(emitter.source.let(inner.as(Type::kUnsigned)), shape[axis])};
      }
      source = {source.index + inside.index * strides[axis], both(source.guard, inside.guard)};
    }
    tests.push_back(source.guard);
    sources.push_back({source.index, both(place.guard, source.guard)});
  }
  const Results filler = has_input(step, 2) ? emitter.input(step, 2, Places(places.size()))
                                            : Results(places.size(), literal(0, step.output.dtype));
  return masked(emitter, tests, emitter.input(step, 0, sources), filler);
}

bool has_indices(const StepOutline& step) {
  return step.inputs[1].dtype == DType::kInt64 || step.inputs[1].dtype == DType::kInt32;
}

// Moves each of `targets` along an axis of input 0, by the index at its place in input 1.
void follow_indices(Emitter& emitter, const StepOutline& step, const Places& lookups, int axis,
                    Places& targets) {
  const Shape& shape = step.inputs[0].shape;
  const Results given = emitter.input(step, 1, lookups);
  const Expression extent = emitter.source.number(shape[axis]).as(Type::kLong);
  for (size_t lane = 0; lane < targets.size(); ++lane) {
    const Expression position =
        emitter.source.let(select(given[lane] < 0, given[lane] + extent, given[lane]));
    const Guard is_valid = emitter.source.let(position >= 0 && position < extent);
    if (lane == 0 || !given[lane].is(given[0]))
      emitter.report(step, both(lookups[lane].guard, !is_valid), DataError::kIndexOutOfRange, given[lane],
                     shape[axis]);
    const Index moved =
        emitter.indices.unknown(emitter.source.let(position.as(Type::kUnsigned)), shape[axis]) *
        strides_of(shape)[axis];
    targets[lane] = {targets[lane].index + moved, both(targets[lane].guard, is_valid)};
  }
}

// The output is [outer, tuples, row]. Each tuple has `depth` indices, for the axes from `axis` on.
Results gather_rows(Emitter& emitter, const StepOutline& step, const Places& places, int axis, int depth,
                    bool shares_tuples) {
  const Operand& data = step.inputs[0];
  const int64_t outer = element_count(data.shape, 0, axis);
  const int64_t row = element_count(data.shape, axis + depth, data.rank());
  const int64_t tuples = step.output.size() / outer / row;
  Places lookups;
  Places sources;
  for (const Place& place : places) {
    const std::vector<Index> parts = emitter.indices.coordinates(place.index, {outer, tuples, row});
    lookups.push_back({(parts[0] * (shares_tuples ? 0 : tuples) + parts[1]) * depth, place.guard});
    sources.push_back({parts[0] * (data.size() / outer) + parts[2], place.guard});
  }
  for (int level = 0; level < depth; ++level) {
    follow_indices(emitter, step, lookups, axis + level, sources);
    for (Place& lookup : lookups) ++lookup.index.constant;
  }
  return emitter.input(step, 0, sources);
}

int axis_of(const StepOutline& step) {
  return normalize_axis(step.node->attributes.integer("axis", 0), step.inputs[0].rank());
}

Results emit_gather(Emitter& emitter, const StepOutline& step, const Places& places) {
  return gather_rows(emitter, step, places, axis_of(step), 1, true);
}

int batch_rank_of(const StepOutline& step) {
  return static_cast<int>(step.node->attributes.integer("batch_dims", 0));
}

bool accepts_gather_nd(const StepOutline& step) {
  const int rank = batch_rank_of(step);
  return has_indices(step) &&
         element_count(step.inputs[0].shape, 0, rank) == element_count(step.inputs[1].shape, 0, rank);
}

Results emit_gather_nd(Emitter& emitter, const StepOutline& step, const Places& places) {
  return gather_rows(emitter, step, places, batch_rank_of(step),
                     static_cast<int>(step.inputs[1].shape.back()), false);
}

bool accepts_gather_elements(const StepOutline& step) {
  for (int axis = 0; axis < step.output.rank(); ++axis) {
    if (axis != axis_of(step) && step.output.shape[axis] > step.inputs[0].shape[axis]) return false;
  }
  return has_indices(step);
}

Results emit_gather_elements(Emitter& emitter, const StepOutline& step, const Places& places) {
  Integers strides = strides_of(step.inputs[0].shape);
  strides[axis_of(step)] = 0;
  Places sources = places;
  for (Place& source : sources)
    source.index = emitter.indices.offset(source.index, step.output.shape, strides);
  follow_indices(emitter, step, places, axis_of(step), sources);
  return emitter.input(step, 0, sources);
}

// A number in the code must be exact as a double.
bool is_modest(const Tensor& number) {
  constexpr double kLimit = 0x1p31;
  return is_floating(number.dtype()) || std::abs(number.to_doubles()[0]) < kLimit;
}

Tensor filler_of(const StepOutline& step) {
  const Attributes& attributes = step.node->attributes;
  return attributes.has("value") ? attributes.tensor("value") : Tensor::zeros(step.output.dtype, {});
}

bool accepts_constant(const StepOutline& step) { return is_modest(filler_of(step)); }

Results emit_constant(Emitter& /*emitter*/, const StepOutline& step, const Places& places) {
  return Results(places.size(), literal(filler_of(step).to_doubles()[0], step.output.dtype));
}

bool accepts_range(const StepOutline& step) {
  const auto suits = [&](const Operand& input) {
    return input.dtype == step.output.dtype && is_modest(input.constant);
  };
  return std::ranges::all_of(step.inputs, suits);
}

Results emit_range(Emitter& emitter, const StepOutline& step, const Places& places) {
  const DType dtype = step.output.dtype;
  const auto number = [&](size_t position) {
    return literal(step.inputs[position].constant.to_doubles()[0], dtype);
  };
  Results positions;
  for (const Place& place : places) positions.push_back(emitter.indices.spell(place.index));
  return apply(emitter, {positions},
               [&](Operands x) { return number(0) + x[0].as(register_type(dtype)) * number(2); });
}

constexpr Recipe kMovementRecipes[] = {
    {"Concat", Role::kMove, emit_concat, is_uniform},
    {"ConstantOfShape", Role::kMove, emit_constant, accepts_constant},
    {"Expand", Role::kMove, emit_expand},
    {"Gather", Role::kMove, emit_gather, has_indices},
    {"GatherElements", Role::kMove, emit_gather_elements, accepts_gather_elements},
    {"GatherND", Role::kMove, emit_gather_nd, accepts_gather_nd},
    {"Pad", Role::kMove, emit_pad, accepts_pad},
    {"Range", Role::kMove, emit_range, accepts_range},
    {"Slice", Role::kMove, emit_slice},
    {"Tile", Role::kMove, emit_tile},
    {"Transpose", Role::kMove, emit_transpose},
};

}  // namespace

std::span<const Recipe> movement_recipes() { return kMovementRecipes; }

}  // namespace doppio::generator
