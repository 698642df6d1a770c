// doppio.Experts. Each choice of an expert by a token is a row. The rows are sorted by expert, so that an
// expert's weights are read once for all its tokens, in two grouped products.
#include "graph/operators/experts.h"

#include <numeric>

#include "backends/cpu/tuned/language.h"
#include "backends/cpu/tuned/panel_product.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

// It points to the first of an array, which has one for each expert.
std::shared_ptr<const PanelMatrix> pack_role(const Binding& binding, const Experts& op, size_t role) {
  using Stack = std::vector<PanelMatrix>;
  const std::string layout =
      text("panels of {} experts in {}", op.routing.count, info_of(op.encodings[role]).name);
  const auto stack = binding.pack<Stack>(op.input_of(role), layout, [&] {
    auto packed = std::make_shared<Stack>();
    for (int64_t expert = 0; expert < op.routing.count; ++expert) {
      packed->push_back(PanelMatrix::pack(binding.threads(), op.encodings[role],
                                          binding.input(op.input_of(role, expert)).constant));
    }
    return packed;
  });
  return {stack, stack->data()};
}

PanelProduct plan_product(const Binding& binding, const Experts& op, bool is_down, bool rounds) {
  std::vector<std::shared_ptr<const PanelMatrix>> matrices = {
      pack_role(binding, op, is_down ? op.down_role() : 0)};
  if (!is_down && op.is_gated()) matrices.push_back(pack_role(binding, op, 1));
  BlockLinear linear = {{}, std::vector<float>(matrices.size(), 1)};
  if (!is_down) linear = {{}, linear.scales, 0, op.activation, op.is_squared, op.is_gated()};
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
      : routing_(op.routing),
        tokens_(binding.output().shape[0]),
        width_(binding.output().shape[1]),
        rows_(tokens_ * routing_.used),
        up_(plan_product(binding, op, false, rounds)),
        down_(plan_product(binding, op, true, rounds)),
        scratch_bytes_(std::max(up_.scratch_bytes(), down_.scratch_bytes())),
        choices_(reserve<Routing::Choice>(rows_)),
        ends_(reserve<int32_t>(routing_.count)),
        sources_(reserve<int32_t>(rows_)),
        places_(reserve<int32_t>(rows_)),
        groups_(reserve<PanelProduct::Group>(rows_)),
        hidden_(reserve<float>(rows_ * binding.input(Experts::kFirstMatrix).shape[0])),
        results_(reserve<float>(rows_ * width_)) {}

  size_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const Frame& frame) const {
    route(frame);
    sort_rows(frame);
    const float* x = frame.input<float>(Experts::kX);
    up_.run(frame, {x, nullptr, nullptr, nullptr, hidden_.in(frame)}, list_groups(frame, up_),
            sources_.in(frame));
    down_.run(frame, {hidden_.in(frame), nullptr, nullptr, nullptr, results_.in(frame)},
              list_groups(frame, down_), nullptr);
    frame.threads.for_ranges(tokens_, routing_.used * width_, [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) combine(frame, token);
    });
  }

 private:
  template <typename T>
  struct Scratch {
    size_t offset;
    T* in(const Frame& frame) const { return reinterpret_cast<T*>(frame.scratch + offset); }
  };

  template <typename T>
  Scratch<T> reserve(int64_t count) {
    return {std::exchange(scratch_bytes_, scratch_bytes_ + round_up(count * sizeof(T), kHostAlignment))};
  }

  void route(const Frame& frame) const {
    constexpr int64_t kCostOfScore = 32;
    frame.threads.for_ranges(tokens_, kCostOfScore * routing_.count, [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        routing_.choose(frame.input<float>(Experts::kLogits) + token * routing_.count,
                        frame.input<float>(Experts::kBias), choices_.in(frame) + token * routing_.used);
      }
    });
  }

  // A counting sort, which leaves each expert's last row in `ends_`.
  void sort_rows(const Frame& frame) const {
    const Routing::Choice* choices = choices_.in(frame);
    int32_t* next = ends_.in(frame);
    std::fill_n(next, routing_.count, 0);
    for (int64_t choice = 0; choice < rows_; ++choice) ++next[choices[choice].expert];
    std::exclusive_scan(next, next + routing_.count, next, 0);
    for (int64_t choice = 0; choice < rows_; ++choice) {
      const int32_t row = places_.in(frame)[choice] = next[choices[choice].expert]++;
      sources_.in(frame)[row] = static_cast<int32_t>(choice / routing_.used);
    }
  }

  std::span<const PanelProduct::Group> list_groups(const Frame& frame, const PanelProduct& product) const {
    PanelProduct::Group* next = groups_.in(frame);
    for (int64_t expert = 0, row = 0; expert < routing_.count; ++expert) {
      for (const int64_t end = ends_.in(frame)[expert]; row < end; row += next++->rows)
        *next = {expert, row, std::min(product.block_rows(), end - row)};
    }
    return {groups_.in(frame), next};
  }

  void combine(const Frame& frame, int64_t token) const {
    const float* residual = frame.input<float>(Experts::kResidual);
    float* output = frame.output<float>() + token * width_;
    residual != nullptr ? std::copy_n(residual + token * width_, width_, output)
                        : std::fill_n(output, width_, 0.0F);
    for (int64_t choice = token * routing_.used; choice < (token + 1) * routing_.used; ++choice) {
      const float weight = choices_.in(frame)[choice].weight;
      const float* result = results_.in(frame) + places_.in(frame)[choice] * width_;
      for (int64_t index = 0; index < width_; ++index) output[index] += weight * result[index];
    }
  }

  Routing routing_;
  int64_t tokens_;
  int64_t width_;
  int64_t rows_;
  PanelProduct up_;
  PanelProduct down_;
  size_t scratch_bytes_;  // The two products take turns with its start.
  Scratch<Routing::Choice> choices_;
  Scratch<int32_t> ends_;
  Scratch<int32_t> sources_;  // Each row's token.
  Scratch<int32_t> places_;   // Each choice's row.
  Scratch<PanelProduct::Group> groups_;
  Scratch<float> hidden_;
  Scratch<float> results_;
};

}  // namespace

Kernel bind_experts(const Binding& binding, bool rounds) {
  const auto is_packable = [](const Operand& matrix) { return matrix.is_weight && matrix.size() > 0; };
  const auto matrices = binding.inputs().subspan(Experts::kFirstMatrix);
  if (!std::all_of(matrices.begin(), matrices.end(), is_packable)) return {};
  const Mixture mixture(binding, Experts::read(binding.attributes()), rounds);
  return {"experts", mixture, mixture.scratch_bytes(), inputs_from(Experts::kFirstMatrix)};
}

}  // namespace doppio::cpu::tuned
