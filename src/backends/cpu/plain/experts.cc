// doppio.Experts, as graph/operators/experts.h describes it.
#include "graph/operators/experts.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/rms_norm.h"

namespace doppio::cpu::plain {
namespace {

double activate_number(const Activation& activation, double x) {
  using Kind = Activation::Kind;
  constexpr double kGeluCubic = 0.044715;
  const double alpha = activation.alpha;
  switch (activation.kind) {
    case Kind::kNone:
      return x;
    case Kind::kClip:
      return std::min<double>(std::max(x, alpha), activation.beta);
    case Kind::kLeakyRelu:
      return x < 0 ? alpha * x : x;
    case Kind::kHardSigmoid:
      return std::clamp(alpha * x + activation.beta, 0.0, 1.0);
    case Kind::kHardSwish:
      return x * std::clamp(x / 6 + 0.5, 0.0, 1.0);
    case Kind::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case Kind::kSwish:
      return x / (1 + std::exp(-alpha * x));
    case Kind::kTanh:
      return std::tanh(x);
    case Kind::kGelu:
      return x / 2 * std::erfc(-x / std::numbers::sqrt2);
    case Kind::kGeluTanh:
      break;
  }
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + kGeluCubic * x * x * x)));
}

std::vector<float> times_matrix(const std::vector<float>& x, Encoding encoding, const std::byte* matrix,
                                int64_t rows) {
  std::vector<float> result(rows);
  std::vector<float> weights(x.size());
  for (float& sum : result) {
    decode(encoding, matrix, std::ssize(x), weights.data());
    sum = static_cast<float>(std::inner_product(x.begin(), x.end(), weights.begin(), 0.0));
    matrix += row_bytes(encoding, std::ssize(x));
  }
  return result;
}

std::vector<float> apply_expert(const Experts& op, const Frame& frame, int64_t expert,
                                const std::vector<float>& x, int64_t hidden_width) {
  const auto multiply = [&](size_t role, const std::vector<float>& row, int64_t count) {
    std::vector<float> sums =
        times_matrix(row, op.encodings[role], frame.input(op.input_of(role, expert)), count);
    const float* scales = frame.input<float>(Experts::kScales);
    const float* bias = frame.input<float>(Experts::kFirstBias + role);
    for (int64_t index = 0; index < count; ++index) {
      if (scales != nullptr) sums[index] *= scales[role * op.routing.count + expert];
      if (bias != nullptr) sums[index] += bias[expert * count + index];
      if (op.limit == 0 || role == op.down_role()) continue;
      sums[index] =
          role == 0 ? std::min(sums[index], op.limit) : std::clamp(sums[index], -op.limit, op.limit) + 1;
    }
    return sums;
  };
  std::vector<float> hidden = multiply(0, x, hidden_width);
  for (float& number : hidden) number = static_cast<float>(activate_number(op.activation, number));
  const auto scale_by = [&](const std::vector<float>& factors) {
    std::transform(hidden.begin(), hidden.end(), factors.begin(), hidden.begin(), std::multiplies());
  };
  if (op.is_squared) scale_by(hidden);
  if (op.is_gated()) scale_by(multiply(1, x, hidden_width));
  return multiply(op.down_role(), hidden, std::ssize(x));
}

Kernel bind_plain_experts(const Binding& binding) {
  const auto run = [op = Experts::read(binding.attributes()), shape = binding.output().shape,
                    hidden_width = binding.input(Experts::kFirstMatrix).shape[0]](const Frame& frame) {
    frame.threads.for_each(shape[0], [&](int64_t token, int) {
      const float* first = frame.input<float>(Experts::kX) + token * shape[1];
      std::vector<float> x(first, first + shape[1]);
      if (const auto* norm = frame.input<float>(Experts::kNorm)) normalize_rms(x, norm, op.epsilon);
      const float* residual = frame.input<float>(Experts::kResidual);
      float* output = frame.output<float>() + token * shape[1];
      for (int64_t index = 0; index < shape[1]; ++index)
        output[index] = residual != nullptr ? residual[token * shape[1] + index] : 0;

      std::vector<int32_t> experts(op.routing.used);
      std::vector<float> weights(op.routing.used);
      op.routing.choose(frame.input<float>(Experts::kLogits) + token * op.routing.count,
                        frame.input<float>(Experts::kBias), experts.data(), weights.data());
      for (int64_t choice = 0; choice < op.routing.used; ++choice) {
        const std::vector<float> y = apply_expert(op, frame, experts[choice], x, hidden_width);
        for (int64_t index = 0; index < shape[1]; ++index) output[index] += weights[choice] * y[index];
      }
    });
  };
  return {.name = "experts_plain", .run = run, .unaligned = inputs_from(Experts::kFirstMatrix)};
}

constexpr Entry kExpertEntries[] = {{"doppio.Experts", bind_plain_experts}};

}  // namespace

Family experts() { return kExpertEntries; }

}  // namespace doppio::cpu::plain
