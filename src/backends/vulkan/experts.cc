// doppio.Experts, and the products with given groups.
#include "graph/operators/experts.h"

#include <cmath>

#include "backends/vulkan/bindings.h"
#include "backends/vulkan/packed_product.h"
#include "graph/operators/language.h"

namespace doppio::vulkan {
namespace {

class Mixture {
 public:
  Mixture(const Target& target, const Binding& binding)
      : binding_(binding),
        op_(Experts::read(binding.attributes())),
        tokens_(binding.output().shape[0]),
        width_(binding.output().shape[1]),
        hidden_width_(binding.input(Experts::kFirstMatrix).shape[0]),
        launches_(target),
        choices_{launches_.scratch(tokens_ * op_.routing.used), tokens_ * op_.routing.used},
        weights_(launches_.scratch(choices_.count)) {}

  Kernel bind() && {
    if (choices_.count * std::max(width_, hidden_width_) > INT32_MAX) return {};
    const bool may_round = launches_.target().may_round();
    const Pointer hidden = launches_.scratch(choices_.count * hidden_width_);
    const Pointer outputs = launches_.scratch(choices_.count * width_);
    route();

    PackedProducts first(
        launches_, binding_,
        {input(Experts::kX), tokens_, width_, DType::kFloat32, input(Experts::kNorm), op_.epsilon}, may_round,
        &choices_);
    Epilogue activated = epilogue_of(0, hidden, hidden_width_);
    activated.activation = op_.activation;
    activated.is_squared = op_.is_squared;
    op_.is_gated() ? first.multiply_gated(pack(0), activated, pack(1), epilogue_of(1, hidden, hidden_width_))
                   : first.multiply(pack(0), activated);
    PackedProducts(launches_, binding_, {hidden, choices_.count, hidden_width_}, may_round, &choices_)
        .multiply(pack(op_.down_role()), epilogue_of(op_.down_role(), outputs, width_));
    mix(outputs);
    return std::move(launches_).finish("experts", inputs_from(Experts::kFirstMatrix));
  }

 private:
  Pointer input(size_t index) const { return Pointer::input(binding_, index); }

  Weights pack(size_t role) const {
    Tensors matrices;
    for (const Operand& matrix : binding_.inputs().subspan(op_.input_of(role), op_.routing.count))
      matrices.push_back(matrix.constant);
    return pack_stack(launches_.target(), binding_, op_.input_of(role), op_.encodings[role], matrices);
  }

  Epilogue epilogue_of(size_t role, const Pointer& result, int64_t pitch) const {
    Epilogue epilogue = {.result = result,
                         .pitch = pitch,
                         .group_scales = input(Experts::kScales) +
                                         static_cast<int64_t>(role * sizeof(float)) * op_.routing.count,
                         .bias = input(Experts::kFirstBias + role)};
    if (op_.limit != 0 && role != op_.down_role())
      epilogue.limits =
          role == 0 ? Epilogue::Limits{-INFINITY, op_.limit, 0} : Epilogue::Limits{-op_.limit, op_.limit, 1};
    return epilogue;
  }

  void route() {
    const Routing& routing = op_.routing;
    Shader shader("route", std::max<int>(Routing::kMostUsed, launches_.target().can.subgroup_size));
    shader.define("EXPERTS", routing.count)
        .define("USED", routing.used)
        .define("GROUPS", routing.groups)
        .define("USED_GROUPS", routing.used_groups)
        .define("IS_SIGMOID", routing.is_sigmoid)
        .define("NORMALIZES", routing.normalizes)
        .pointer("logits", input(Experts::kLogits))
        .pointer("bias", input(Experts::kBias))
        .pointer("groups", choices_.groups)
        .pointer("weights", weights_)
        .real("scale", routing.scale);
    launches_.add(shader, tokens_, 0);
  }

  void mix(const Pointer& outputs) {
    Shader shader("mix_experts", kUsualThreads);
    shader.define("USED", op_.routing.used)
        .pointer("outputs", outputs)
        .pointer("weights", weights_)
        .pointer("residual", input(Experts::kResidual))
        .pointer("result", Pointer::output())
        .number("count", tokens_ * width_)
        .divisor("width", width_);
    launches_.add_for_each(shader, tokens_ * width_, 64 * static_cast<double>(op_.routing.used));
  }

  const Binding& binding_;
  Experts op_;
  int64_t tokens_;
  int64_t width_;
  int64_t hidden_width_;
  Launches launches_;
  Choices choices_;
  Pointer weights_;
};

}  // namespace

Footprint footprint_of_experts(const Node& node, int64_t rows) {
  const Experts op = Experts::read(node.attributes);
  const int64_t width = node.input(Experts::kX)->dim(1).value();
  const int64_t hidden = node.input(Experts::kFirstMatrix)->dim(0).value();
  Footprint footprint = {
      0, packed_scratch_bytes(rows, width) + sizeof(float) * rows * op.routing.used * (width + 2 * hidden)};
  for (size_t role = 0; role < op.encodings.size(); ++role) {
    const WeightLayout layout(op.encodings[role]);
    footprint.weights += op.routing.count * (role == op.down_role() ? layout.bytes_for(width, hidden)
                                                                    : layout.bytes_for(hidden, width));
  }
  return footprint;
}

Kernel bind_experts(const Target& target, const Binding& binding) {
  const auto is_packable = [](const Operand& matrix) { return matrix.constant && matrix.size() > 0; };
  return std::ranges::all_of(binding.inputs().subspan(Experts::kFirstMatrix), is_packable)
             ? Mixture(target, binding).bind()
             : Kernel();
}

Kernel bind_grouped_linear(const Target& target, const Binding& binding) {
  using Op = GroupedLinear;
  const Operand& x = binding.input(Op::kX);
  const Operand& groups = binding.input(Op::kGroups);
  const std::optional<Op> op = binding.input(Op::kWeights).constant
                                   ? Op::of(binding.node(), binding.input(Op::kWeights).constant)
                                   : std::nullopt;
  if (!op || op->count > Routing::kMostExperts) return {};
  Tensors matrices;
  for (int64_t group = 0; group < op->count; ++group) matrices.push_back(op->rows_of(group));
  const Weights weights = pack_stack(target, binding, Op::kWeights, op->stored.encoding, matrices);

  Launches launches(target);
  Choices choices = {Pointer::input(binding, Op::kGroups), groups.size()};
  PackedProducts(launches, binding, {Pointer::input(binding, Op::kX), x.shape[0], x.shape[1]},
                 target.may_round(), &choices)
      .multiply(weights, {.result = Pointer::output(),
                          .pitch = weights->rows,
                          .scale = op->stored.scale,
                          .bias = Pointer::input(binding, Op::kBias)});
  return std::move(launches).finish("grouped_linear", inputs_at(Op::kWeights));
}

}  // namespace doppio::vulkan
