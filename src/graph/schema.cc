#include "graph/schema.h"

#include "core/convert.h"

namespace doppio {
namespace {

void check_shape(const Dims& dims) {
  Shape known;
  known.reserve(dims.size());
  for (const Dim& dim : dims) known.push_back(dim.is_known() ? dim.value() : 1);
  element_count(known);
}

// The number of elements, if it is known.
std::optional<int64_t> size_of(const Facts& facts) {
  if (!facts.shape) return std::nullopt;
  const Dim size = product(*facts.shape);
  return size.is_known() ? std::optional(size.value()) : std::nullopt;
}

}  // namespace

const Facts& Inference::input(size_t index) const {
  if (!has(index)) reject("input {} cannot be omitted", index);
  return *inputs_[index];
}

const Dims& Inference::shape(size_t index) const {
  const Facts& facts = input(index);
  if (!facts.shape) reject("input {} must be a tensor", index);
  return *facts.shape;
}

const Dims& Inference::shape(size_t index, int rank) const {
  const Dims& dims = shape(index);
  if (std::ssize(dims) != rank) reject("input {} must have {} dimensions, not {}", index, rank, dims.size());
  return dims;
}

std::optional<Dims> Inference::content(size_t index) const {
  const Facts& facts = input(index);
  if (facts.content) return facts.content;
  const std::optional<int64_t> size = size_of(facts);
  if (!size || *size > static_cast<int64_t>(kMaxContent)) return std::nullopt;
  if (facts.constant) return to_dims(facts.constant.to_integers());
  return unknown_dims(*size);
}

std::optional<Integers> Inference::integers(size_t index) const {
  const Facts& facts = input(index);
  if (facts.constant) return facts.constant.to_integers();
  if (facts.content) return to_shape(*facts.content);
  if (size_of(facts) == 0) return Integers();
  return std::nullopt;
}

std::optional<std::vector<double>> Inference::reals(size_t index) const {
  const Facts& facts = input(index);
  if (facts.constant) return facts.constant.to_doubles();
  if (size_of(facts) == 0) return std::vector<double>();
  return std::nullopt;
}

void Inference::set_dtype(DType dtype, size_t index) {
  if (index < outputs_.size()) outputs_[index].dtype = dtype;
}

void Inference::set_shape(Dims shape, size_t index) {
  if (index < outputs_.size()) outputs_[index].shape = std::move(shape);
}

std::vector<Facts> infer(const Node& node, std::span<const Facts* const> inputs) {
  const Schema& schema = *node.schema;
  std::vector<Facts> outputs(node.outputs.size());
  if (!inputs.empty() && inputs[0] != nullptr) {
    for (Facts& output : outputs) {
      output.dtype = inputs[0]->dtype;
      output.item_dtype = inputs[0]->item_dtype;
      output.is_optional = schema.has(kView) && inputs[0]->is_optional;
    }
  }

  Inference inference(node, inputs, outputs);
  if (schema.types != nullptr) schema.types(inference);

  const auto has_rank = [](const Facts* input) { return input == nullptr || input->shape.has_value(); };
  if (schema.shapes != nullptr &&
      (schema.has(kAcceptsUnranked) || std::all_of(inputs.begin(), inputs.end(), has_rank))) {
    schema.shapes(inference);
  }

  for (Facts& output : outputs) {
    if (output.shape) check_shape(*output.shape);
    if (output.content && size_of(output) != std::ssize(*output.content)) output.content.reset();
  }
  return outputs;
}

Tensor constant_from_content(const Facts& facts) {
  if (!facts.content || !facts.shape || !is_integer(facts.dtype)) return {};
  const std::optional<Integers> elements = to_shape(*facts.content);
  const std::optional<Shape> shape = to_shape(*facts.shape);
  if (!elements || !shape) return {};
  return convert(Tensor::from(*elements, *shape), facts.dtype);
}

void rethrow_at(const Error& error, const Node& node, std::span<const Facts* const> inputs) {
  constexpr size_t kMostListed = 12;
  if (error.fault() == Fault::kCancelled) throw error;
  std::string context = describe(node);
  for (size_t index = 0; index < std::min(inputs.size(), kMostListed); ++index) {
    context += index == 0 ? " on " : ", ";
    context += inputs[index] != nullptr ? describe(*inputs[index]) : "nothing";
  }
  error.rethrow_in(context);
}

}  // namespace doppio
