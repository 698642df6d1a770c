// Element-wise operators. Floats of every width are computed in float, and rounded when they are stored or
// cast.
#include <array>
#include <cmath>

#include "backends/generator/recipes.h"

namespace doppio::generator {
namespace {

struct Parameter {
  const char* name = nullptr;
  float fallback = 0;
};

using Function = Expression (*)(Operands);

// A function's operands are the inputs and then the parameters. A null one means that the type is not taken.
struct Formula {
  std::string_view op;
  Function floats;
  Function integers = nullptr;
  Function bools = nullptr;
  std::array<Parameter, 2> parameters = {};
};

// Integers wrap, so their arithmetic is unsigned.
Expression wide(const Expression& x) {
  return x.as(x->type == Type::kLong ? Type::kUnsignedLong : Type::kUnsigned);
}

Expression unit_clip(const Expression& x) { return select(x < 0, 0, select(x > 1, 1, x)); }
Expression sigmoid(const Expression& x) { return 1 / (1 + call("exp", {-x})); }
Expression rectified(Operands x) { return select(x[0] < 0, 0, x[0]); }
Expression softplus(Operands x) { return rectified(x) + call("log1p", {call("exp", {-call("fabs", x)})}); }
Expression sign_of(Operands x) { return select(x[0] > 0, 1, select(x[0] < 0, -1, x[0])); }
Expression is_equal(Operands x) { return x[0] == x[1]; }
Expression larger_of(Operands x) { return larger(x[0], x[1]); }
Expression smaller_of(Operands x) { return smaller(x[0], x[1]); }
Expression truncated_mod(Operands x) { return select(x[1] == 0 || x[1] == -1, 0, x[0] % x[1]); }

Expression floored_mod(Operands x) {
  return truncated_mod(x) + select(truncated_mod(x) != 0 && (x[0] < 0) != (x[1] < 0), x[1], 0);
}

Expression shift_left(Operands x) { return select(wide(x[1]) > 63, 0, x[0].as(Type::kUnsignedLong) << x[1]); }
Expression shift_right(Operands x) { return x[0].as(Type::kLong) >> select(wide(x[1]) > 63, 63, x[1]); }
Expression gelu_tanh(Operands x) {
  return x[0] * sigmoid(1.59576912F * (x[0] + 0.044715F * x[0] * x[0] * x[0]));
}

constexpr Formula kFormulas[] = {
    {"Abs", [](Operands x) { return call("fabs", x); },
     [](Operands x) { return select(x[0] < 0, -wide(x[0]), x[0]); }},
    {"Acos", [](Operands x) { return call("acos", x); }},
    {"Acosh", [](Operands x) { return call("acosh", x); }},
    {"Add", [](Operands x) { return x[0] + x[1]; }, [](Operands x) { return wide(x[0]) + x[1]; }},
    {"And", nullptr, nullptr, [](Operands x) { return x[0] && x[1]; }},
    {"Asin", [](Operands x) { return call("asin", x); }},
    {"Asinh", [](Operands x) { return call("asinh", x); }},
    {"Atan", [](Operands x) { return call("atan", x); }},
    {"Atanh", [](Operands x) { return call("atanh", x); }},
    {"BitwiseAnd", nullptr, [](Operands x) { return x[0] & x[1]; }},
    {"BitwiseNot", nullptr, [](Operands x) { return ~x[0]; }},
    {"BitwiseOr", nullptr, [](Operands x) { return x[0] | x[1]; }},
    {"BitwiseXor", nullptr, [](Operands x) { return x[0] ^ x[1]; }},
    {"Ceil", [](Operands x) { return call("ceil", x); }},
    {"Celu",
     [](Operands x) { return select(x[0] > 0, x[0], x[1] * call("expm1", {x[0] / x[1]})); },
     nullptr,
     nullptr,
     {{{"alpha", 1}}}},
    {"Cos", [](Operands x) { return call("cos", x); }},
    {"Cosh", [](Operands x) { return call("cosh", x); }},
    {"Div", [](Operands x) { return call("divide", x); },
     [](Operands x) { return select(x[1] == 0, 0, select(x[1] == -1, -wide(x[0]), x[0] / x[1])); }},
    {"Elu",
     [](Operands x) { return select(x[0] < 0, x[1] * call("expm1", {x[0]}), x[0]); },
     nullptr,
     nullptr,
     {{{"alpha", 1}}}},
    {"Equal", is_equal, is_equal, is_equal},
    {"Erf", [](Operands x) { return call("erf", x); }},
    {"Exp", [](Operands x) { return call("exp", x); }},
    {"Expm1", [](Operands x) { return call("expm1", x); }},
    {"Floor", [](Operands x) { return call("floor", x); }},
    {"Gelu", [](Operands x) { return 0.5F * x[0] * (1 + call("erf", {x[0] * 0.70710678F})); }},
    {"Greater", [](Operands x) { return x[0] > x[1]; }, [](Operands x) { return x[0] > x[1]; }},
    {"GreaterOrEqual", [](Operands x) { return x[0] >= x[1]; }, [](Operands x) { return x[0] >= x[1]; }},
    {"HardSigmoid",
     [](Operands x) { return unit_clip(x[1] * x[0] + x[2]); },
     nullptr,
     nullptr,
     {{{"alpha", 0.2F}, {"beta", 0.5F}}}},
    {"HardSwish", [](Operands x) { return x[0] * unit_clip(x[0] * (1.0F / 6) + 0.5F); }},
    {"IsNaN", [](Operands x) { return is_nan(x[0]); }},
    {"LeakyRelu",
     [](Operands x) { return select(x[0] < 0, x[1] * x[0], x[0]); },
     nullptr,
     nullptr,
     {{{"alpha", 0.01F}}}},
    {"Less", [](Operands x) { return x[0] < x[1]; }, [](Operands x) { return x[0] < x[1]; }},
    {"LessOrEqual", [](Operands x) { return x[0] <= x[1]; }, [](Operands x) { return x[0] <= x[1]; }},
    {"Log", [](Operands x) { return call("log", x); }},
    {"Log1p", [](Operands x) { return call("log1p", x); }},
    {"Max", larger_of, larger_of},
    {"Min", smaller_of, smaller_of},
    {"Mish", [](Operands x) { return x[0] * call("tanh", {softplus(x)}); }},
    {"Mul", [](Operands x) { return x[0] * x[1]; }, [](Operands x) { return wide(x[0]) * x[1]; }},
    {"Neg", [](Operands x) { return -x[0]; }, [](Operands x) { return -wide(x[0]); }},
    {"Not", nullptr, nullptr, [](Operands x) { return !x[0]; }},
    {"Or", nullptr, nullptr, [](Operands x) { return x[0] || x[1]; }},
    {"PRelu", [](Operands x) { return select(x[0] < 0, x[0] * x[1], x[0]); },
     [](Operands x) { return select(x[0] < 0, wide(x[0]) * x[1], x[0]); }},
    {"Pow", [](Operands x) { return select(x[1] == 2, x[0] * x[0], call("pow", x)); }},
    {"Reciprocal",
     [](Operands x) {
       return call("divide", {1, x[0]});
     }},
    {"Relu", rectified, rectified},
    {"Round", [](Operands x) { return call("rint", x); }},
    {"Selu",
     [](Operands x) { return x[2] * select(x[0] < 0, x[1] * call("expm1", {x[0]}), x[0]); },
     nullptr,
     nullptr,
     {{{"alpha", 1.6732632F}, {"gamma", 1.050701F}}}},
    {"Sigmoid", [](Operands x) { return sigmoid(x[0]); }},
    {"Sign", sign_of, sign_of},
    {"Sin", [](Operands x) { return call("sin", x); }},
    {"Sinh", [](Operands x) { return call("sinh", x); }},
    {"Softplus", softplus},
    {"Softsign", [](Operands x) { return x[0] / (1 + call("fabs", x)); }},
    {"Sqrt", [](Operands x) { return call("sqrt", x); }},
    {"Sub", [](Operands x) { return x[0] - x[1]; }, [](Operands x) { return wide(x[0]) - x[1]; }},
    {"Swish", [](Operands x) { return x[0] * sigmoid(x[1] * x[0]); }, nullptr, nullptr, {{{"alpha", 1}}}},
    {"Tan", [](Operands x) { return call("tan", x); }},
    {"Tanh", [](Operands x) { return call("tanh", x); }},
    {"ThresholdedRelu",
     [](Operands x) { return select(x[0] > x[1], x[0], 0); },
     nullptr,
     nullptr,
     {{{"alpha", 1}}}},
    {"Xor", nullptr, nullptr, [](Operands x) { return x[0] != x[1]; }},
};

// Those whose attributes choose the function.
constexpr Formula kGeluTanh = {"Gelu", gelu_tanh};
constexpr Formula kTruncatedMod = {"Mod", [](Operands x) { return call("fmod", x); }, truncated_mod};
constexpr Formula kFlooredMod = {"Mod", nullptr, floored_mod};
constexpr Formula kShiftLeft = {"BitShift", nullptr, shift_left};
constexpr Formula kShiftRight = {"BitShift", nullptr, shift_right};

const Formula& formula_of(const Node& node) {
  if (node.is("BitShift"))
    return node.attributes.choice("direction", {"LEFT", "RIGHT"}) == 0 ? kShiftLeft : kShiftRight;
  if (node.is("Gelu") && node.attributes.choice("approximate", {"none", "tanh"}) == 1) return kGeluTanh;
  if (node.is("Mod")) return node.attributes.flag("fmod") ? kTruncatedMod : kFlooredMod;
  return *std::ranges::find(kFormulas, node.op(), &Formula::op);
}

Function function_of(const StepOutline& step) {
  const Formula& formula = formula_of(*step.node);
  const DType dtype = step.inputs[0].dtype;
  return is_floating(dtype) ? formula.floats : dtype == DType::kBool ? formula.bools : formula.integers;
}

bool accepts_formula(const StepOutline& step) {
  const bool is_extremum = step.node->is("Max") || step.node->is("Min");
  // An exponent has a type of its own.
  const auto is_alike = [&](const Operand& input) { return input.dtype == step.inputs[0].dtype; };
  return function_of(step) != nullptr && (!is_extremum || step.inputs.size() == 2) &&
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
  const bool divides = is_integer(dtype) && (step.node->is("Div") || step.node->is("Mod"));
  for (size_t lane = 0; divides && lane < places.size(); ++lane)
    emitter.report(step, both(places[lane].guard, operands[1][lane] == 0), DataError::kDivisionByZero);
  return apply(emitter, operands, [&](Operands x) {
    const Expression result = function_of(step)(x);
    return is_integer(dtype) ? wrap(result, dtype) : result.as(register_type(dtype));
  });
}

Expression cast(const Expression& x, DType to) {
  if (to == DType::kBool) return (x != 0).as(Type::kInt);
  if (to == DType::kFloat16) return call("round_f16", {x});
  if (to == DType::kBfloat16) return call("round_bf16", {x});
  if (to == DType::kFloat32) return x.as(Type::kFloat);
  return wrap(x->type == Type::kFloat ? select(is_nan(x), 0, x.as(Type::kLong)) : x, to);
}

Results emit_cast(Emitter& emitter, const StepOutline& step, const Places& places) {
  return apply(emitter, {emitter.input(step, 0, places)},
               [&](Operands x) { return cast(x[0], step.output.dtype); });
}

bool accepts_where(const StepOutline& step) {
  return step.inputs[0].dtype == DType::kBool && step.inputs[1].dtype == step.inputs[2].dtype;
}

Results emit_where(Emitter& emitter, const StepOutline& step, const Places& places) {
  return apply(emitter, all_inputs(emitter, step, places),
               [](Operands x) { return select(x[0], x[1], x[2]); });
}

Results emit_clip(Emitter& emitter, const StepOutline& step, const Places& places) {
  Results values = emitter.input(step, 0, places);
  for (size_t bound = 1; bound <= 2; ++bound) {
    if (!has_input(step, bound)) continue;
    const Results limit = emitter.input(step, bound, Places(places.size()));
    values = apply(emitter, {values, limit},
                   [&](Operands x) { return bound == 1 ? larger_of(x) : smaller_of(x); });
  }
  return values;
}

Results emit_is_infinite(Emitter& emitter, const StepOutline& step, const Places& places) {
  const Attributes& attributes = step.node->attributes;
  return apply(emitter, {emitter.input(step, 0, places)}, [&](Operands x) {
    return select(x[0] == -HUGE_VALF, int{attributes.flag("detect_negative", true)},
                  select(x[0] == HUGE_VALF, int{attributes.flag("detect_positive", true)}, 0));
  });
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
