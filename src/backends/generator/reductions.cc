// Reductions, norms and softmax. Their sums are in float, whatever is stored.
#include "backends/generator/recipes.h"

namespace doppio::generator {
namespace {

constexpr float kDefaultEpsilon = 1e-5F;

// An input's axes, as those that are kept and those that are reduced. Each shape has ones for the others.
struct Parting {
  Parting(const Shape& shape, const Integers& axes)
      : kept(shape), reduced(shape.size(), 1), strides(strides_of(shape)) {
    for (const int64_t axis : axes) {
      const int position = normalize_axis(axis, static_cast<int>(shape.size()));
      kept[position] = 1;
      reduced[position] = shape[position];
    }
  }

  Extent extent() const {
    Extent result = {element_count(reduced), 1, true};
    bool has_begun = false;
    for (size_t axis = 0; axis < kept.size(); ++axis) {
      if (reduced[axis] > 1) result.stride = strides[axis];
      has_begun |= reduced[axis] > 1;
      result.is_row &= !has_begun || kept[axis] == 1;
    }
    return result;
  }

  Places locate(Emitter& emitter, Places rows, const std::vector<Index>& columns) const {
    for (size_t lane = 0; lane < rows.size(); ++lane) {
      rows[lane].index = emitter.indices.offset(rows[lane].index, kept, strides) +
                         emitter.indices.offset(columns[lane], reduced, strides);
    }
    return rows;
  }

  // The row that each of the input's elements is in.
  Places rows_of(Emitter& emitter, Places places) const {
    Shape shape = kept;
    for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] *= reduced[axis];
    for (Place& place : places)
      place.index = emitter.indices.offset(place.index, shape, broadcast_strides(kept, shape));
    return places;
  }

