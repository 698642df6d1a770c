#include "llm/network.h"

#include <cmath>

#include "llm/tokenizer/keys.h"

namespace doppio::llm {
namespace {

void add_inputs(Graph& graph) {
  const Dim tokens = Dim::unknown();
  const Dim rows = Dim::unknown();
  const auto add = [&](const char* name, Dims shape, DType dtype = DType::kInt32) {
    graph.add_input(name, {.dtype = dtype, .shape = std::move(shape)});
  };
  add("tokens", {tokens});
  add("positions", {tokens});
  add("sequences", {tokens});
  add("starts", unknown_dims(1));
  add("block_table", unknown_dims(2));
  add("wanted_rows", {rows});
  add("sampling", {rows, Sample::kSettingCount}, DType::kFloat32);
  add("history", {rows, Dim::unknown()});
  add("exposed_rows", unknown_dims(1));
}

}  // namespace

Network::Network(const Checkpoint& checkpoint, const Dimensions& dimensions, const Adapter& adapter,
                 int64_t context)
    : checkpoint_(checkpoint),
      settings_(checkpoint),
      dimensions_(dimensions),
      adapter_(adapter),
      context_(context),
      builder_(*graph_, graph_->nodes().end(), folding_, "step") {}

Network::Network(const Checkpoint& checkpoint, const Dimensions& dimensions, const Adapter& adapter,
                 const CacheShape& cache)
    : Network(checkpoint, dimensions, adapter, cache.context) {
  cache_ = cache;
  add_inputs(*graph_);
  tokens_ = input(kTokens);
  positions_ = input(kPositions);
}

Network::Network(const Checkpoint& checkpoint, const Dimensions& dimensions, const Adapter& adapter,
                 WholeSequences sequences)
    : Network(checkpoint, dimensions, adapter, sequences.length) {
  const Term rows =
      term(graph_->add_input("tokens", {.dtype = DType::kInt32, .shape = Dims{Dim::unknown(), context_}}));
  tokens_ = rows.reshape({-1});
  positions_ = rows.positions(context_).cast(DType::kInt32).op("Expand", {rows.op("Shape")}).reshape({-1});
}

void Network::for_each_layer(FunctionRef<void(int64_t)> layer) {
  for (int64_t index = 0; index < dimensions_.layers; ++index) {
    layer_ = index;
    layer(index);
  }
  layer_.reset();
}

std::string Network::full(std::string_view name, std::string_view suffix) const {
  return layer_ ? text("blk.{}.{}{}", *layer_, name, suffix) : text("{}{}", name, suffix);
}

const EncodedTensor& Network::take(const std::string& name, const Shape& shape) {
  if (!has(name)) fail(Fault::kInvalidFile, "it has no tensor {}", name);
  const EncodedTensor& tensor = checkpoint_.tensors.at(name);
  if (tensor.shape != shape) {
    fail(Fault::kInvalidFile, "{} is {}, but the model's sizes make it {}", name, describe(tensor.shape),
         describe(shape));
  }
  used_.insert(name);
  return tensor;
}

Value* Network::vector(const std::string& name, int64_t size) {
  return graph_->add_constant(take(name, {size}).to_float32(), name);
}

Network::Matrix Network::matrix(std::string_view name, int64_t rows, int64_t columns) {
  Matrix result{full(name, ""), take(full(name), {rows, columns})};
  if (has(full(name, ".scale")))
    result.weight.scale *= take(full(name, ".scale"), {1}).to_float32().to_floats()[0];
  if (const auto update = adapter_.updates.find(result.name); update != adapter_.updates.end()) {
    result.down = graph_->add_constant(update->second.down, down_name(result.name));
    result.up = graph_->add_constant(update->second.up, up_name(result.name));
  }
  return result;
}

std::vector<float> Network::bias(std::string_view name, int64_t size) {
  return has(full(name, ".bias")) ? take(full(name, ".bias"), {size}).to_float32().to_floats()
                                  : std::vector<float>();
}

Network::Matrix Network::projection(std::string_view name, int64_t rows, int64_t columns) {
  Matrix result = matrix(name, rows, columns);
  result.bias = bias(name, rows);
  return result;
}

Term Network::op(const std::string& name, std::string_view op, Values inputs, Attributes attributes) {
  Builder named(*graph_, graph_->nodes().end(), folding_, name);
  Value* result = named.op(op, std::move(inputs), std::move(attributes));
  result->name = name;
  return term(result);
}

Term Network::rows_of(const Matrix& matrix, Value* rows, float scale) {
  const BlockRows attributes{matrix.weight.encoding, matrix.weight.scale * scale};
  return op(matrix.name, "doppio.BlockRows", {graph_->add_constant(matrix.weight.bytes), rows},
            attributes.write());
}

Term Network::embed_tokens(float scale) {
  return rows_of(matrix("token_embd", dimensions_.vocabulary, dimensions_.width), tokens_, scale);
}

Term Network::embed_positions() {
  if (context_ > dimensions_.trained_context) {
    reject("the context can be at most {} tokens: the model has no embedding for a later position",
           dimensions_.trained_context);
  }
  // Padding has position -1.
  const Term positions = term(positions_).op("Max", {term(positions_).scalar(0)});
  return rows_of(matrix("position_embd", dimensions_.trained_context, dimensions_.width), positions, 1);
}

int64_t Network::rotated_count() const {
  const int64_t count = settings_.size("rope.dimension_count", dimensions_.head_depth);
  if (count % 2 != 0 || count > dimensions_.head_depth) {
    fail(Fault::kInvalidFile, "{} numbers of a head of {} cannot be rotated in pairs", count,
         dimensions_.head_depth);
  }
  return count;
}

Rotation Network::tabulate(const Frequencies& frequencies, bool is_interleaved) {
  const Term positions = term(positions_).cast(DType::kFloat32).unsqueeze({1});
  const Term angles = positions * positions.constant(Tensor::from(frequencies.radians));
  return {angles.op("Cos") * frequencies.amplitude, angles.op("Sin") * frequencies.amplitude, is_interleaved};
}

Rotation Network::rotation(bool is_interleaved, std::optional<float> base) {
  const int64_t count = rotated_count();
  const auto read = [&](const char* name) {
    return has(full(name)) ? take(full(name), {count / 2}).to_float32().to_floats() : std::vector<float>();
  };
  const std::vector<float> near = read("rope_factors_short");
  const std::vector<float> far = read("rope_factors_long");
  std::vector<float> divisors = read("rope_freqs");
  if (divisors.empty()) divisors = context_ > dimensions_.usual_context ? far : near;
  if (!base) base = settings_.real("rope.freq_base", 10000);
  return tabulate(scaled_frequencies(settings_, *base, count, divisors), is_interleaved);
}

Rotation Network::rotation_with_base(float base) {
  return tabulate(plain_frequencies(base, rotated_count()), false);
}

Integers Network::windows(int64_t period, int64_t usual) const {
  Integers windows(dimensions_.layers);
  if (settings_.real("attention.sliding_window", static_cast<float>(usual)) == 0) return windows;

  const bool is_listed = settings_.has("attention.sliding_layers");
  const std::vector<bool> slides =
      settings_.layer_pattern(is_listed ? "attention.sliding_layers" : "attention.sliding_window_pattern",
                              dimensions_.layers, period);
  const int64_t window = settings_.size("attention.sliding_window", usual);
  std::transform(slides.begin(), slides.end(), windows.begin(),
                 [&](bool is_sliding) { return is_sliding ? window : 0; });
  return windows;
}

Term Network::rms_norm(const Term& x, std::string_view name) {
  return op(full(name, ""), "RMSNormalization", {x, vector(full(name), dimensions_.width)},
            {{"epsilon", epsilon()}});
}

Term Network::layer_norm(const Term& x, std::string_view name) {
  return op(full(name, ""), "LayerNormalization",
            {x, vector(full(name), dimensions_.width), vector(full(name, ".bias"), dimensions_.width)},
            {{"epsilon", settings_.real("attention.layer_norm_epsilon")}});
}

Term Network::product(const Term& x, const std::vector<Matrix>& matrices, const Around& around,
                      bool is_gated) {
  BlockLinear linear{{},      {}, around.norm.empty() ? 0 : epsilon(), around.activation, around.is_squared,
                     is_gated};
  Values inputs = {x, nullptr, nullptr, around.residual};
  if (!around.norm.empty())
    inputs[BlockLinear::kNorm] = vector(full(around.norm), matrices[0].weight.shape[1]);

  std::vector<float> biases;
  bool has_bias = false;
  bool is_fused = cache_.has_value();
  for (const auto& [name, weight, bias, down, up] : matrices) {
    is_fused &= down == nullptr;
    linear.encodings.push_back(weight.encoding);
    linear.scales.push_back(weight.scale);
    inputs.push_back(graph_->add_constant(weight.bytes, name));

    has_bias |= !bias.empty();
    biases.insert(biases.end(), bias.begin(), bias.end());
    if (bias.empty()) biases.resize(biases.size() + weight.shape[0]);
  }
  // A gated BlockLinear takes no bias, so each of its two products gets its own.
  if (has_bias && is_gated) is_fused = false;
  if (has_bias && !is_gated) inputs[BlockLinear::kBias] = graph_->add_constant(Tensor::from(biases));
  if (is_fused) return op(matrices[0].name, "doppio.BlockLinear", std::move(inputs), linear.write());

  Builder named(*graph_, graph_->nodes().end(), folding_, matrices[0].name);
  return term(linear.spell(named, inputs, [&](Value* normalized, size_t index) -> Value* {
    const Matrix& matrix = matrices[index];
    const Term result = multiply(term(normalized), matrix, inputs[BlockLinear::kFirstWeight + index]);
    return is_gated && !matrix.bias.empty() ? result + result.constant(Tensor::from(matrix.bias)) : result;
  }));
}

// An update is not merged into the weight, which would have to be rounded again.
Term Network::multiply(const Term& x, const Matrix& matrix, Value* bytes) {
  const BlockLinear bare{{matrix.weight.encoding}, {matrix.weight.scale}};
  const Term base =
      op(matrix.name, "doppio.BlockLinear", {x, nullptr, nullptr, nullptr, bytes}, bare.write());
  if (matrix.down == nullptr) return base;
  const Attributes transposed = {{"transposed", 1}};
  const Term narrow = op(matrix.name + ".down", "doppio.Linear", {x, matrix.down}, transposed);
  const double scale = adapter_.updates.at(matrix.name).scale;
  return op(matrix.name + ".up", "doppio.Linear", {narrow * scale, matrix.up}, transposed) + base;
}

Term Network::attention(Term& x, const Term& source, std::string_view norm, const AttentionStyle& style) {
  const int64_t width = dimensions_.width;
  const int64_t heads = layer_sizes().heads;
  const int64_t kv_heads = layer_sizes().kv_heads;
  const int64_t depth = dimensions_.head_depth;
  const std::vector<Matrix> matrices =
      has(full("attn_qkv")) ? std::vector{projection("attn_qkv", (heads + 2 * kv_heads) * depth, width)}
                            : std::vector{projection("attn_q", heads * depth, width),
                                          projection("attn_k", kv_heads * depth, width),
                                          projection("attn_v", kv_heads * depth, width)};
  const float scale = settings_.real("attention.scale", style.scale);
  const PagedAttention attention{heads,
                                 kv_heads,
                                 depth,
                                 scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(depth)),
                                 style.window,
                                 style.soft_cap,
                                 style.rotation.is_interleaved,
                                 style.normalizes_heads ? epsilon() : 0,
                                 cache_ ? cache_->dtype : DType::kFloat32};
  const auto head_norm = [&](const char* name) {
    return style.normalizes_heads ? vector(full(name), attention.depth) : nullptr;
  };
  Values inputs = {product(source, matrices, {.norm = norm})};
  inputs.resize(PagedAttention::kCosines);
  inputs.insert(inputs.end(), {style.rotation.cosines, style.rotation.sines, head_norm("attn_q_norm"),
                               head_norm("attn_k_norm")});
  if (!cache_) {
    Builder named(*graph_, graph_->nodes().end(), folding_, full("attention", ""));
    return term(attention.spell_uncached(named, inputs, context_));
  }

