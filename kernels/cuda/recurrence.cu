// One step of an RNN, of a GRU that resets after its product, or of an LSTM, with the usual activations. A
// warp multiplies the last hidden state by its unit's row of each gate. That state is the output of the step
// before.
#include "activation.cuh"
#include "indexing.cuh"
#include "overlap.cuh"

namespace doppio::cuda {

constexpr int kMostGates = 4;

__device__ inline void recur(const RecurrenceArguments& loop) {
  await_earlier_kernels();
  admit_next_kernel();
  const int states = loop.directions * loop.batch * loop.hidden;
  const int state = thread_number() / kWarpSize;
  if (state >= states) return;
  const int lane = threadIdx.x % kWarpSize;
  const int unit = state % loop.hidden;
  const int sequence = state / loop.hidden % loop.batch;
  const int direction = state / loop.hidden / loop.batch;

  const int length = loop.lengths ? loop.lengths[sequence] : loop.steps;
  if (length < 0 || length > loop.steps)
    return complain(loop.reporter, Complaint::kBadLength, length, loop.steps);
  if (loop.done >= length) {
    loop.output[loop.done * states + state] = 0;
    if (length == 0 && loop.last_hidden) loop.last_hidden[state] = 0;
    if (length == 0 && loop.last_cell) loop.last_cell[state] = 0;
    return;
  }

  const bool goes_back = loop.is_reversed || direction == 1;
  const int step = goes_back ? length - 1 - loop.done : loop.done;
  const float* before =
      loop.done == 0 ? loop.first_hidden : loop.output + (goes_back ? step + 1 : step - 1) * states;
  const int width = loop.gates * loop.hidden;
  float given[kMostGates] = {};
  float recurred[kMostGates] = {};
#pragma unroll
  for (int gate = 0; gate < kMostGates; ++gate) {
    if (gate == loop.gates) break;
    const int row = gate * loop.hidden + unit;
    const float* weights = loop.weights + (direction * width + row) * loop.hidden;
    for (int column = lane; before && column < loop.hidden; column += kWarpSize) {
      recurred[gate] += weights[column] * before[state - unit + column];
    }
    const float* biases = loop.biases + direction * 2 * width + row;
    recurred[gate] = sum_lanes(recurred[gate]) + (loop.biases ? biases[width] : 0);
    given[gate] =
        loop.projected[((step * loop.batch + sequence) * loop.directions + direction) * width + row] +
        (loop.biases ? *biases : 0);
  }
  if (lane != 0) return;

  const auto opened = [&](int gate) { return sigmoid(given[gate] + recurred[gate]); };
  float hidden = tanhf(given[0] + recurred[0]);
  if (loop.gates == 3) {
    hidden = (1 - opened(0)) * tanhf(given[2] + opened(1) * recurred[2]) +
             opened(0) * (before ? before[state] : 0);
  }
  if (loop.gates == 4) {
    const float* cells = loop.done == 0 ? loop.first_cell : loop.cells;
    const float cell = opened(2) * (cells ? cells[state] : 0) + opened(0) * tanhf(given[3] + recurred[3]);
    loop.cells[state] = cell;
    if (loop.last_cell) loop.last_cell[state] = cell;
    hidden = opened(1) * tanhf(cell);
  }
  loop.output[step * states + state] = hidden;
  if (loop.last_hidden) loop.last_hidden[state] = hidden;
}

DOPPIO_KERNEL(recurrence, RecurrenceArguments, recur)

}  // namespace doppio::cuda
