// doppio.Experts and the grouped products. Each choice of an expert by a token is a row. The
// rows are sorted by expert, so that an expert's weights are read once for all its tokens.
#include "graph/operators/experts.h"

#include <numeric>

#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/n_bits.h"
#include "backends/cpu/tuned/panel_product.h"

namespace doppio::cpu::tuned {
namespace {

// It points to the first of an array, which has one for each expert. They are derived from input `index`.
std::shared_ptr<const PanelMatrix> pack_stack(const Binding& binding, size_t index, int64_t count,
                                              Encoding encoding, FunctionRef<Tensor(int64_t)> rows_of) {
  using Stack = std::vector<PanelMatrix>;
  const std::string layout = text("panels of {} experts in {}, {}", count, static_cast<int>(encoding),
                                  binding.attributes().flag("transB"));
  const auto stack = binding.pack<Stack>(index, layout, [&] {
    Tensors matrices;
    for (int64_t expert = 0; expert < count; ++expert) matrices.push_back(rows_of(expert));
    return std::make_shared<Stack>(PanelMatrix::pack_stack(binding.threads(), encoding, matrices));
  });
  return {stack, stack->data()};
}

class SortedChoices {
 public:
  SortedChoices(int64_t tokens, int64_t used, int64_t count, ScratchLayout& scratch)
      : used_(used),
        count_(count),
        rows_(tokens * used),
        experts_(scratch.reserve<int32_t>(rows_)),
        ends_(scratch.reserve<int32_t>(count)),
        sources_(scratch.reserve<int32_t>(rows_)),
        places_(scratch.reserve<int32_t>(rows_)),
        groups_(scratch.reserve<PanelProduct::Group>(rows_)) {}

  int64_t rows() const { return rows_; }
  int32_t* experts(const Frame& frame) const { return experts_.in(frame); }        // Each choice's.
  const int32_t* sources(const Frame& frame) const { return sources_.in(frame); }  // Each row's token.
  int64_t row_of(const Frame& frame, int64_t choice) const { return places_.in(frame)[choice]; }

  // A counting sort, which leaves each expert's last row in `ends_`.
  void sort(const Frame& frame) const {
    const int32_t* chosen = experts(frame);
    int32_t* next = ends_.in(frame);
    std::fill_n(next, count_, 0);
    for (int64_t choice = 0; choice < rows_; ++choice) ++next[chosen[choice]];
    std::exclusive_scan(next, next + count_, next, 0);
    for (int64_t choice = 0; choice < rows_; ++choice) {
      const int32_t row = places_.in(frame)[choice] = next[chosen[choice]]++;
      sources_.in(frame)[row] = static_cast<int32_t>(choice / used_);
    }
  }

  std::span<const PanelProduct::Group> groups(const Frame& frame, const PanelProduct& product) const {
    PanelProduct::Group* next = groups_.in(frame);
    for (int64_t expert = 0, row = 0; expert < count_; ++expert) {
      for (const int64_t end = ends_.in(frame)[expert]; row < end; row += next++->rows)
        *next = {expert, row, std::min(product.block_rows(), end - row)};
    }
    return {groups_.in(frame), next};
  }

