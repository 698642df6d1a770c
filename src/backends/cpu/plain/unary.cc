// Functions of one number. Those of real numbers are evaluated in float64.
#include <algorithm>
#include <numbers>

#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/rows.h"

namespace doppio::cpu::plain {
namespace {

template <typename T, auto kFunction>
void map_row(const void* const* inputs, void* output, int64_t count, const Parameters& parameters) {
  using Exact = decltype(kFunction(T{}, parameters));
  using Result = std::conditional_t<std::is_same_v<Exact, bool>, uint8_t, T>;
  const T* source = static_cast<const T*>(inputs[0]);
  for (int64_t index = 0; index < count; ++index) {
    static_cast<Result*>(output)[index] = static_cast<Result>(kFunction(source[index], parameters));
  }
}

template <auto kFunction>
RowFunction of_reals(DType dtype) {
  return choose_real(dtype, []<typename T>(T) -> RowFunction { return map_row<T, kFunction>; });
}

template <auto kFunction>
RowFunction of_numbers(DType dtype) {
  return choose_number(dtype, []<typename T>(T) -> RowFunction { return map_row<T, kFunction>; });
}

template <double (*kFunction)(double)>
double without_parameters(double x, const Parameters& /*parameters*/) {
  return kFunction(x);
}

template <double (*kFunction)(double)>
RowFunction simple(DType dtype) {
  return of_reals<without_parameters<kFunction>>(dtype);
}

double reciprocal(double x) { return 1 / x; }
double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return larger(x, 0.0) + std::log1p(std::exp(-std::fabs(x))); }
double softsign(double x) { return x / (1 + std::fabs(x)); }
double mish(double x) { return x * std::tanh(softplus(x)); }
double unit_clip(double x) { return smaller(larger(x, 0.0), 1.0); }
double hard_swish(double x) { return x * unit_clip(x / 6 + 0.5); }
double gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }

double gelu_tanh(double x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(2 * kScale * (x + 0.044715 * x * x * x));
}

double celu(double x, const Parameters& alpha) { return x > 0 ? x : alpha[0] * std::expm1(x / alpha[0]); }
double elu(double x, const Parameters& alpha) { return x < 0 ? alpha[0] * std::expm1(x) : x; }
double selu(double x, const Parameters& alpha_gamma) { return alpha_gamma[1] * elu(x, alpha_gamma); }
double hard_sigmoid(double x, const Parameters& line) { return unit_clip(line[0] * x + line[1]); }
double leaky_relu(double x, const Parameters& alpha) { return x < 0 ? alpha[0] * x : x; }
double swish(double x, const Parameters& alpha) { return x * sigmoid(alpha[0] * x); }
double thresholded_relu(double x, const Parameters& alpha) { return x > alpha[0] ? x : 0; }
bool is_not_a_number(double x, const Parameters& /*parameters*/) { return std::isnan(x); }
bool is_infinite(double x, const Parameters& signs) { return std::isinf(x) && signs[x < 0 ? 0 : 1] != 0; }

constexpr auto kNegate = [](auto x, const Parameters&) { return -wrapping(x); };
constexpr auto kRelu = []<typename T>(T x, const Parameters&) { return larger(x, T{0}); };
constexpr auto kSign = []<typename T>(T x, const Parameters&) {
  return x > 0 ? T{1} : is_negative(x) ? T(-1) : x;
};
constexpr auto kComplement = [](auto x, const Parameters&) { return ~wrapping(x); };
constexpr auto kNot = [](uint8_t x, const Parameters&) { return x == 0; };

constexpr auto kAbsolute = []<typename T>(T x, const Parameters&) {
  if constexpr (std::is_floating_point_v<T>)
    return std::fabs(x);
  else
    return is_negative(x) ? -wrapping(x) : wrapping(x);
};

RowFunction complement(DType dtype) {
  return choose_integer(
      dtype, []<typename T>(T) -> RowFunction { return map_row<std::make_unsigned_t<T>, kComplement>; });
}

RowFunction logical_not(DType dtype) { return dtype == DType::kBool ? map_row<uint8_t, kNot> : nullptr; }

struct Parameter {
  const char* name = nullptr;
  float fallback = 0;
};

struct Unary {
  std::string_view op;
  RowFunction (*choose)(DType);
  Parameter first = {};
  Parameter second = {};
};

constexpr Unary kUnaryFunctions[] = {
    {"Abs", of_numbers<kAbsolute>},
    {"Acos", simple<::acos>},
    {"Acosh", simple<::acosh>},
    {"Asin", simple<::asin>},
    {"Asinh", simple<::asinh>},
    {"Atan", simple<::atan>},
    {"Atanh", simple<::atanh>},
    {"BitwiseNot", complement},
    {"Ceil", simple<::ceil>},
    {"Celu", of_reals<celu>, {"alpha", 1}},
    {"Cos", simple<::cos>},
    {"Cosh", simple<::cosh>},
    {"Elu", of_reals<elu>, {"alpha", 1}},
    {"Erf", simple<::erf>},
    {"Exp", simple<::exp>},
    {"Expm1", simple<::expm1>},
    {"Floor", simple<::floor>},
    {"Gelu", simple<gelu>},
    {"HardSigmoid", of_reals<hard_sigmoid>, {"alpha", 0.2F}, {"beta", 0.5F}},
    {"HardSwish", simple<hard_swish>},
    {"IsNaN", of_reals<is_not_a_number>},
    {"LeakyRelu", of_reals<leaky_relu>, {"alpha", 0.01F}},
    {"Log", simple<::log>},
    {"Log1p", simple<::log1p>},
    {"Mish", simple<mish>},
    {"Neg", of_numbers<kNegate>},
    {"Not", logical_not},
    {"Reciprocal", simple<reciprocal>},
    {"Relu", of_numbers<kRelu>},
    {"Round", simple<::rint>},
    {"Selu", of_reals<selu>, {"alpha", 1.6732632F}, {"gamma", 1.050701F}},
    {"Sigmoid", simple<sigmoid>},
    {"Sign", of_numbers<kSign>},
    {"Sin", simple<::sin>},
    {"Sinh", simple<::sinh>},
    {"Softplus", simple<softplus>},
    {"Softsign", simple<softsign>},
    {"Sqrt", simple<::sqrt>},
    {"Swish", of_reals<swish>, {"alpha", 1}},
    {"Tan", simple<::tan>},
    {"Tanh", simple<::tanh>},
    {"ThresholdedRelu", of_reals<thresholded_relu>, {"alpha", 1}},
};

}  // namespace

RowKernel find_unary_row(std::string_view op, const Attributes& attributes, DType dtype) {
  if (op == "Gelu" && attributes.choice("approximate", {"none", "tanh"}) == 1)
    return {simple<gelu_tanh>(dtype)};
  if (op == "IsInf") {
    const auto detects = [&](const char* name) { return attributes.flag(name, true) ? 1.0 : 0.0; };
    return {of_reals<is_infinite>(dtype), {detects("detect_negative"), detects("detect_positive")}};
  }
  const auto read = [&](const Parameter& parameter) {
    return parameter.name != nullptr ? attributes.real(parameter.name, parameter.fallback) : 0;
  };
  for (const Unary& unary : kUnaryFunctions) {
    if (unary.op == op) return {unary.choose(dtype), {read(unary.first), read(unary.second)}};
  }
  return {};
}

}  // namespace doppio::cpu::plain