  inputs[PagedAttention::kCache] =
      graph_->add_state(full("cache", ""), DType::kUint8, {cache_->pages, attention.page_bytes()});
  inputs[PagedAttention::kPositions] = positions_;
  inputs[PagedAttention::kSequences] = input(kSequences);
  inputs[PagedAttention::kStarts] = input(kStarts);
  inputs[PagedAttention::kBlockTable] = input(kBlockTable);
  const Term result =
      op(full("attention", ""), "doppio.PagedAttention", std::move(inputs), attention.write());
  if (layer_ != dimensions_.layers - 1) return result;

  x = x.gather(input(kWantedRows), 0);
  return result.gather(input(kWantedRows), 0);
}

Term Network::attention_output(const Term& x, const Around& around) {
  return product(x,
                 {projection("attn_output", dimensions_.width, layer_sizes().heads * dimensions_.head_depth)},
                 around);
}

Term Network::feed_forward_up(const Term& x, const Around& around) {
  return product(x, {projection("ffn_up", layer_sizes().feed_forward_width, dimensions_.width)}, around);
}

Term Network::feed_forward_gated(const Term& x, const Around& around) {
  const int64_t rows = layer_sizes().feed_forward_width;
  if (has(full("ffn_gate"))) {
    return product(
        x, {projection("ffn_gate", rows, dimensions_.width), projection("ffn_up", rows, dimensions_.width)},
        around, true);
  }
  // One matrix holds the gate's rows, then the others.
  std::vector<Matrix> halves(2, projection("ffn_up", 2 * rows, dimensions_.width));
  for (int64_t half = 0; half < 2; ++half) {
    EncodedTensor& weight = halves[half].weight;
    weight.shape[0] = rows;
    weight.bytes = weight.bytes.rows(half * rows, (half + 1) * rows);
    std::vector<float>& biases = halves[half].bias;
    if (!biases.empty()) biases = {biases.begin() + half * rows, biases.begin() + (half + 1) * rows};
    Value*& up = halves[half].up;
    if (up != nullptr) up = term(up).slice(0, half * rows, (half + 1) * rows);
  }
  return product(x, halves, around, true);
}