 private:
  int64_t used_;
  int64_t count_;
  int64_t rows_;
  Scratch<int32_t> experts_;
  Scratch<int32_t> ends_;
  Scratch<int32_t> sources_;
  Scratch<int32_t> places_;
  Scratch<PanelProduct::Group> groups_;
};

std::shared_ptr<const PanelMatrix> pack_role(const Binding& binding, const Experts& op, size_t role) {
  return pack_stack(binding, op.input_of(role), op.routing.count, op.encodings[role],
                    [&](int64_t expert) { return binding.input(op.input_of(role, expert)).constant; });
}

bool has_packable_experts(const Binding& binding) {
  return std::ranges::all_of(binding.inputs().subspan(Experts::kFirstMatrix),
                             [](const Operand& matrix) { return matrix.is_weight && matrix.size() > 0; });
}

PanelProduct plan_product(const Binding& binding, const Experts& op, bool is_down, bool rounds) {
  std::vector<std::shared_ptr<const PanelMatrix>> matrices = {
      pack_role(binding, op, is_down ? op.down_role() : 0)};
  if (!is_down && op.is_gated()) matrices.push_back(pack_role(binding, op, 1));
  BlockLinear linear = {{}, std::vector<float>(matrices.size(), 1)};
  if (!is_down) linear = {{}, linear.scales, op.epsilon, op.activation, op.is_squared, op.is_gated()};
  const int64_t tokens = binding.output().shape[0];
  return {binding.threads(),
          {tokens * op.routing.used, op.routing.count, tokens},
          std::move(matrices),
          linear,
          rounds};
}

class Mixture {
 public:
  Mixture(const Binding& binding, const Experts& op, bool rounds)
      : op_(op),
        tokens_(binding.output().shape[0]),
        width_(binding.output().shape[1]),
        up_(plan_product(binding, op, false, rounds)),
        down_(plan_product(binding, op, true, rounds)),
        scratch_(up_.scratch().bytes() > down_.scratch().bytes() ? up_.scratch() : down_.scratch()),
        choices_(tokens_, op.routing.used, op.routing.count, scratch_),
        weights_(scratch_.reserve<float>(choices_.rows())),
        hidden_(scratch_.reserve<float>(choices_.rows() * binding.input(Experts::kFirstMatrix).shape[0])),
        results_(scratch_.reserve<float>(choices_.rows() * width_)) {}

  size_t scratch_bytes() const { return scratch_.bytes(); }

  void operator()(const Frame& frame) const {
    route(frame);
    choices_.sort(frame);
    PanelProduct::Operands up = operands(frame, 0, frame.input<float>(Experts::kX), hidden_.in(frame));
    up.norm = frame.input<float>(Experts::kNorm);
    if (op_.is_gated()) {
      const PanelProduct::Operands second = operands(frame, 1, nullptr, nullptr);
      up.gated_bias = second.bias;
      up.scales[1] = second.scales[0];
      up.limit = op_.limit;
    }
    up_.run(frame, up, choices_.groups(frame, up_), choices_.sources(frame));
    down_.run(frame, operands(frame, op_.down_role(), hidden_.in(frame), results_.in(frame)),
              choices_.groups(frame, down_), nullptr);
    frame.threads.for_ranges(tokens_, op_.routing.used * width_, [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) combine(frame, token);
    });
  }

 private:
  PanelProduct::Operands operands(const Frame& frame, size_t role, const float* x, float* output) const {
    const float* scales = frame.input<float>(Experts::kScales);
    return {.x = x,
            .bias = frame.input<float>(Experts::kFirstBias + role),
            .output = output,
            .scales = {scales != nullptr ? scales + role * op_.routing.count : nullptr}};
  }

  void route(const Frame& frame) const {
    constexpr int64_t kCostOfScore = 32;
    const Routing& routing = op_.routing;
    frame.threads.for_ranges(tokens_, kCostOfScore * routing.count, [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        routing.choose(frame.input<float>(Experts::kLogits) + token * routing.count,
                       frame.input<float>(Experts::kBias), choices_.experts(frame) + token * routing.used,
                       weights_.in(frame) + token * routing.used);
      }
    });
  }

  void combine(const Frame& frame, int64_t token) const {
    const float* residual = frame.input<float>(Experts::kResidual);
    float* output = frame.output<float>() + token * width_;
    residual != nullptr ? std::copy_n(residual + token * width_, width_, output)
                        : std::fill_n(output, width_, 0.0F);
    for (int64_t choice = token * op_.routing.used; choice < (token + 1) * op_.routing.used; ++choice) {
      const float weight = weights_.in(frame)[choice];
      const float* result = results_.in(frame) + choices_.row_of(frame, choice) * width_;
      for (int64_t index = 0; index < width_; ++index) output[index] += weight * result[index];
    }
  }

  Experts op_;
  int64_t tokens_;
  int64_t width_;
  PanelProduct up_;
  PanelProduct down_;
  ScratchLayout scratch_;  // The two products take turns with its start.
  SortedChoices choices_;
  Scratch<float> weights_;
  Scratch<float> hidden_;
  Scratch<float> results_;
};

