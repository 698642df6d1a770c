// Gradients of operators on elements and on rows, and the cross-entropy.
#include <cmath>

#include "backends/cpu/tuned/flush_subnormals.h"
#include "backends/cpu/tuned/training.h"

namespace doppio::cpu::tuned {
namespace {

constexpr int64_t kCost = 4;

// `row(frame, index)` for each of input 0's rows of `length` elements.
template <typename Row>
std::function<void(const Frame&)> for_each_row_of(const Binding& binding, int64_t length, Row row) {
  return [=, rows = binding.input(0).size() / length](const Frame& frame) {
    frame.threads.for_ranges(rows, kCost * length, [&](int64_t begin, int64_t end) {
      [[maybe_unused]] const FlushSubnormals flush;
      for (int64_t index = begin; index < end; ++index) row(frame, index);
    });
  };
}

bool has_logits_and_labels(const Binding& binding) {
  return binding.input(0).dtype == DType::kFloat32 && binding.input(0).size() > 0 &&
         binding.input(1).dtype == DType::kInt64;
}

int64_t label_at(const Frame& frame, int64_t row, int64_t classes) {
  const int64_t label = frame.input<int64_t>(1)[row];
  if (label >= classes) reject("label {} is out of range for {} classes", label, classes);
  return label;
}

}  // namespace

Kernel bind_activation_gradient(const Binding& binding) {
  const auto run = [function = to_kernel(Activation::read(binding.attributes())),
                    count = binding.output().size()](const Frame& frame) {
    frame.threads.for_ranges(count, kCost, [&](int64_t begin, int64_t end) {
      training_table().activation_gradient(function, frame.input<float>(0) + begin,
                                           frame.input<float>(1) + begin, frame.output<float>() + begin,
                                           end - begin);
    });
  };
  return {.name = "activation_gradient", .run = run, .overwritable = inputs_at(0, 1)};
}

Kernel bind_softmax_gradient(const Binding& binding) {
  const Operand& input = binding.input(0);
  if (normalize_axis(binding.attributes().integer("axis", -1), input.rank()) != input.rank() - 1) return {};
  const auto row = [length = input.shape.back()](const Frame& frame, int64_t index) {
    training_table().softmax_gradient(frame.input<float>(0) + index * length,
                                      frame.input<float>(1) + index * length,
                                      frame.output<float>() + index * length, length);
  };
  return {.name = "softmax_gradient",
          .run = for_each_row_of(binding, input.shape.back(), row),
          .overwritable = inputs_at(0, 1)};
}

Kernel bind_norm_gradient(const Binding& binding) {
  constexpr int64_t kBlockRows = 32;
  const int64_t length = binding.input(2).size();
  const int64_t rows = binding.input(0).size() / length;
  const int64_t blocks = ceil_div(rows, kBlockRows);
  const auto run = [=, epsilon = binding.attributes().real("epsilon"),
                    is_centered = binding.attributes().flag("centered")](const Frame& frame) {
    auto* partial = reinterpret_cast<float*>(frame.scratch);
    frame.threads.for_ranges(blocks, kCost * kBlockRows * length, [&](int64_t begin, int64_t end) {
      std::fill(partial + begin * length, partial + end * length, 0.0F);
      for (int64_t row = begin * kBlockRows; row < std::min(end * kBlockRows, rows); ++row) {
        training_table().norm_gradient({length, frame.input<float>(0) + row * length,
                                        frame.input<float>(1) + row * length, frame.input<float>(2),
                                        frame.output<float>() + row * length,
                                        partial + row / kBlockRows * length, epsilon, is_centered});
      }
    });
    auto* total = frame.output<float>(1);
    std::copy_n(partial, length, total);
    for (int64_t block = 1; block < blocks; ++block)
      table().binary(kernels::Binary::kAdd, {total, false}, {partial + block * length, false}, total, length);
  };
  return {.name = "norm_gradient",
          .run = run,
          .scratch_bytes = byte_count(DType::kFloat32, Shape{blocks, length}),
          .overwritable = inputs_at(0, 1)};
}

Kernel bind_cross_entropy(const Binding& binding) {
  if (!has_logits_and_labels(binding)) return {};
  const int64_t classes = binding.input(0).shape[1];
  return {"cross_entropy", for_each_row_of(binding, classes, [classes](const Frame& frame, int64_t row) {
            float& loss = frame.output<float>(0)[row] = 0;
            float& hit = frame.output<float>(1)[row] = 0;
            const int64_t label = label_at(frame, row, classes);
            if (label < 0) return;
            const float* logits = frame.input<float>(0) + row * classes;
            const auto [largest, sum] = training_table().sum_exponentials(logits, classes);
            loss = std::log(sum) + (largest - logits[label]);
            hit = logits[label] == largest ? 1 : 0;
          })};
}

Kernel bind_cross_entropy_gradient(const Binding& binding) {
  if (!has_logits_and_labels(binding) || binding.input(2).dtype != DType::kFloat32) return {};
  const int64_t classes = binding.input(0).shape[1];
  const auto row = [classes](const Frame& frame, int64_t index) {
    const int64_t label = label_at(frame, index, classes);
    float* output = frame.output<float>() + index * classes;
    if (label < 0) {
      std::fill_n(output, classes, 0.0F);
      return;
    }
    table().softmax({classes, frame.input<float>(0) + index * classes, output});
    output[label] -= 1;
    table().binary(kernels::Binary::kMul, {output, false}, {frame.input<float>(2) + index, true}, output,
                   classes);
  };
  return {.name = "cross_entropy_gradient",
          .run = for_each_row_of(binding, classes, row),
          .overwritable = inputs_at(0)};
}

}  // namespace doppio::cpu::tuned
