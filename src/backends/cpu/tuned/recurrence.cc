// doppio.Recurrence, for an LSTM or a GRU as PyTorch and Keras export them. The hidden units go in blocks of
// a panel's width, and a block has a panel of R for each gate, so a task takes its units through a whole
// step.
#include <cmath>

#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/product.h"

namespace doppio::cpu::tuned {
namespace {

class Recurrence {
 public:
  enum Input { kProjected, kWeights, kBiases, kLengths, kHidden, kCell, kPeepholes };

  explicit Recurrence(const Binding& binding)
      : steps_(binding.output().shape[0]),
        directions_(binding.output().shape[1]),
        batch_(binding.output().shape[2]),
        units_(binding.output().shape[3]),
        gates_(binding.attributes().integer("gates")),
        width_(table().panel_width),
        blocks_(ceil_div(units_, width_)),
        is_reversed_(binding.attributes().string("direction", "") == "reverse"),
        bytes_(batch_ <= kMostSequencesForBytes ? pack_bytes(binding) : nullptr),
        weights_(bytes_ ? nullptr : pack_weights(binding)) {}

  // The cells, the first hidden state, and each block's products.
  size_t scratch_bytes() const {
    return (2 * state_size() + directions_ * blocks_ * batch_ * gates_ * width_) * sizeof(float);
  }

  void operator()(const Frame& frame) const {
    for (const Input input : {kCell, kHidden}) {
      float* state = input == kCell ? cells(frame) : first_hidden(frame);
      const float* given = frame.input<float>(input);
      given != nullptr ? std::copy_n(given, state_size(), state) : std::fill_n(state, state_size(), 0.0F);
    }
    run_steps(frame);
    for (int64_t direction = 0; frame.output(1) != nullptr && direction < directions_; ++direction) {
      std::copy_n(hidden_after(frame, direction, steps_ - 1), batch_ * units_,
                  frame.output<float>(1) + direction * batch_ * units_);
    }
    if (frame.output(2) != nullptr) std::copy_n(cells(frame), state_size(), frame.output<float>(2));
  }

 private:
  // A smaller step is over before the threads could have met.
  static constexpr int64_t kLeastSharedWork = int64_t{1} << 17;

  // The same panels in 8 bits, with a scale for each column. A step of few sequences only waits for its
  // weights.
  static constexpr int64_t kMostSequencesForBytes = 3;
  struct BytePanels {
    std::vector<int8_t> codes;
    std::vector<float> scales;
  };

  int64_t state_size() const { return directions_ * batch_ * units_; }
  static float* cells(const Frame& frame) { return reinterpret_cast<float*>(frame.scratch); }
  float* first_hidden(const Frame& frame) const { return cells(frame) + state_size(); }

  int64_t time_of(int64_t direction, int64_t step) const {
    return is_reversed_ || direction == 1 ? steps_ - 1 - step : step;
  }

  float* hidden_after(const Frame& frame, int64_t direction, int64_t step) const {
    if (step < 0) return first_hidden(frame) + direction * batch_ * units_;
    return frame.output<float>() + (time_of(direction, step) * directions_ + direction) * batch_ * units_;
  }

  int64_t first_unit_of(int64_t panel) const { return panel / gates_ % blocks_ * width_; }
  int64_t first_row_of(int64_t panel) const {
    return (panel / gates_ / blocks_ * gates_ + panel % gates_) * units_ + first_unit_of(panel);
  }

  // Null unless that holds every weight exactly.
  std::shared_ptr<const BytePanels> pack_bytes(const Binding& binding) const {
    const Attribute::Floats scales = binding.attributes().reals("row_scales");
    const int64_t rows = directions_ * gates_ * units_;
    if (scales.empty() || rows % std::ssize(scales) != 0) return nullptr;
    const auto packed = binding.pack<BytePanels>(kWeights, "gates in bytes", [&] {
      const int64_t columns = directions_ * blocks_ * gates_ * width_;
      const int64_t depth = round_up(units_, 2);
      const std::vector<float> weights = binding.input(kWeights).constant.to_floats();
      BytePanels panels = {std::vector<int8_t>(columns * depth), std::vector<float>(columns)};
      for (int64_t column = 0; column < columns; ++column) {
        const int64_t panel = column / width_;
        if (first_unit_of(panel) + column % width_ >= units_) continue;
        const int64_t row = first_row_of(panel) + column % width_;
        const float scale = panels.scales[column] = scales[row / (rows / std::ssize(scales))];
        for (int64_t unit = 0; unit < units_; ++unit) {
          const float code = std::nearbyint(weights[row * units_ + unit] / scale);
          if (!(code >= INT8_MIN && code <= INT8_MAX) || code * scale != weights[row * units_ + unit])
            return std::make_shared<BytePanels>();
          panels.codes[(panel * depth + unit / 2 * 2) * width_ + column % width_ * 2 + unit % 2] =
              static_cast<int8_t>(code);
        }
      }
      return std::make_shared<BytePanels>(std::move(panels));
    });
    return packed->codes.empty() ? nullptr : packed;
  }

