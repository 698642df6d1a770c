// The step loops of RNN, GRU and LSTM.
#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/numbers.h"
#include "backends/cpu/plain/rows.h"

namespace doppio::cpu::plain {
namespace {

enum Input { kProjected, kWeights, kBiases, kLengths, kHidden, kCell, kPeepholes };

struct Recurrence {
  int64_t steps;
  int64_t batch;
  int64_t directions;
  int64_t gates;
  int64_t hidden;
  bool is_reversed;
  bool resets_after_product;
  bool couples_forget_gate;
  double clip;
  std::vector<RowKernel> activations;  // For each direction in turn.

  // The gates, the product with R, the hidden state and the cell.
  int64_t scratch_size() const { return (2 * gates + 2) * hidden; }
};

// Independent partial sums let the compiler use vectors without reordering anything.
template <typename T>
T dot(const T* left, const T* right, int64_t count) {
  constexpr int64_t kLanes = 16;
  T sums[kLanes] = {};
  int64_t index = 0;
  for (; index + kLanes <= count; index += kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += left[index + lane] * right[index + lane];
  }
  T total = 0;
  for (; index < count; ++index) total += left[index] * right[index];
  for (const T sum : sums) total += sum;
  return total;
}

// One direction of one sequence.
template <typename T>
class Cell {
 public:
  Cell(const Recurrence& loop, const Frame& frame, int64_t direction, T* scratch)
      : loop_(loop),
        size_(loop.hidden),
        width_(loop.gates * size_),
        weights_(frame.input<T>(kWeights) + direction * width_ * size_),
        biases_(offset(frame.input<T>(kBiases), direction * 2 * width_)),
        peepholes_(offset(frame.input<T>(kPeepholes), direction * 3 * size_)),
        activations_(loop.activations.data() + direction * loop.activations.size() / loop.directions),
        gates_(scratch),
        product_(gates_ + width_),
        hidden(product_ + width_),
        cell(hidden + size_) {}

  static const T* offset(const T* optional, int64_t distance) {
    return optional != nullptr ? optional + distance : nullptr;
  }

  void step(const T* projected) {
    for (int64_t index = 0; index < width_; ++index)
      gates_[index] = projected[index] + (biases_ != nullptr ? biases_[index] : 0);
    if (loop_.gates == 3) return step_gru();
    recur(0, loop_.gates, hidden);
    if (loop_.gates == 4) return finish_lstm();
    activate(0, gates_, hidden);
  }

 private:
  T* gate(int64_t index) const { return gates_ + index * size_; }

  // Adds R state + Rb, times `factor` if there is one, to gates [first, end).
  [[gnu::noinline]] void recur(int64_t first, int64_t end, const T* state, const T* factor = nullptr) {
    for (int64_t row = first * size_; row < end * size_; ++row) {
      const T sum =
          dot(weights_ + row * size_, state, size_) + (biases_ != nullptr ? biases_[width_ + row] : 0);
      gates_[row] += factor != nullptr ? factor[row - first * size_] * sum : sum;
    }
  }

  [[gnu::noinline]] void activate(int function, const T* source, T* target, bool clips = true) const {
    const auto limit = static_cast<T>(clips ? loop_.clip : HUGE_VAL);
    for (int64_t index = 0; index < size_; ++index) target[index] = std::clamp(source[index], -limit, limit);
    const void* inputs[] = {target};
    activations_[function].function(inputs, target, size_, activations_[function].parameters);
  }

  // The gates are update, reset and candidate.
  void step_gru() {
    recur(0, 2, hidden);
    activate(0, gate(0), gate(0));
    activate(0, gate(1), gate(1));
    if (loop_.resets_after_product) {
      recur(2, 3, hidden, gate(1));
    } else {
      for (int64_t index = 0; index < size_; ++index) product_[index] = gate(1)[index] * hidden[index];
      recur(2, 3, product_);
    }
    activate(1, gate(2), gate(2));
    for (int64_t index = 0; index < size_; ++index)
      hidden[index] = (1 - gate(0)[index]) * gate(2)[index] + gate(0)[index] * hidden[index];
  }