template <typename Index>
void read_choices(const Index* given, int64_t choices, int64_t count, int32_t* experts) {
  for (int64_t choice = 0; choice < choices; ++choice) {
    if (given[choice] < -count || given[choice] >= count)
      reject("there is no group {} among {}", given[choice], count);
    experts[choice] = static_cast<int32_t>((given[choice] + count) % count);
  }
}

// Where a grouped product's inputs are. Its rows are input 0.
struct GroupedInputs {
  size_t groups;
  size_t bias;
  unsigned captured;
};

Kernel bind_groups(const Binding& binding, const PanelProduct& product, int64_t count,
                   const GroupedInputs& inputs) {
  const Shape& shape = binding.output().shape;
  ScratchLayout scratch = product.scratch();
  const SortedChoices choices(shape[0], shape[1], count, scratch);
  const Scratch<float> results = scratch.reserve<float>(binding.output().size());
  const auto run = [=, columns = shape[2],
                    is_wide = binding.input(inputs.groups).dtype == DType::kInt64](const Frame& frame) {
    is_wide
        ? read_choices(frame.input<int64_t>(inputs.groups), choices.rows(), count, choices.experts(frame))
        : read_choices(frame.input<int32_t>(inputs.groups), choices.rows(), count, choices.experts(frame));
    choices.sort(frame);
    product.run(
        frame,
        {.x = frame.input<float>(0), .bias = frame.input<float>(inputs.bias), .output = results.in(frame)},
        choices.groups(frame, product), choices.sources(frame));
    frame.threads.for_ranges(choices.rows(), columns, [&](int64_t begin, int64_t end) {
      for (int64_t choice = begin; choice < end; ++choice) {
        std::copy_n(results.in(frame) + choices.row_of(frame, choice) * columns, columns,
                    frame.output<float>() + choice * columns);
      }
    });
  };
  return {"grouped_linear", run, scratch.bytes(), inputs.captured};
}

}  // namespace

Kernel bind_experts(const Binding& binding, bool rounds) {
  if (!has_packable_experts(binding)) return {};
  const Mixture mixture(binding, Experts::read(binding.attributes()), rounds);
  return {"experts", mixture, mixture.scratch_bytes(), inputs_from(Experts::kFirstMatrix)};
}

std::vector<HostPanels> share_experts(const Binding& binding) {
  if (!has_packable_experts(binding)) return {};
  const Experts op = Experts::read(binding.attributes());
  std::vector<HostPanels> shared;
  for (size_t role = 0; role < op.encodings.size(); ++role)
    shared.push_back(pack_role(binding, op, role)->share(op.encodings[role]));
  return shared;
}

Kernel bind_grouped_linear(const Binding& binding, bool rounds) {
  using Op = GroupedLinear;
  const Operand& weights = binding.input(Op::kWeights);
  const std::optional<Op> op = weights.is_weight ? Op::of(binding.node(), weights.constant) : std::nullopt;
  if (!op || binding.output().dtype != DType::kFloat32) return {};

  const Shape& shape = binding.output().shape;
  const PanelProduct product(binding.threads(), {shape[0] * shape[1], op->count, shape[0] * shape[1]},
                             {pack_stack(binding, Op::kWeights, op->count, op->stored.encoding,
                                         [&](int64_t group) { return op->rows_of(group); })},
                             {{}, {op->stored.scale}}, rounds);
  return bind_groups(binding, product, op->count, {Op::kGroups, Op::kBias, inputs_at(Op::kWeights)});
}

Kernel bind_grouped_n_bits(const Binding& binding, bool rounds) {
  const NBits node(binding);
  if (!node.is_supported()) return {};
  const int64_t rows = binding.input(NBits::kGroups).size();
  const PanelProduct product(binding.threads(), {rows, node.count(), rows}, {node.pack()}, {{}, {1}},
                             rounds && node.may_round());
  return bind_groups(
      binding, product, node.count(),
      {NBits::kGroups, NBits::kBias, inputs_at(NBits::kCodes, NBits::kScales, NBits::kZeroPoints)});
}

}  // namespace doppio::cpu::tuned
