#include "runtime/band_rule.h"

#include "graph/operators/fused.h"
#include "graph/passes/passes.h"
#include "runtime/mapped_weights.h"

namespace doppio {
namespace {

int64_t rows_in(const Operand& operand) {
  return element_count(operand.shape, 0, std::max(operand.rank() - 1, 0));
}

int64_t reach_of(const Window& window) { return (window.kernel[0] - 1) * window.dilations[0] + 1; }

bool works_on_rows(const Node& node, int rank) {
  if (is_one_of(node, {"Concat", "LayerNormalization", "RMSNormalization", "Softmax", "Split"})) {
    const int64_t axis = node.attributes.integer("axis", node.is("Split") ? 0 : -1);
    return axis == -1 || axis == rank - 1;
  }
  return (node.schema->has(kElementwise) && !node.schema->has(kRandom)) ||
         is_one_of(node, {"doppio.GatedHalves", "doppio.Linear", "doppio.PointwiseConv",
                          "doppio.QuantizedAdd", "doppio.QuantizedLinear"});
}

std::optional<Window> window_in(const Step& step) {
  const Node& node = *step.node;
  const bool convolves = is_one_of(node, {"doppio.Conv", "doppio.QuantizedConv"});
  if (!convolves && !is_one_of(node, {"doppio.AveragePool", "doppio.MaxPool"})) return std::nullopt;
  if (node.attributes.flag("ceil_mode")) return std::nullopt;
  const std::span<const int64_t> kernel = convolves ? std::span(step.types[fused::kWeight].shape).subspan(2)
                                                    : std::span(node.attributes.integers("kernel_shape"));
  Window window =
      resolve_window(node.attributes, std::span(step.types[0].shape).subspan(1, kernel.size()), kernel);
  // A band of nothing but padding would have no input.
  if (std::max(window.pads_begin[0], window.pads_end[0]) >= reach_of(window)) return std::nullopt;
  return window;
}

}  // namespace

std::optional<BandRule> BandRule::of(const Step& step) {
  const Kernel& kernel = step.kernel;
  // A kernel with variants was chosen for its size.
  if (step.node == nullptr || step.types.empty() || kernel.variants > 1 || !kernel.updates_in_place.empty())
    return std::nullopt;
  const Node& node = *step.node;
  const Operand& output = step.types[step.input_count];
  BandRule rule = {.roles = {}, .window = window_in(step), .rows = rows_in(output)};
  if (rule.rows < 2 || (!rule.window && !works_on_rows(node, output.rank()))) return std::nullopt;
  if (rule.window) {
    rule.images = output.shape[0];
    if (rule.rows != step.types[0].shape[0] * element_count(rule.window->output)) return std::nullopt;
  }

  const bool has_weights = node.op().ends_with("Conv") || node.op().ends_with("Linear");
  if (has_weights && !contains(kernel.captured, fused::kWeight)) return std::nullopt;
  for (size_t index = 0; index < step.types.size(); ++index) {
    const Operand& operand = step.types[index];
    const int64_t rows = rows_in(operand);
    Role role = kByLines;
    if (operand.dtype == DType::kUndefined || (has_weights && index == fused::kWeight) ||
        (rows == 1 && !rule.slides_over(index))) {
      role = kWhole;
    } else if (operand.constant || operand.size() == 0 || bit_count(operand.dtype) % 8 != 0 ||
               operand.dtype == DType::kString) {
      return std::nullopt;
    } else if (rows != rule.rows && !rule.slides_over(index)) {
      if (operand.rank() != output.rank() || operand.shape[0] != rows) return std::nullopt;
      role = kForEachImage;
      rule.images = rows;
    }
    rule.roles.push_back(role);
  }
  return rule;
}

int64_t BandRule::reach_over(size_t operand) const { return slides_over(operand) ? reach_of(*window) : 1; }

Lines BandRule::read_by(Lines output, size_t operand) const {
  if (!slides_over(operand)) return output;
  const int64_t first = output.first * window->strides[0] - window->pads_begin[0];
  const int64_t end = first + (output.count() - 1) * window->strides[0] + reach_of(*window);
  return {std::max<int64_t>(first, 0), std::min(end, window->input[0])};
}

std::pair<int64_t, int64_t> BandRule::padding_of(Lines output) const {
  if (!window) return {0, 0};
  const int64_t above = std::max<int64_t>(window->pads_begin[0] - output.first * window->strides[0], 0);
  const int64_t height = (output.count() - 1) * window->strides[0] + reach_of(*window);
  return {above, height - above - read_by(output, 0).count()};
}

Kernel BandRule::bind(const Environment& environment, const Step& step, Lines output, int64_t all_lines,
                      int64_t all_images) const {
  std::vector<Operand> types(step.types.begin(), step.types.end());
  for (size_t index = 0; index < types.size(); ++index) {
    Shape& shape = types[index].shape;
    if (roles[index] == kWhole) continue;
    if (roles[index] == kByLines && window) {
      shape = slides_over(index) ? shape : step.types.back().shape;
      shape[1] = read_by(output, index).count();
      shape[0] = 1;
      continue;
    }
    std::fill(shape.begin(), shape.end() - 1, 1);
    if (roles[index] == kByLines) shape[shape.size() - 2] = rows / all_images / all_lines * output.count();
  }

  Node node = *step.node;
  if (window) {
    Integers pads = window->pads_begin;
    pads.insert(pads.end(), window->pads_end.begin(), window->pads_end.end());
    std::tie(pads[0], pads[window->rank()]) = padding_of(output);
    node.attributes.erase("auto_pad");
    node.attributes.set({"pads", pads});
  }
  return bind_again(environment, node, types, one_thread());
}

const Threads& one_thread() {
  static const Threads threads(1);
  return threads;
}

Kernel bind_again(const Environment& environment, const Node& node, std::span<const Operand> types,
                  const Threads& threads) {
  Tensors unverified;
  Kernel kernel =
      environment.cpu().bind({node, types.first(node.inputs.size()), types.subspan(node.inputs.size()),
                              threads, environment.weights(), environment.tuning(), &unverified});
  if (kernel) verify_after_first_run(std::move(unverified), threads, kernel);
  return kernel;
}

}  // namespace doppio
