#include "models/trained_weights.h"

#include <cmath>

#include "core/memory.h"
#include "models/dimensions.h"
#include "models/folder/tensors.h"
#include "nn/initializer.h"

namespace doppio::models {
namespace {

// The host holds the first and the last weights, wherever they are trained.
void expect_room_for(double parameters) {
  constexpr double kGibibyte = 1 << 30;
  const double needed = 2 * sizeof(float) * parameters;
  const auto free = static_cast<double>(available_memory());
  if (needed > free) {
    fail(Fault::kLimit, "training all of its weights needs over {:.1f} GiB, but this machine has {:.1f} free",
         needed / kGibibyte, free / kGibibyte);
  }
}

// The share of a ternary matrix's weights that are not zero; 0 for any other matrix.
double ternary_density(std::span<const float> weights) {
  float magnitude = 0;
  int64_t count = 0;
  for (const float weight : weights) {
    if (weight == 0) continue;
    if (count++ == 0) magnitude = std::abs(weight);
    if (std::abs(weight) != magnitude) return 0;
  }
  return static_cast<double>(count) / static_cast<double>(weights.size());
}

}  // namespace

TrainedWeights::TrainedWeights(Checkpoint& checkpoint, std::optional<NewLayers> fresh, bool is_ternary,
                               uint64_t seed)
    : StoredWeights(checkpoint.tensors, nn::Blocks::kAll),
      checkpoint_(checkpoint),
      fresh_(std::move(fresh)),
      is_ternary_(is_ternary || (fresh_ && fresh_->layout.ternary != Ternary::kNo)),
      seed_(seed) {
  if (!fresh_) {
    expect_room_for(static_cast<double>(Dimensions::read(checkpoint).parameter_count));
    return;
  }
  const Settings settings(checkpoint);
  const Layout& layout = fresh_->layout;
  const int64_t width = settings.size("embedding_length");
  const int64_t rows =
      layout.tokens.rows + layout.layers * (width / 2 + 2 * settings.size("feed_forward_length"));
  expect_room_for(static_cast<double>(rows) * static_cast<double>(width));

  // The Dimensions are read before any layer asks for a weight. They need the embeddings, and a tensor for
  // each layer.
  add_if_new("token_embd.weight", {layout.tokens.rows, width}, matrix_start());
  for (int64_t layer = 0; layer < layout.layers; ++layer)
    add_if_new(text("blk.{}.attn_norm.weight", layer), {width}, {.offset = 1});
}

bool TrainedWeights::has(const std::string& name) const {
  if (!fresh_ || StoredWeights::has(name)) return StoredWeights::has(name);
  if (name.ends_with(".bias")) return fresh_->layout.allows_bias(name);
  if (name == "output.weight") return !fresh_->layout.is_tied;
  return std::ranges::any_of(family_of(checkpoint_).new_modules, [&](std::string_view module) {
    return name.ends_with(text(".{}.weight", module));
  });
}

void TrainedWeights::add_if_new(const std::string& name, const Shape& shape, nn::Start start) {
  if (!fresh_ || checkpoint_.tensors.contains(name)) return;
  checkpoint_.tensors[name] = encode_floats(nn::draw_weights(seed_, name, shape, start).to_floats(), shape);
}

std::optional<EncodedTensor> TrainedWeights::blocks(const std::string& module, const Shape& shape) {
  const std::string name = module + ".weight";
  add_if_new(name, shape, matrix_start());
  const std::optional<EncodedTensor> stored = StoredWeights::blocks(module, shape);
  if (!stored || parameters_.contains(name)) return {};

  Parameter& parameter = parameters_[name] = {Tensor::allocate(DType::kFloat32, shape), true};
  const std::span weights(parameter.initial.data<float>(), parameter.initial.size());
  stored->decode_rows(0, shape[0], weights.data());
  if (!module.starts_with("blk.")) return {};
  const double density = ternary_density(weights);
  parameter.is_ternary = is_ternary_ || density > 0;
  if (density == 0) return {};
  // Rounding takes the mean magnitude for its scale, and must give this matrix again.
  for (float& weight : weights) weight /= static_cast<float>(density);
  return {};
}

Value* TrainedWeights::floats(Builder& builder, const std::string& name, const Shape& shape,
                              nn::Start start) {
  if (!parameters_.contains(name)) {
    add_if_new(name, shape, name.ends_with(".bias") ? nn::Start() : start);
    parameters_[name] = {Tensor::from(numbers(name, shape), shape)};
  }
  Value*& value = values_[name];
  if (value != nullptr) return value;
  const Parameter& parameter = parameters_.at(name);
  Value* constant = builder.constant(parameter.initial);
  constant->name = name;
  // The layers must not see a constant, or they would use its elements.
  return value = builder.op(parameter.is_ternary ? "doppio.Ternary" : "Identity", {constant});
}

}  // namespace doppio::models