  // The state times one block's panels.
  void multiply(int64_t block, const float* state, float* products) const {
    const int64_t columns = gates_ * width_;
    if (!bytes_) {
      return table().gemm({batch_, columns, units_, state, units_, weights_.get() + block * columns * units_,
                           width_, units_ * width_, products, columns});
    }
    for (int64_t row = 0; row < batch_; ++row) {
      table().multiply_by_bytes({units_, columns, state + row * units_,
                                 &bytes_->codes[block * columns * round_up(units_, 2)],
                                 &bytes_->scales[block * columns], products + row * columns});
    }
  }

  std::shared_ptr<const float> pack_weights(const Binding& binding) const {
    const int64_t panels = directions_ * blocks_ * gates_;
    return binding.pack_floats(kWeights, "gates", panels * units_ * width_, [&](float* packed) {
      binding.threads().for_each(panels, [&](int64_t panel, int) {
        const int64_t unit = first_unit_of(panel);
        const std::byte* first =
            binding.input(kWeights).constant.bytes() + first_row_of(panel) * units_ * sizeof(float);
        table().pack_panel({first, units_, std::min(width_, units_ - unit), 1, units_},
                           packed + panel * units_ * width_, width_);
      });
    });
  }

  void run_steps(const Frame& frame) const {
    if (frame.threads.count() > directions_ && batch_ * gates_ * units_ * units_ >= kLeastSharedWork) {
      for (int64_t step = 0; step < steps_; ++step) {
        frame.threads.for_each(directions_ * blocks_, [&](int64_t task, int) {
          run_block(frame, task / blocks_, step, task % blocks_);
        });
      }
      return;
    }
    // Going back and forth starts each step with the weights that are still in the cache.
    frame.threads.for_each(directions_, [&](int64_t direction, int) {
      for (int64_t step = 0; step < steps_; ++step) {
        for (int64_t block = 0; block < blocks_; ++block)
          run_block(frame, direction, step, step % 2 == 0 ? block : blocks_ - 1 - block);
      }
    });
  }

  void run_block(const Frame& frame, int64_t direction, int64_t step, int64_t block) const {
    [[maybe_unused]] const FlushSubnormals flush;
    const int64_t columns = gates_ * width_;
    const int64_t index = direction * blocks_ + block;
    const float* previous = hidden_after(frame, direction, step - 1);
    float* products = cells(frame) + 2 * state_size() + index * batch_ * columns;
    multiply(index, previous, products);

    const int64_t unit = block * width_;
    const int64_t all_gates = gates_ * units_;
    const float* biases = frame.input<float>(kBiases);
    if (biases != nullptr) biases += 2 * direction * all_gates + unit;
    for (int64_t sequence = 0; sequence < batch_; ++sequence) {
      const int64_t row = (time_of(direction, step) * batch_ + sequence) * directions_ + direction;
      const int64_t state = sequence * units_ + unit;
      (gates_ == 4 ? table().lstm_step
                   : table().gru_step)({.units = std::min(width_, units_ - unit),
                                        .gate_stride = units_,
                                        .recurred = products + sequence * columns,
                                        .projected = frame.input<float>(kProjected) + row * all_gates + unit,
                                        .input_bias = biases,
                                        .state_bias = biases != nullptr ? biases + all_gates : nullptr,
                                        .previous = previous + state,
                                        .cell = cells(frame) + direction * batch_ * units_ + state,
                                        .hidden = hidden_after(frame, direction, step) + state});
    }
  }

  int64_t steps_;
  int64_t directions_;
  int64_t batch_;
  int64_t units_;
  int64_t gates_;
  int64_t width_;
  int64_t blocks_;
  bool is_reversed_;
  std::shared_ptr<const BytePanels> bytes_;
  std::shared_ptr<const float> weights_;  // Null if there are bytes.
};

bool has_usual_activations(const Attributes& attributes, int64_t gates, int64_t directions) {
  const Attribute::Strings names = attributes.strings("activations");
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] != (index % (gates - 1) == 0 ? "Sigmoid" : "Tanh")) return false;
  }
  return names.empty() || std::ssize(names) == (gates - 1) * directions;
}

}  // namespace

Kernel bind_recurrence(const Binding& binding) {
  const Attributes& attributes = binding.attributes();
  const int64_t gates = attributes.integer("gates");
  const bool is_lstm = gates == 4 && !attributes.flag("input_forget") && !binding.has(Recurrence::kPeepholes);
  const bool is_gru = gates == 3 && attributes.flag("linear_before_reset");
  if ((!is_lstm && !is_gru) || attributes.has("clip") || binding.has(Recurrence::kLengths) ||
      !binding.input(Recurrence::kWeights).is_weight ||
      !has_usual_activations(attributes, gates, binding.output().shape[1])) {
    return {};
  }
  const Recurrence recurrence(binding);
  return {.name = is_lstm ? "lstm" : "gru",
          .run = recurrence,
          .scratch_bytes = recurrence.scratch_bytes(),
          .captured = inputs_at(Recurrence::kWeights)};
}

}  // namespace doppio::cpu::tuned
