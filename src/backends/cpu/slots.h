// What the plain and the tuned kernels of graph/operators/slots.h share.
#pragma once

#include <cmath>

#include "graph/operators/slots.h"
#include "runtime/kernel.h"

namespace doppio::cpu {

// One sequence's part in a step.
struct SlotSequence {
  SlotSequence(const Frame& frame, int64_t sequence, int64_t state_size)
      : begin(frame.input<int32_t>(SlotOperator::kStarts)[sequence]),
        end(frame.input<int32_t>(SlotOperator::kStarts)[sequence + 1]) {
    const int32_t* slots = frame.input<int32_t>(SlotOperator::kSlots) + 2 * sequence;
    auto* states = reinterpret_cast<float*>(frame.state(SlotOperator::kState));
    source = slots[0] >= 0 ? states + slots[0] * state_size : nullptr;
    target = begin < end ? states + slots[1] * state_size : nullptr;
  }

  int64_t begin;
  int64_t end;
  const float* source;  // Null for zeros.
  float* target;
};

inline void clear_padding(const Frame& frame, int64_t sequences, const Shape& output) {
  const int64_t tokens = frame.input<int32_t>(SlotOperator::kStarts)[sequences];
  std::fill(frame.output<float>() + tokens * output[1], frame.output<float>() + output[0] * output[1], 0.0F);
}

// What multiplies a head's state, and its update, for one token.
struct Gates {
  Gates(const GatedRecurrence& op, const Frame& frame, int64_t token, int64_t head) {
    const float* row = frame.input<float>(op.kGates) + token * op.gate_count();
    const float x = row[op.gate_count() - op.heads + head] + frame.input<float>(op.kStepBias)[head];
    const float step = std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x)));
    decay = std::exp(frame.input<float>(op.kRates)[head] * step);
    strength = op.is_delta ? 1 / (1 + std::exp(-row[head])) : step;
  }

  float decay;
  float strength;
};

}  // namespace doppio::cpu
