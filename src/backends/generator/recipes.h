// How each operator's elements are computed.
#pragma once

#include "backends/generator/emitter.h"

namespace doppio::generator {

enum class Role {
  kMap,     // Each element comes from the same, broadcast, element of each input.
  kMove,    // Each is some element of an input. That is cheap enough to do once for each reader.
  kLoop,    // Each needs a loop, which its thread runs.
  kReduce,  // A loop that threads can share.
  kRows,    // Each needs statistics of its row, which they must share.
};

// Up to this length, a reduction is not worth sharing.
constexpr int64_t kLongestLoop = 16;

// The loop behind one element.
struct Extent {
  int64_t length = 1;
  int64_t stride = 1;   // Between its terms in input 0, where they are nearest.
  bool is_row = false;  // Whether element n's terms are input 0's nth stretch of that length.
};

struct Recipe {
  std::string_view op;
  Role role;
  Results (*emit)(Emitter&, const StepOutline&, const Places&);

  // Beyond having types that can be stored. What it declines, the CPU runs or says what is wrong with.
  bool (*accepts)(const StepOutline&) = nullptr;

  Extent (*extent)(const StepOutline&) = nullptr;

  // For kRows: computes the statistics of the thread's own row, which `emit` then finds again.
  void (*prepare)(Emitter&, const StepOutline&, const Places& rows) = nullptr;
};

// Null if there is none.
const Recipe* find_recipe(const StepOutline& step);

std::span<const Recipe> arithmetic_recipes();
std::span<const Recipe> movement_recipes();
std::span<const Recipe> reduction_recipes();
std::span<const Recipe> window_recipes();

// Whether it is a number in the code, and no tensor.
bool is_spelled_out(const Operand& operand);

inline bool has_input(const StepOutline& step, size_t position) {
  return position < step.inputs.size() && step.inputs[position].dtype != DType::kUndefined;
}

// Null if omitted.
inline Tensor constant_input(const StepOutline& step, size_t position) {
  return has_input(step, position) ? step.inputs[position].constant : Tensor();
}

// Whether every input that is read has the output's type.
bool is_uniform(const StepOutline& step);
bool is_uniform_float(const StepOutline& step);

// One lane of each operand.
using Operands = const std::vector<Expression>&;

// A variable for each lane, which holds the formula's result.
Results apply(Emitter& emitter, const std::vector<Results>& operands,
              FunctionRef<Expression(Operands)> formula);

// `chosen` where a lane's own test passes, and `otherwise` elsewhere.
Results masked(Emitter& emitter, const std::vector<Guard>& tests, Results chosen, const Results& otherwise);

Results multiply(Emitter& emitter, const Results& left, const Results& right);

Fold sum_of(DType dtype);
Fold extremum_of(DType dtype, bool is_largest);

}  // namespace doppio::generator