  Shape kept;
  Shape reduced;
  Integers strides;
};

Integers axes_from(int64_t first, int rank) {
  Integers axes;
  for (int64_t axis = rank == 0 ? 0 : normalize_axis(first, rank); axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Parting parting_of(const StepOutline& step) {
  const Node& node = *step.node;
  const Operand& input = step.inputs[0];
  if (node.op().ends_with("Normalization"))
    return {input.shape, axes_from(node.attributes.integer("axis", -1), input.rank())};
  if (!node.op().starts_with("Reduce"))
    return {input.shape, {node.attributes.integer("axis", node.op().starts_with("Arg") ? 0 : -1)}};

  const Integers axes = has_input(step, 1) ? step.inputs[1].constant.to_integers() : Integers();
  return {input.shape,
          axes.empty() && !node.attributes.flag("noop_with_empty_axes") ? axes_from(0, input.rank()) : axes};
}

Extent extent_of(const StepOutline& step) { return parting_of(step).extent(); }

Expression element(Operands x) { return x[0]; }

// Combines a term over each row. Its operands are the input's element, that one's column, and `earlier`.
Results reduce(Emitter& emitter, const StepOutline& step, int serial, const Fold& fold, const Places& rows,
               const std::function<Expression(Operands)>& term = element,
               const std::vector<Results>& earlier = {}) {
  const Parting parting = parting_of(step);
  const auto terms = [&](const Places& places, const std::vector<Index>& columns) {
    std::vector<Results> operands = {emitter.input(step, 0, parting.locate(emitter, places, columns)), {}};
    for (const Index& column : columns) operands[1].push_back(emitter.indices.spell(column));
    for (Results values : earlier) {
      values.resize(places.size(), values.front());
      operands.push_back(std::move(values));
    }
    return apply(emitter, operands, [&](Operands x) { return term(x).as(fold.identity->type); });
  };
  return emitter.reduce(step, serial, fold, parting.extent().length, rows, terms);
}

Results averaged(Emitter& emitter, const StepOutline& step, const Results& sums) {
  return apply(emitter, {sums},
               [&](Operands x) { return x[0] / emitter.source.number(extent_of(step).length); });
}

bool accepts_reduction(const StepOutline& step) {
  const bool is_extremum = step.node->is("ReduceMax") || step.node->is("ReduceMin");
  return step.output.dtype != DType::kBool || is_extremum;
}

Results emit_reduction(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Node& node = *step.node;
  const DType dtype = step.output.dtype;
  Fold fold = sum_of(is_floating(dtype) ? dtype : DType::kInt64);
  if (node.is("ReduceProd")) fold = {Expression(1).as(fold.identity->type), operator* };
  if (node.is("ReduceMax") || node.is("ReduceMin")) fold = extremum_of(dtype, node.is("ReduceMax"));

  Results totals = reduce(emitter, step, 0, fold, places);
  if (node.is("ReduceMean")) totals = averaged(emitter, step, totals);
  return is_integer(dtype) ? apply(emitter, {totals}, [&](Operands x) { return wrap(x[0], dtype); }) : totals;
}

Results emit_arg_extremum(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Results best =
      reduce(emitter, step, 0, extremum_of(step.inputs[0].dtype, step.node->is("ArgMax")), places);
  const Fold fold = extremum_of(DType::kInt32, step.node->attributes.flag("select_last_index"));
  const auto column = [&](Operands x) {
    return select(x[0] == x[2] || is_nan(x[0]), x[1].as(Type::kInt), fold.identity);
  };
  return apply(emitter, {reduce(emitter, step, 1, fold, places, column, {best})},
               [](Operands x) { return x[0].as(Type::kLong); });
}

// The variance is taken about the mean: E[x^2] - E[x]^2 cancels badly when the mean is large.
std::vector<Results> norm_statistics(Emitter& emitter, const StepOutline& step, const Places& rows) {
  const Fold sum = sum_of(DType::kFloat32);
  Results mean(rows.size(), 0.0F);
  if (step.node->is("LayerNormalization"))
    mean = averaged(emitter, step, reduce(emitter, step, 0, sum, rows));
  const auto square = [](Operands x) { return (x[0] - x[2]) * (x[0] - x[2]); };
  const Results variance = averaged(emitter, step, reduce(emitter, step, 1, sum, rows, square, {mean}));
  const float epsilon = step.node->attributes.real("epsilon", kDefaultEpsilon);
  return {mean, apply(emitter, {variance}, [&](Operands x) { return call("rsqrt", {x[0] + epsilon}); })};
}

Results emit_norm(Emitter& emitter, const StepOutline& step, const Places& places) {
  std::vector<Results> operands = norm_statistics(emitter, step, parting_of(step).rows_of(emitter, places));
  operands.push_back(emitter.input(step, 0, places));
  operands.push_back(emitter.broadcast_input(step, 1, places));
  if (has_input(step, 2)) operands.push_back(emitter.broadcast_input(step, 2, places));
  return apply(emitter, operands, [&](Operands x) {
    const Expression scaled = (x[2] - x[0]) * x[1] * x[3];
    return has_input(step, 2) ? scaled + x[4] : scaled;
  });
}

// A logarithm near zero is made of the small terms, which the peak's own 1 would swallow.
std::vector<Results> softmax_statistics(Emitter& emitter, const StepOutline& step, const Places& rows) {
  const Results peak = reduce(emitter, step, 0, extremum_of(DType::kFloat32, true), rows);
  const auto sum = [&](int serial, const auto& term) {
    return reduce(emitter, step, serial, sum_of(DType::kFloat32), rows, term, {peak});
  };
  const auto weight = [](Operands x) { return call("exp", {x[0] - x[2]}); };
  if (step.node->is("Softmax"))
    return {peak, apply(emitter, {sum(1, weight)}, [](Operands x) { return 1 / x[0]; })};

  const auto is_peak = [](Operands x) { return x[0] - x[2] == 0; };
  const Results others = sum(1, [&](Operands x) { return select(is_peak(x), 0, weight(x)); });
  return {peak, apply(emitter, {others, sum(2, is_peak)},
                      [](Operands x) { return call("log1p", {x[1] - 1 + x[0]}); })};
}

Results emit_softmax(Emitter& emitter, const StepOutline& step, const Places& places) {
  std::vector<Results> operands =
      softmax_statistics(emitter, step, parting_of(step).rows_of(emitter, places));
  operands.push_back(emitter.input(step, 0, places));
  return apply(emitter, operands, [&](Operands x) {
    return step.node->is("Softmax") ? call("exp", {x[2] - x[0]}) * x[1] : x[2] - x[0] - x[1];
  });
}

template <auto kStatistics>
void prepare(Emitter& emitter, const StepOutline& step, const Places& rows) {
  kStatistics(emitter, step, rows);
}

// Along any other axis, each element would work out its row's statistics for itself.
bool accepts_rows(const StepOutline& step) {
  constexpr int64_t kLongestApart = 256;
  const Extent extent = extent_of(step);
  const auto is_integral = [](const Operand& input) {
    return input.dtype != DType::kUndefined && !is_floating(input.dtype);
  };
  return std::ranges::none_of(step.inputs, is_integral) && (extent.is_row || extent.length <= kLongestApart);
}

constexpr Recipe kReductionsRecipes[] = {
    {"ArgMax", Role::kReduce, emit_arg_extremum, nullptr, extent_of},
    {"ArgMin", Role::kReduce, emit_arg_extremum, nullptr, extent_of},
    {"LayerNormalization", Role::kRows, emit_norm, accepts_rows, extent_of, prepare<norm_statistics>},
    {"LogSoftmax", Role::kRows, emit_softmax, accepts_rows, extent_of, prepare<softmax_statistics>},
    {"RMSNormalization", Role::kRows, emit_norm, accepts_rows, extent_of, prepare<norm_statistics>},
    {"ReduceMax", Role::kReduce, emit_reduction, accepts_reduction, extent_of},
    {"ReduceMean", Role::kReduce, emit_reduction, accepts_reduction, extent_of},
    {"ReduceMin", Role::kReduce, emit_reduction, accepts_reduction, extent_of},
    {"ReduceProd", Role::kReduce, emit_reduction, accepts_reduction, extent_of},
    {"ReduceSum", Role::kReduce, emit_reduction, accepts_reduction, extent_of},
    {"Softmax", Role::kRows, emit_softmax, accepts_rows, extent_of, prepare<softmax_statistics>},
};

}  // namespace

std::span<const Recipe> reduction_recipes() { return kReductionsRecipes; }

}  // namespace doppio::generator
