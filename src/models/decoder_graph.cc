#include "models/decoder_graph.h"

#include "graph/operators/language.h"
#include "graph/passes/passes.h"
#include "models/rotary.h"
#include "nn/activation.h"
#include "nn/linear.h"
#include "nn/norm.h"
#include "text/tokenizer/keys.h"

namespace doppio::models {
namespace {

int64_t checked_pairs(int64_t count, int64_t depth) {
  if (count % 2 != 0 || count > depth)
    fail(Fault::kInvalidFile, "{} numbers of a head of {} cannot be rotated in pairs", count, depth);
  return count;
}

}  // namespace

Block::Block(DecoderGraph& model, int64_t index)
    : model_(model),
      index_(index),
      scope_(model.root_ / "blk" / index),
      sizes_(model.dimensions_.of_layer(index)) {}

int64_t Block::rows_of(std::string_view module) const { return model_.rows_of((scope_ / module).path()); }

int64_t Block::checked(int64_t size, const char* what) const {
  if (size < 1) fail(Fault::kInvalidFile, "layer {} must have a {} of at least 1", index_, what);
  return size;
}

Term Block::rms_norm(std::string_view name, const Term& x) const {
  return model_.rms_norm((scope_ / name).path(), x);
}

Term Block::layer_norm(std::string_view name, const Term& x) const {
  return model_.layer_norm((scope_ / name).path(), x);
}

Term Block::head_norm(std::string_view name, const Term& x) const {
  return nn::head_norm(scope_ / name, x, sizes_.head_depth, model_.rms_epsilon());
}

nn::Heads Block::project(const Term& x) const {
  const int64_t queries = checked(sizes_.heads, "head_count") * sizes_.head_depth;
  const int64_t keys = checked(sizes_.kv_heads, "head_count_kv") * sizes_.head_depth;
  if (!(scope_ / "attn_qkv").has()) {
    return {nn::linear(scope_ / "attn_q", x, queries), nn::linear(scope_ / "attn_k", x, keys),
            nn::linear(scope_ / "attn_v", x, keys)};
  }
  const std::vector<Term> parts = nn::linears(scope_ / "attn_qkv", x, {queries, keys, keys});
  return {parts[0], parts[1], parts[2]};
}

std::pair<nn::Heads, Term> Block::project_with_gates(const Term& x) const {
  const int64_t depth = sizes_.head_depth;
  const int64_t queries = checked(sizes_.heads, "head_count") * depth;
  const int64_t keys = checked(sizes_.kv_heads, "head_count_kv") * depth;
  const Term joined =
      nn::linear(scope_ / "attn_q", x, 2 * queries)
          .op("Concat", {nn::linear(scope_ / "attn_k", x, keys), nn::linear(scope_ / "attn_v", x, keys)},
              {{"axis", 1}});
  const Term pairs = joined.slice(1, 0, 2 * queries).reshape_keeping({0, sizes_.heads, 2 * depth});
  const auto half = [&](int64_t first) {
    return pairs.slice(2, first, first + depth).reshape_keeping({0, queries});
  };
  return {{half(0), joined.slice(1, 2 * queries, 2 * queries + keys),
           joined.slice(1, 2 * queries + keys, 2 * (queries + keys))},
          half(depth)};
}

Term Block::attend(const nn::Heads& heads, const AttentionStyle& style) const {
  const float scale = model_.settings_.real("attention.scale", style.scale);
  return model_.step_.attend(scope_, heads,
                             {sizes_.head_depth, scale, style.window, style.soft_cap, style.sinks,
                              style.sees_whole_images, style.selected});
}

Term Block::output(const Term& x) const {
  return nn::linear(scope_ / "attn_output", x, model_.dimensions_.width);
}

Term Block::up(const Term& x, std::string_view activation) const {
  return nn::activate(
      nn::linear(scope_ / "ffn_up", x, checked(sizes_.feed_forward_width, "feed_forward_length")),
      activation);
}

Term Block::gate(const Term& x, std::string_view activation) const {
  const int64_t width = checked(sizes_.feed_forward_width, "feed_forward_length");
  // One matrix may hold the gate's rows, then the others.
  const std::vector<Term> halves =
      (scope_ / "ffn_gate").has()
          ? std::vector{nn::linear(scope_ / "ffn_gate", x, width), nn::linear(scope_ / "ffn_up", x, width)}
          : nn::linears(scope_ / "ffn_up", x, {width, width});
  return nn::activate(halves[0], activation) * halves[1];
}

Term Block::down(const Term& x) const { return nn::linear(scope_ / "ffn_down", x, model_.dimensions_.width); }

Term Block::experts(const Term& x, const nn::Mixture& mixture, Value* addend, Value* routed) const {
  if (!model_.step_.has_cache()) fail(Fault::kUnsupported, "a model with experts cannot be trained");
  return nn::experts(scope_, mixture, x, routed != nullptr ? x.with(routed) : x, addend);
}

Term Block::shared_expert(const Term& x, std::string_view activation) const {
  const int64_t width = checked(rows_of("ffn_up_shexp"), "shared expert's width");
  const bool is_gated = has("ffn_gate_shexp");
  Term hidden =
      nn::activate(nn::linear(scope_ / (is_gated ? "ffn_gate_shexp" : "ffn_up_shexp"), x, width), activation);
  if (is_gated) hidden = hidden * nn::linear(scope_ / "ffn_up_shexp", x, width);
  return nn::linear(scope_ / "ffn_down_shexp", hidden, model_.dimensions_.width);
}

// Files have the gate as a matrix of one row, or as a vector.
Term Block::gated_shared_expert(const Term& x) const {
  const int64_t width = x->dim(1).value();
  const Shape shape = rows_of("ffn_gate_inp_shexp") == width ? Shape{width} : Shape{1, width};
  const Term gate = (x * scope_.parameter("ffn_gate_inp_shexp.weight", shape)).reduce("ReduceSum", {1});
  return shared_expert(x, "silu") * nn::activate(gate, "sigmoid");
}

const Family& decoder_family_of(const Checkpoint& checkpoint) {
  const Family& family = family_of(checkpoint);
  if (family.decoder == nullptr)
    fail(Fault::kUnsupported, "it is a {} model, which does not generate text", family.architecture);
  return family;
}

template <typename Tokens>
DecoderGraph::DecoderGraph(const Checkpoint& checkpoint, nn::StoredWeights& weights, const Tokens& tokens)
    : checkpoint_(checkpoint),
      family_(decoder_family_of(checkpoint)),
      settings_(checkpoint),
      dimensions_(Dimensions::read(checkpoint)),
      weights_(weights),
      graph_(std::make_shared<Graph>()),
      step_(*graph_, builder_, tokens) {}

BuiltDecoder DecoderGraph::build(const Checkpoint& checkpoint, const Adapter& adapter,
                                 const nn::CacheShape& cache, Part part, bool fuses) {
  nn::StoredWeights weights(checkpoint.tensors, nn::Blocks::kAll, adapter.updates);
  DecoderGraph model(checkpoint, weights, cache);
  const Head head = model.family_.decoder(model);
  nn::Step& step = model.step_;
  const Term rows = model.apply_head({step.wanted_rows(head.rows), head.soft_cap, head.scale}, part);
  (model.root_ / "logits").enter();
  model.graph_->add_output(rows.gather(step.input(nn::kExposedRows), 0));
  if (gives_logits(part)) {
    (model.root_ / "sampled").enter();
    const Term sampled = model.without_suppressed(rows).op(
        "doppio.Sample", {step.input(nn::kSampling), step.input(nn::kHistory), step.input(nn::kAllowed),
                          step.input(nn::kBiased), step.input(nn::kBiases)});
    model.graph_->add_output(sampled);
    if (part == Part::kWithDraftHead) model.graph_->add_output(model.guess_further(head, sampled));
  }
  const int64_t row_width = rows->dim(1).value();
  model.finish();
  if (fuses) fuse_blocks(*model.graph_, model.no_folding_);
  return {model.graph_, model.step_.states(), row_width, model.step_.inputs(), model.step_.all_host_rows()};
}

std::shared_ptr<Graph> DecoderGraph::build(const Checkpoint& checkpoint, nn::StoredWeights& weights,
                                           nn::WholeSequences sequences) {
  DecoderGraph model(checkpoint, weights, sequences);
  const Term logits = model.apply_head(model.family_.decoder(model), Part::kWhole);
  model.graph_->add_output(logits.reshape({-1, sequences.length, model.dimensions_.vocabulary}));
  model.finish();
  return model.graph_;
}

Term DecoderGraph::apply_head(const Head& head, Part part) {
  if (gives_logits(part)) {
    const nn::Scope output = root_ / "output";
    const Term logits = nn::tied_linear(output, output.has() ? output : root_ / "token_embd", head.rows,
                                        dimensions_.vocabulary) *
                        head.scale;
    return head.soft_cap != 0 ? (logits / head.soft_cap).op("Tanh") * head.soft_cap : logits;
  }
  weights_.ignore("output.");
  weights_.ignore("cls.");
  if (part == Part::kHiddenStates) return head.rows;
  if (!weights_.has("cls.output.weight")) fail(Fault::kUnsupported, "it has no classification head");
  return nn::linear(root_ / "cls.output", head.rows, weights_.rows_of("cls.output.weight"));
}

// DeepSeek-V3's multi-token prediction. A layer of its own reads each token's last hidden state beside the
// next token's embedding. It shares the embeddings and the output's weights, of which a file may have copies.
Term DecoderGraph::guess_further(const Head& head, const Term& sampled) {
  const Block block(*this, dimensions_.layers);
  if (!head.layer || !block.has("nextn.eh_proj"))
    fail(Fault::kUnsupported, "it has no multi-token head that doppio can run");
  const Term embedded = look_up(step_.following_tokens(sampled), 1);
  const Term joined =
      block.rms_norm("nextn.enorm", embedded).concat(block.rms_norm("nextn.hnorm", head.rows), 1);
  const Term x = head.layer(block, nn::linear(block.scope() / "nextn.eh_proj", joined, dimensions_.width));
  const Term normed = block.has("nextn.shared_head_norm") ? block.rms_norm("nextn.shared_head_norm", x)
                                                          : rms_norm("output_norm", x);
  const Term logits =
      apply_head({step_.wanted_rows(normed, nn::kGuessedRows), head.soft_cap, head.scale}, Part::kWhole);

  (root_ / "guessed").enter();
  const Term settings = step_.input(nn::kGuessSampling);
  const Term no_numbers = settings.slice(1, 0, 0);
  const Term no_tokens = no_numbers.cast(DType::kInt32);
  return logits.op("doppio.Sample", {settings, no_tokens, no_tokens, no_tokens, no_numbers});
}

Term DecoderGraph::without_suppressed(const Term& logits) const {
  constexpr float kHopeless = -1e9;  // Finite, in case a constraint allows no other.
  if (!checkpoint_.metadata.has(tokenizers::keys::kSuppressed)) return logits;
  std::vector<float> penalties(dimensions_.vocabulary);
  for (const int64_t id : checkpoint_.metadata.integers(tokenizers::keys::kSuppressed)) {
    if (id >= 0 && id < dimensions_.vocabulary) penalties[id] = kHopeless;
  }
  return logits + logits.constant(Tensor::from(penalties));
}

void DecoderGraph::finish() {
  // Only a draft head uses any of the layers that predict further tokens.
  const int64_t unused_layers =
      std::min(settings_.count("nextn_predict_layers"), std::ssize(checkpoint_.tensors));
  for (int64_t layer = 0; layer < unused_layers; ++layer)
    weights_.ignore(text("blk.{}.", dimensions_.layers + layer));
  weights_.refuse_unused(settings_.architecture());
  settings_.refuse_unread();
  graph_->sweep();
}

std::vector<Block> DecoderGraph::blocks() {
  std::vector<Block> blocks;
  blocks.reserve(dimensions_.layers);
  for (int64_t index = 0; index < dimensions_.layers; ++index) blocks.emplace_back(*this, index);
  return blocks;
}

Term DecoderGraph::look_up(const Term& tokens, float scale) const {
  const auto rows_of = (root_ / "output").has() ? nn::table_rows : nn::embedding;
  return rows_of(root_ / "token_embd", tokens, {dimensions_.vocabulary, dimensions_.width}, scale);
}

Term DecoderGraph::embed_tokens(float scale) {
  const Term rows = look_up(step_.tokens(), scale);
  return takes_images() ? step_.with_images(rows) : rows;
}

Head DecoderGraph::stack(std::function<Term(const Block&, Term)> layer) {
  Term x = embed_tokens();
  for (const Block& block : blocks()) x = layer(block, x);
  return {.rows = rms_norm("output_norm", x), .layer = std::move(layer)};
}

Term DecoderGraph::embed_positions() {
  if (step_.context() > dimensions_.trained_context) {
    reject("the context can be at most {} tokens: the model has no embedding for a later position",
           dimensions_.trained_context);
  }
  const Term positions = step_.positions().op("Max", {step_.positions().scalar(0)});
  return nn::embedding(root_ / "position_embd", positions, {dimensions_.trained_context, dimensions_.width});
}

Term DecoderGraph::rms_norm(std::string_view name, const Term& x) const {
  return nn::rms_norm(root_ / name, x, rms_epsilon());
}

Term DecoderGraph::layer_norm(std::string_view name, const Term& x) const {
  return nn::layer_norm(root_ / name, x, settings_.real("attention.layer_norm_epsilon"));
}

int64_t DecoderGraph::rotated_count() const {
  return checked_pairs(settings_.size("rope.dimension_count", dimensions_.head_depth),
                       dimensions_.head_depth);
}

// The axes take turns, until the second and third have had their shares.
Integers DecoderGraph::axes_of_pairs(int64_t pairs) const {
  constexpr int64_t kAxes = 3;
  const Integers shares = checkpoint_.metadata.integers(settings_.full("rope.dimension_sections"));
  if (std::ssize(shares) < kAxes)
    fail(Fault::kInvalidFile, "rope.dimension_sections must have three entries");
  Integers axes;
  for (int64_t pair = 0; pair < pairs; ++pair)
    axes.push_back(pair / kAxes < shares[pair % kAxes] ? pair % kAxes : 0);
  return axes;
}

nn::Rotation DecoderGraph::rotation(const RotationStyle& style) {
  const int64_t count = rotated_count();
  const auto read = [&](const char* name) {
    return weights_.has(name) ? weights_.numbers(name, {count / 2}) : std::vector<float>();
  };
  const std::vector<float> near = read("rope_factors_short.weight");
  const std::vector<float> far = read("rope_factors_long.weight");
  std::vector<float> divisors = read("rope_freqs.weight");
  if (divisors.empty()) divisors = step_.context() > dimensions_.usual_context ? far : near;
  const float base = style.base ? *style.base : settings_.real("rope.freq_base", 10000);
  const nn::Frequencies frequencies = scaled_frequencies(settings_, base, count, divisors);
  if (style.has_three_axes)
    return {step_.input(nn::kPlaces), axes_of_pairs(count / 2), frequencies, dimensions_.head_depth};
  return {step_.positions(), frequencies, dimensions_.head_depth, style.is_interleaved};
}

nn::Rotation DecoderGraph::unscaled_rotation(float base, int64_t depth, int64_t count) {
  return {step_.positions(), nn::Frequencies::plain(base, checked_pairs(count, depth)), depth};
}

Integers DecoderGraph::windows(int64_t period, int64_t usual) const {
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

nn::Mixture DecoderGraph::mixture(Routing usual, std::string_view activation) const {
  const nn::NamedActivation& named = nn::find_activation(activation);
  Routing routing = usual;
  routing.count = settings_.count("expert_count");
  if (routing.count == 0) return {routing, 0, named.activation, named.is_squared};

  const int64_t gating = settings_.count("expert_gating_func");
  if (gating > kSigmoidGating)
    fail(Fault::kUnsupported, "\"expert_gating_func\": {} is not supported", gating);
  if (gating != 0) routing.is_sigmoid = gating != kSoftmaxGating;
  routing.used = settings_.size("expert_used_count");
  routing.normalizes = settings_.flag("expert_weights_norm", usual.normalizes);
  if (const float scale = settings_.real("expert_weights_scale", 0); scale != 0) routing.scale = scale;
  routing.groups = std::max<int64_t>(settings_.count("expert_group_count"), 1);
  const int64_t used_groups = settings_.count("expert_group_used_count");
  routing.used_groups = used_groups != 0 ? used_groups : routing.groups;
  routing.check();
  return {routing, settings_.size("expert_feed_forward_length", dimensions_.feed_forward_width),
          named.activation, named.is_squared};
}

nn::Recurrent DecoderGraph::recurrent(const GatedRecurrence& kind) const {
  return {read_recurrence(settings_, kind), settings_.size("ssm.conv_kernel"), rms_epsilon()};
}

std::string DecoderGraph::activation(std::string_view usual) const {
  std::string name = settings_.string("hidden_activation", usual);
  // Writers disagree on whether "gelu" is the exact one.
  if (name == "gelu" || !nn::is_activation(name))
    fail(Fault::kUnsupported, "\"hidden_activation\": \"{:.40}\" is not supported", name);
  return name;
}

}  // namespace doppio::models