  [[gnu::noinline]] void open_gate(int64_t which) {
    for (int64_t index = 0; index < size_ && peepholes_ != nullptr; ++index)
      gate(which)[index] += peepholes_[which * size_ + index] * cell[index];
    activate(0, gate(which), gate(which));
  }

  // The gates are input, output, forget and candidate.
  void finish_lstm() {
    open_gate(0);
    open_gate(2);
    activate(1, gate(3), gate(3));
    for (int64_t index = 0; index < size_; ++index) {
      const T forget = loop_.couples_forget_gate ? 1 - gate(0)[index] : gate(2)[index];
      cell[index] = forget * cell[index] + gate(0)[index] * gate(3)[index];
    }
    open_gate(1);
    activate(2, cell, hidden, false);
    for (int64_t index = 0; index < size_; ++index) hidden[index] *= gate(1)[index];
  }

  const Recurrence& loop_;
  int64_t size_;
  int64_t width_;
  const T* weights_;
  const T* biases_;
  const T* peepholes_;
  const RowKernel* activations_;
  T* gates_;
  T* product_;

 public:
  T* const hidden;
  T* const cell;
};

// `lane` counts directions, then sequences. Steps past a sequence's length give zeros.
template <typename T>
void run_lane(const Recurrence& loop, const Frame& frame, int64_t lane, int worker) {
  const int64_t direction = lane / loop.batch;
  const int64_t sequence = lane % loop.batch;
  const int64_t length =
      frame.input<int32_t>(kLengths) != nullptr ? frame.input<int32_t>(kLengths)[sequence] : loop.steps;
  if (length < 0 || length > loop.steps)
    reject("a sequence has length {}, but there are {} steps", length, loop.steps);
  const auto copy = [&](const T* source, T* target) {
    if (target != nullptr)
      source != nullptr ? std::copy_n(source, loop.hidden, target) : std::fill_n(target, loop.hidden, T{0});
  };
  const auto output_at = [&](size_t index, int64_t step) {
    T* output = frame.output<T>(index);
    return output != nullptr ? output + (step * loop.directions * loop.batch + lane) * loop.hidden : nullptr;
  };

  Cell<T> cell(loop, frame, direction, reinterpret_cast<T*>(frame.scratch) + worker * loop.scratch_size());
  copy(Cell<T>::offset(frame.input<T>(kHidden), lane * loop.hidden), cell.hidden);
  copy(Cell<T>::offset(frame.input<T>(kCell), lane * loop.hidden), cell.cell);
  for (int64_t done = 0; done < length; ++done) {
    const int64_t step = loop.is_reversed || direction == 1 ? length - 1 - done : done;
    cell.step(frame.input<T>(kProjected) +
              ((step * loop.batch + sequence) * loop.directions + direction) * loop.gates * loop.hidden);
    copy(cell.hidden, output_at(0, step));
  }
  for (int64_t step = length; step < loop.steps; ++step) copy(nullptr, output_at(0, step));
  copy(length > 0 ? cell.hidden : nullptr, output_at(1, 0));
  copy(length > 0 ? cell.cell : nullptr, output_at(2, 0));
}

template <typename T>
void affine_row(const void* const* inputs, void* output, int64_t count, const Parameters& line) {
  for (int64_t index = 0; index < count; ++index)
    static_cast<T*>(output)[index] =
        static_cast<T>(line[0] * static_cast<const T*>(inputs[0])[index] + line[1]);
}

template <typename T>
void scaled_tanh_row(const void* const* inputs, void* output, int64_t count, const Parameters& scales) {
  for (int64_t index = 0; index < count; ++index)
    static_cast<T*>(output)[index] =
        static_cast<T>(scales[0] * std::tanh(scales[1] * static_cast<const T*>(inputs[0])[index]));
}

// Each function that has an alpha or a beta takes the next one from its list.
std::vector<RowKernel> read_activations(const Attributes& attributes, int64_t gates, int64_t directions,
                                        DType dtype) {
  struct Function {
    std::string_view name;
    size_t parameter_count;
  };
  constexpr Function kFunctions[] = {
      {"Relu", 0},        {"Tanh", 0},      {"Sigmoid", 0},         {"Softsign", 0},
      {"Softplus", 0},    {"LeakyRelu", 1}, {"ThresholdedRelu", 1}, {"Elu", 1},
      {"HardSigmoid", 2}, {"Affine", 2},    {"ScaledTanh", 2}};
  const Attribute::Strings names = attributes.strings("activations");
  const Attribute::Floats lists[] = {attributes.reals("activation_alpha"),
                                     attributes.reals("activation_beta")};
  const auto each = static_cast<size_t>(std::max<int64_t>(gates - 1, 1));
  if (!names.empty() && names.size() < each * directions)
    reject("it needs {} activations", each * directions);

  std::vector<RowKernel> rows;
  size_t taken[2] = {};
  while (rows.size() < each * directions) {
    const std::string name = !names.empty()                         ? names[rows.size()]
                             : gates > 1 && rows.size() % each == 0 ? "Sigmoid"
                                                                    : "Tanh";
    const auto same_letter = [](char left, char right) { return (left | ' ') == (right | ' '); };
    const Function* function =
        std::find_if(std::begin(kFunctions), std::end(kFunctions), [&](const Function& candidate) {
          return std::equal(name.begin(), name.end(), candidate.name.begin(), candidate.name.end(),
                            same_letter);
        });
    if (function == std::end(kFunctions)) reject("\"{}\" is not an activation", name);
    RowKernel row = find_unary_row(function->name, {}, dtype);
    if (row.function == nullptr) {
      row.function = choose_real(dtype, [&]<typename T>(T) {
        return function->name == "Affine" ? &affine_row<T> : &scaled_tanh_row<T>;
      });
    }
    for (size_t index = 0; index < function->parameter_count; ++index) {
      if (taken[index] < lists[index].size()) row.parameters[index] = lists[index][taken[index]++];
    }
    rows.push_back(row);
  }
  return rows;
}

Kernel bind_recurrence(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const DType dtype = binding.output().dtype;
  const auto function = choose_real(dtype, []<typename T>(T) { return &run_lane<T>; });
  if (function == nullptr) return {};
  binding.expect_dtype(dtype, ~inputs_at(kLengths));
  binding.expect_dtype(DType::kInt32, inputs_at(kLengths));

  const Shape& shape = binding.output().shape;
  const int64_t gates = attributes.integer("gates");
  const Recurrence loop{.steps = shape[0],
                        .batch = shape[2],
                        .directions = shape[1],
                        .gates = gates,
                        .hidden = shape[3],
                        .is_reversed = attributes.string("direction", "") == "reverse",
                        .resets_after_product = attributes.flag("linear_before_reset"),
                        .couples_forget_gate = attributes.flag("input_forget"),
                        .clip = std::fabs(attributes.real("clip", HUGE_VALF)),
                        .activations = read_activations(attributes, gates, shape[1], dtype)};
  const auto run = [=](const Frame& frame) {
    frame.threads.for_each(loop.directions * loop.batch,
                           [&](int64_t lane, int worker) { function(loop, frame, lane, worker); });
  };
  return {.name = "recurrence",
          .run = run,
          .scratch_bytes = binding.threads().count() * loop.scratch_size() * element_size(dtype)};
}

constexpr Entry kRecurrentEntries[] = {{"doppio.Recurrence", bind_recurrence}};

}  // namespace

Family recurrent() { return kRecurrentEntries; }

}  // namespace doppio::cpu::plain
