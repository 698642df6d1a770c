// Element-wise operators. Floats of every width are computed in float, and rounded when they are stored or
// cast.
#include <array>

#include "backends/generator/recipes.h"

namespace doppio::generator {
namespace {

struct Parameter {
  const char* name = nullptr;
  float fallback = 0;
};

// In a pattern, the inputs are followed by the parameters. A null pattern means that the type is not taken.
struct Formula {
  std::string_view op;
  const char* floats;
  const char* integers = nullptr;
  const char* bools = nullptr;
  std::array<Parameter, 2> parameters = {};
};

constexpr const char* kLarger = "{0} > {1} || {0} != {0} ? {0} : {1}";
constexpr const char* kSmaller = "{0} < {1} || {0} != {0} ? {0} : {1}";

// Integers wrap, so their arithmetic is unsigned.
constexpr Formula kFormulas[] = {
    {"Abs", "fabs({0})", "{0} < 0 ? -(u64){0} : {0}"},
    {"Acos", "acos({0})"},
    {"Acosh", "acosh({0})"},
    {"Add", "{0} + {1}", "(u64){0} + {1}"},
    {"And", nullptr, nullptr, "{0} && {1}"},
    {"Asin", "asin({0})"},
    {"Asinh", "asinh({0})"},
    {"Atan", "atan({0})"},
    {"Atanh", "atanh({0})"},
    {"BitwiseAnd", nullptr, "{0} & {1}"},
    {"BitwiseNot", nullptr, "~{0}"},
    {"BitwiseOr", nullptr, "{0} | {1}"},
    {"BitwiseXor", nullptr, "{0} ^ {1}"},
    {"Ceil", "ceil({0})"},
    {"Celu", "{0} > 0 ? {0} : {1} * expm1({0} / {1})", nullptr, nullptr, {{{"alpha", 1}}}},
    {"Cos", "cos({0})"},
    {"Cosh", "cosh({0})"},
    {"Div", "{0} / {1}", "{1} == 0 ? 0 : {1} == -1 ? -(u64){0} : {0} / {1}"},
    {"Elu", "{0} < 0 ? {1} * expm1({0}) : {0}", nullptr, nullptr, {{{"alpha", 1}}}},
    {"Equal", "{0} == {1}", "{0} == {1}", "{0} == {1}"},
    {"Erf", "erf({0})"},
    {"Exp", "exp({0})"},
    {"Expm1", "expm1({0})"},
    {"Floor", "floor({0})"},
    {"Gelu", "0.5f * {0} * (1 + erf({0} * 0.70710678f))"},
    {"Greater", "{0} > {1}", "{0} > {1}"},
    {"GreaterOrEqual", "{0} >= {1}", "{0} >= {1}"},
    {"HardSigmoid", "unit_clip({1} * {0} + {2})", nullptr, nullptr, {{{"alpha", 0.2F}, {"beta", 0.5F}}}},
    {"HardSwish", "{0} * unit_clip({0} * (1.0f / 6) + 0.5f)"},
    {"IsNaN", "{0} != {0}"},
    {"LeakyRelu", "{0} < 0 ? {1} * {0} : {0}", nullptr, nullptr, {{{"alpha", 0.01F}}}},
    {"Less", "{0} < {1}", "{0} < {1}"},
    {"LessOrEqual", "{0} <= {1}", "{0} <= {1}"},
    {"Log", "log({0})"},
    {"Log1p", "log1p({0})"},
    {"Max", kLarger, kLarger},
    {"Min", kSmaller, kSmaller},
    {"Mish", "{0} * tanh(softplus({0}))"},
    {"Mul", "{0} * {1}", "(u64){0} * {1}"},
    {"Neg", "-{0}", "-(u64){0}"},
    {"Not", nullptr, nullptr, "!{0}"},
    {"Or", nullptr, nullptr, "{0} || {1}"},
    {"PRelu", "{0} < 0 ? {0} * {1} : {0}", "{0} < 0 ? (u64){0} * {1} : {0}"},
    {"Pow", "{1} == 2 ? {0} * {0} : pow({0}, (float){1})"},
    {"Reciprocal", "1 / {0}"},
    {"Relu", "{0} < 0 ? 0 : {0}", "{0} < 0 ? 0 : {0}"},
    {"Round", "rint({0})"},
    {"Selu",
     "{2} * ({0} < 0 ? {1} * expm1({0}) : {0})",
     nullptr,
     nullptr,
     {{{"alpha", 1.6732632F}, {"gamma", 1.050701F}}}},
    {"Sigmoid", "sigmoid({0})"},
    {"Sign", "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", "{0} > 0 ? 1 : {0} < 0 ? -1 : 0"},
    {"Sin", "sin({0})"},
    {"Sinh", "sinh({0})"},
    {"Softplus", "softplus({0})"},
    {"Softsign", "{0} / (1 + fabs({0}))"},
    {"Sqrt", "sqrt({0})"},
    {"Sub", "{0} - {1}", "(u64){0} - {1}"},
    {"Swish", "{0} * sigmoid({1} * {0})", nullptr, nullptr, {{{"alpha", 1}}}},
    {"Tan", "tan({0})"},
    {"Tanh", "tanh({0})"},
    {"ThresholdedRelu", "{0} > {1} ? {0} : 0", nullptr, nullptr, {{{"alpha", 1}}}},
    {"Xor", nullptr, nullptr, "{0} != {1}"},
};

// Those whose attributes choose the pattern.
constexpr Formula kGeluTanh = {"Gelu", "{0} * sigmoid(1.59576912f * ({0} + 0.044715f * {0} * {0} * {0}))"};
constexpr Formula kTruncatedMod = {"Mod", "fmod({0}, {1})", "{1} == 0 || {1} == -1 ? 0 : {0} % {1}"};
constexpr Formula kFlooredMod = {
    "Mod", nullptr,
    "{1} == 0 || {1} == -1 ? 0 : {0} % {1} + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)"};

constexpr Formula kShiftLeft = {"BitShift", nullptr, "(u64){1} > 63 ? 0 : (u64){0} << {1}"};
constexpr Formula kShiftRight = {"BitShift", nullptr, "(i64){0} >> ((u64){1} > 63 ? 63 : {1})"};

const Formula& formula_of(const Node& node) {
  if (node.is("BitShift"))
    return node.attributes.choice("direction", {"LEFT", "RIGHT"}) == 0 ? kShiftLeft : kShiftRight;
  if (node.is("Gelu") && node.attributes.choice("approximate", {"none", "tanh"}) == 1) return kGeluTanh;
  if (node.is("Mod")) return node.attributes.flag("fmod") ? kTruncatedMod : kFlooredMod;
  return *std::ranges::find(kFormulas, node.op(), &Formula::op);
}

const char* pattern_of(const StepOutline& step) {
  const Formula& formula = formula_of(*step.node);
  const DType dtype = step.inputs[0].dtype;
  return is_floating(dtype) ? formula.floats : dtype == DType::kBool ? formula.bools : formula.integers;
}

bool accepts_formula(const StepOutline& step) {
  const bool is_extremum = step.node->is("Max") || step.node->is("Min");
  // An exponent has a type of its own.
  const auto is_alike = [&](const Operand& input) { return input.dtype == step.inputs[0].dtype; };
  return pattern_of(step) != nullptr && (!is_extremum || step.inputs.size() == 2) &&
         (step.node->is("Pow") || std::ranges::all_of(step.inputs, is_alike));
}

std::vector<Results> all_inputs(Emitter& emitter, const StepOutline& step, const Places& places) {
  std::vector<Results> operands;
  for (size_t position = 0; position < step.inputs.size(); ++position)
    operands.push_back(emitter.broadcast_input(step, position, places));
  return operands;
}

Results emit_formula(Emitter& emitter, const StepOutline& step, const Places& places) {
  std::vector<Results> operands = all_inputs(emitter, step, places);
  for (const Parameter& parameter : formula_of(*step.node).parameters) {
    if (parameter.name == nullptr) continue;
    operands.emplace_back(
        places.size(),
        literal(step.node->attributes.real(parameter.name, parameter.fallback), DType::kFloat32));
  }

  const DType dtype = step.output.dtype;
  if (!is_integer(dtype)) return apply(emitter, register_type(dtype), pattern_of(step), operands);
  for (size_t lane = 0; (step.node->is("Div") || step.node->is("Mod")) && lane < places.size(); ++lane) {
    emitter.complain(step, both(places[lane].guard, operands[1][lane] + " == 0"), kDivisionByZero);
  }
  return apply(emitter, register_type(dtype), text("({})({})", storage_type(dtype), pattern_of(step)),
               operands);
}

Results emit_cast(Emitter& emitter, const StepOutline& step, const Places& places) {
  const DType to = step.output.dtype;
  std::string pattern = text("({}){{0}}", storage_type(to));
  if (to == DType::kBool) pattern = "{0} != 0";
  if (to == DType::kFloat16) pattern = "from_f16(to_f16({0}))";
  if (to == DType::kBfloat16) pattern = "from_bf16(to_bf16({0}))";
  if (is_integer(to) && is_floating(step.inputs[0].dtype))
    pattern = text("({})({{0}} != {{0}} ? 0 : (i64){{0}})", storage_type(to));
  return apply(emitter, register_type(to), pattern, {emitter.input(step, 0, places)});
}

bool accepts_where(const StepOutline& step) {
  return step.inputs[0].dtype == DType::kBool && step.inputs[1].dtype == step.inputs[2].dtype;
}

Results emit_where(Emitter& emitter, const StepOutline& step, const Places& places) {
  return apply(emitter, register_type(step.output.dtype), "{0} ? {1} : {2}",
               all_inputs(emitter, step, places));
}

Results emit_clip(Emitter& emitter, const StepOutline& step, const Places& places) {
  Results values = emitter.input(step, 0, places);
  for (size_t bound = 1; bound <= 2; ++bound) {
    if (!has_input(step, bound)) continue;
    const Results limit = emitter.input(step, bound, Places(places.size()));
    values =
        apply(emitter, register_type(step.output.dtype), bound == 1 ? kLarger : kSmaller, {values, limit});
  }
  return values;
}

Results emit_is_infinite(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Attributes& attributes = step.node->attributes;
  const std::string pattern =
      text("isinf({{0}}) && ({{0}} < 0 ? {:d} : {:d})", attributes.flag("detect_negative", true),
           attributes.flag("detect_positive", true));
  return apply(emitter, "int", pattern, {emitter.input(step, 0, places)});
}

bool has_float_input(const StepOutline& step) { return is_floating(step.inputs[0].dtype); }

constexpr Recipe kOthers[] = {
    {"BitShift", Role::kMap, emit_formula, accepts_formula},
    {"Cast", Role::kMap, emit_cast},
    {"Clip", Role::kMap, emit_clip, is_uniform},
    {"IsInf", Role::kMap, emit_is_infinite, has_float_input},
    {"Mod", Role::kMap, emit_formula, accepts_formula},
    {"Where", Role::kMap, emit_where, accepts_where},
};

}  // namespace

std::span<const Recipe> arithmetic_recipes() {
  static const std::vector<Recipe> recipes = [] {
    std::vector<Recipe> all(std::begin(kOthers), std::end(kOthers));
    for (const Formula& formula : kFormulas)
      all.push_back({formula.op, Role::kMap, emit_formula, accepts_formula});
    return all;
  }();
  return recipes;
}

}  // namespace doppio::generator
