#include "backends/generator/recipes.h"

#include <cmath>

namespace doppio::generator {

const Recipe* find_recipe(const StepOutline& step) {
  static const auto recipes = [] {
    std::map<std::string_view, const Recipe*> table;
    for (const auto family :
         {arithmetic_recipes(), movement_recipes(), reduction_recipes(), window_recipes()}) {
      for (const Recipe& recipe : family) table[recipe.op] = &recipe;
    }
    return table;
  }();
  const auto match = recipes.find(step.node->op());
  return match != recipes.end() ? match->second : nullptr;
}

// Integers are often sizes, which must not make a kernel for each.
bool is_spelled_out(const Operand& operand) {
  return operand.constant && operand.size() == 1 && is_floating(operand.dtype);
}

bool is_uniform(const StepOutline& step) {
  for (size_t position = 0; position < step.inputs.size(); ++position) {
    const bool is_read = has_input(step, position) && !contains(step.node->schema->shape_inputs, position);
    if (is_read && step.inputs[position].dtype != step.output.dtype) return false;
  }
  return true;
}

bool is_uniform_float(const StepOutline& step) { return is_floating(step.output.dtype) && is_uniform(step); }

Results apply(Emitter& emitter, const std::vector<Results>& operands,
              FunctionRef<Expression(Operands)> formula) {
  Results results;
  for (size_t lane = 0; lane < operands.front().size(); ++lane) {
    std::vector<Expression> own;
    own.reserve(operands.size());
    for (const Results& operand : operands) own.push_back(operand[lane]);
    results.push_back(emitter.source.let(formula(own)));
  }
  return results;
}

Results masked(Emitter& emitter, const std::vector<Guard>& tests, Results chosen, const Results& otherwise) {
  for (size_t lane = 0; lane < tests.size(); ++lane) {
    if (!tests[lane].empty())
      chosen[lane] = emitter.source.let(select(tests[lane], chosen[lane], otherwise[lane]));
  }
  return chosen;
}

Results multiply(Emitter& emitter, const Results& left, const Results& right) {
  return apply(emitter, {left, right}, [](Operands x) { return x[0] * x[1]; });
}

Fold sum_of(DType dtype) { return {literal(0, dtype), operator+ }; }

Fold extremum_of(DType dtype, bool is_largest) {
  const int64_t most = dtype == DType::kInt64 ? INT64_MAX : INT32_MAX;
  return {is_floating(dtype) ? Expression(is_largest ? -HUGE_VALF : HUGE_VALF)
                             : integer(is_largest ? ~most : most, register_type(dtype)),
          is_largest ? larger : smaller};
}

bool can_generate(const Binding& binding, unsigned& captured) {
  constexpr int64_t kMostElements = std::numeric_limits<int32_t>::max();
  const StepOutline step = {.node = &binding.node(),
                            .inputs = {binding.inputs().begin(), binding.inputs().end()},
                            .output = binding.output()};
  const Recipe* recipe = find_recipe(step);
  const auto fits = [](const Operand& operand) {
    return is_storable(operand.dtype) && operand.size() <= kMostElements;
  };
  if (recipe == nullptr || binding.outputs().size() != 1 || !fits(step.output) ||
      step.inputs.size() > kMostTensors / 2)
    return false;

  // Resample's shape input is a table of any size.
  unsigned known = binding.node().is("doppio.Resample") ? 0 : binding.node().schema->shape_inputs;
  for (size_t position = 0; position < step.inputs.size(); ++position) {
    if (!has_input(step, position) || contains(known, position)) continue;
    const Operand& input = step.inputs[position];
    if (!fits(input) || (input.size() == 0 && !binding.node().is("Concat"))) return false;
    if (is_spelled_out(input)) known |= inputs_at(position);
  }
  if (recipe->accepts != nullptr && !recipe->accepts(step)) return false;
  captured |= known;
  return true;
}

}  // namespace doppio::generator
