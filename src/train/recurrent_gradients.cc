// RNN, GRU and LSTM are differentiated as the steps that they take.
#include "train/gradients.h"

namespace doppio::train {
namespace {

enum RecurrenceInput : size_t { kProjected, kWeights, kBiases, kLengths, kHidden, kCell, kPeepholes };

constexpr int64_t kGruGates = 3;
constexpr int64_t kLstmGates = 4;

// An operator's name for each activation of each direction, or none if there is an unusual one.
std::vector<std::string> activations_of(const Node& node) {
  const int64_t gates = node.attributes.integer("gates");
  const int64_t each = std::max<int64_t>(gates - 1, 1);
  std::vector<std::string> names = node.attributes.strings("activations");
  const int64_t count = each * shape_of(node.outputs[0])[1];
  const bool is_given = !names.empty();
  for (int64_t index = 0; !is_given && index < count; ++index)
    names.emplace_back(gates > 1 && index % each == 0 ? "Sigmoid" : "Tanh");
  const auto is_usual = [](const std::string& name) {
    return name == "Relu" || name == "Sigmoid" || name == "Tanh";
  };
  if (std::ssize(names) < count || !std::ranges::all_of(names, is_usual)) return {};
  names.resize(count);
  return names;
}

std::vector<Term> split_evenly(Builder& builder, const Term& whole, int64_t axis, int64_t count) {
  if (count == 1) return {whole};
  std::vector<Term> parts;
  for (Value* part : builder.op("Split", {whole}, {{"axis", axis}, {"num_outputs", count}}, count))
    parts.push_back(whole.with(part));
  return parts;
}

// One direction, for the whole batch. Its states are [batch,hidden].
class UnrolledLoop {
 public:
  UnrolledLoop(Builder& builder, const Node& node, int64_t direction,
               std::span<const std::string> activations)
      : builder_(builder),
        node_(node),
        in_(builder, node),
        direction_(direction),
        activations_(activations),
        gates_(node.attributes.integer("gates")),
        size_(in_[kWeights].size(2)),
        weights_(own(kWeights, {gates_ * size_, size_})),
        biases_(split_evenly(builder, own(kBiases, {2 * gates_ * size_}), 0, 2)),
        hidden_(own(kHidden, {in_[kProjected].size(1), size_})),
        cell_(own(kCell, hidden_.shape())) {}

  // The operator's three outputs, each with a size of 1 for the directions.
  Values run() {
    const int64_t steps = in_[kProjected].size(0);
    const int64_t width = gates_ * size_;
    const Term projected =
        in_[kProjected].slice(2, direction_ * width, (direction_ + 1) * width) + biases_[0];
    const std::vector<Term> inputs = split_evenly(builder_, projected.reshape({-1, width}), 0, steps);
    const bool is_reversed = direction_ == 1 || node_.attributes.string("direction", "") == "reverse";
    Values outputs(steps);
    for (int64_t done = 0; done < steps; ++done) {
      const int64_t step = is_reversed ? steps - 1 - done : done;
      const Term old_hidden = hidden_;
      const Term old_cell = cell_;
      advance(inputs[step]);
      outputs[step] = within_length(step, hidden_, hidden_.scalar(0));
      hidden_ = within_length(step, hidden_, old_hidden);
      cell_ = within_length(step, cell_, old_cell);
    }
    const auto last = [&](const Term& state) {
      return within_length(0, state, state.scalar(0)).unsqueeze({0});
    };
    return {builder_.reshape(builder_.op("Concat", outputs, {{"axis", 0}}), {steps, 1, -1, size_}),
            last(hidden_), last(cell_)};
  }

 private:
  // This direction's part of an input, or zeros if that is omitted.
  Term own(RecurrenceInput input, const Shape& shape) const {
    if (!in_.has(input)) return in_[kProjected].scalar(0).expand(shape);
    return in_[input].slice(0, direction_, direction_ + 1).reshape(shape);
  }

  Term within_length(int64_t step, const Term& inside, const Term& outside) const {
    if (!in_.has(kLengths)) return inside;
    const Term lengths = in_[kLengths].unsqueeze({1});
    return lengths.op("Greater", {lengths.scalar(static_cast<double>(step))}).where(inside, outside);
  }

  // For gates [first, end).
  Term recur(const Term& state, int64_t first, int64_t end) const {
    const auto part = [&](const Term& all) {
      return end - first == gates_ ? all : all.slice(0, first * size_, end * size_);
    };
    return state.op("doppio.Linear", {part(weights_), part(biases_[1])}, {{"transposed", 1}});
  }

  void advance(const Term& input) {
    if (gates_ == kGruGates) return advance_gru(split_evenly(builder_, input, 1, gates_));
    const Term sums = input + recur(hidden_, 0, gates_);
    if (gates_ == kLstmGates) return advance_lstm(split_evenly(builder_, sums, 1, gates_));
    hidden_ = sums.op(activations_[0]);
  }

  // The gates are update, reset and candidate.
  void advance_gru(const std::vector<Term>& inputs) {
    const Term update = (inputs[0] + recur(hidden_, 0, 1)).op(activations_[0]);
    const Term reset = (inputs[1] + recur(hidden_, 1, 2)).op(activations_[0]);
    const Term recalled = node_.attributes.flag("linear_before_reset") ? reset * recur(hidden_, 2, 3)
                                                                       : recur(reset * hidden_, 2, 3);
    const Term candidate = (inputs[2] + recalled).op(activations_[1]);
    hidden_ = candidate + update * (hidden_ - candidate);
  }

  // The gates are input, output, forget and candidate.
  void advance_lstm(const std::vector<Term>& sums) {
    const auto gate = [&](size_t index) { return sums[index].op(activations_[0]); };
    const Term kept = gate(2) * cell_;
    cell_ = kept + gate(0) * sums[3].op(activations_[1]);
    const Term shown = cell_.op(activations_[2]);
    hidden_ = gate(1) * shown;
  }

  Builder& builder_;
  const Node& node_;
  operators::Terms in_;
  int64_t direction_;
  std::span<const std::string> activations_;
  int64_t gates_;
  int64_t size_;
  Term weights_;
  std::vector<Term> biases_;  // For the input, and for the state.
  Term hidden_;
  Term cell_;
};

Values unroll(Builder& builder, const Node& node) {
  const std::vector<std::string> activations = activations_of(node);
  if (activations.empty() || node.input(kPeepholes) != nullptr || node.attributes.has("clip") ||
      node.attributes.flag("input_forget"))
    return {};
  const int64_t directions = shape_of(node.outputs[0])[1];
  const auto each = static_cast<size_t>(std::ssize(activations) / directions);
  Values results = UnrolledLoop(builder, node, 0, std::span(activations).first(each)).run();
  if (directions == 2) {
    const Values reversed = UnrolledLoop(builder, node, 1, std::span(activations).last(each)).run();
    for (size_t index = 0; index < results.size(); ++index)
      results[index] =
          builder.op("Concat", {results[index], reversed[index]}, {{"axis", index == 0 ? 1 : 0}});
  }
  results.resize(node.outputs.size());
  return results;
}

void refuse_recurrence(Backward& /*node*/) {
  fail(Fault::kUnsupported,
       "it has no gradient with peepholes, clip, input_forget, or activations but Sigmoid, Tanh and Relu");
}

constexpr GradientRule kRecurrentRules[] = {{"doppio.Recurrence", refuse_recurrence, unroll}};

}  // namespace

GradientRules recurrent_gradients() { return kRecurrentRules; }

}  // namespace doppio::train