Term Network::feed_forward_down(const Term& x, const Around& around) {
  return product(x, {projection("ffn_down", dimensions_.width, layer_sizes().feed_forward_width)}, around);
}

Term Network::logits(const Term& x, std::string_view norm) {
  const char* name = has("output.weight") ? "output" : "token_embd";
  Matrix head = matrix(name, dimensions_.vocabulary, dimensions_.width);
  head.name = "output";
  head.bias = bias("output", dimensions_.vocabulary);
  return product(x, {head}, {.norm = norm});
}

Term Network::without_suppressed(const Term& logits) {
  constexpr float kHopeless = -1e9;  // Sample takes an infinite logit for a fault.
  if (!checkpoint_.metadata.has(keys::kSuppressed)) return logits;
  std::vector<float> penalties(dimensions_.vocabulary);
  for (const int64_t id : checkpoint_.metadata.integers(keys::kSuppressed)) {
    if (id >= 0 && id < dimensions_.vocabulary) penalties[id] = kHopeless;
  }
  return logits + logits.constant(Tensor::from(penalties));
}

std::shared_ptr<Graph> Network::finish(const Term& logits) {
  for (const auto& [name, tensor] : checkpoint_.tensors) {
    if (used_.contains(name)) continue;
    fail(Fault::kUnsupported,
         "it has a tensor {}, which is no part of the {} architecture as doppio knows it", name,
         settings_.architecture());
  }
  settings_.refuse_unread();
  if (!cache_) {
    graph_->add_output(logits.reshape({-1, context_, dimensions_.vocabulary}));
    graph_->sweep();
    return graph_;
  }
  graph_->add_output(
      op("sampled", "doppio.Sample", {without_suppressed(logits), input(kSampling), input(kHistory)}, {}));
  graph_->add_output(op("logits", "Gather", {logits, input(kExposedRows)}, {}));
  return graph_;
}

}  // namespace doppio::llm
