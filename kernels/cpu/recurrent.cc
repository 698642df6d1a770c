// What follows the product in a step of an LSTM or a GRU. The gates are in ONNX's order.
#include "kernels/cpu/polynomials.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

// A gate's two parts, each with its bias.
struct Gate {
  HWY_INLINE Gate(const RecurrentRow& row, int64_t gate, int64_t unit, int64_t lanes)
      : from_input(load(row.projected + gate * row.gate_stride + unit, lanes)),
        from_state(load(row.recurred + gate * kPanelWidth + unit)) {
    if (row.input_bias == nullptr) return;
    from_input = hn::Add(from_input, load(row.input_bias + gate * row.gate_stride + unit, lanes));
    from_state = hn::Add(from_state, load(row.state_bias + gate * row.gate_stride + unit, lanes));
  }

  HWY_INLINE Vector sum() const { return hn::Add(from_input, from_state); }

  Vector from_input;
  Vector from_state;
};

}  // namespace

HWY_FLATTEN void lstm_step(const RecurrentRow& row) {
  for_each_vector(row.units, [&](int64_t unit, int64_t lanes) {
    const auto gate = [&](int64_t index) { return Gate(row, index, unit, lanes).sum(); };
    const Vector kept = hn::Mul(sigmoid(gate(2)), load(row.cell + unit, lanes));
    const Vector cell = hn::MulAdd(sigmoid(gate(0)), tanh(gate(3)), kept);
    store(cell, row.cell + unit, lanes);
    store(hn::Mul(sigmoid(gate(1)), tanh(cell)), row.hidden + unit, lanes);
  });
}

HWY_FLATTEN void gru_step(const RecurrentRow& row) {
  for_each_vector(row.units, [&](int64_t unit, int64_t lanes) {
    const Vector update = sigmoid(Gate(row, 0, unit, lanes).sum());
    const Vector reset = sigmoid(Gate(row, 1, unit, lanes).sum());
    const Gate last(row, 2, unit, lanes);
    const Vector candidate = tanh(hn::MulAdd(reset, last.from_state, last.from_input));
    const Vector kept = hn::Mul(update, load(row.previous + unit, lanes));
    store(hn::MulAdd(hn::Sub(splat(1), update), candidate, kept), row.hidden + unit, lanes);
  });
}

}  // namespace doppio::kernels::DOPPIO_ISA
