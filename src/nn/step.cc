#include "nn/step.h"

#include <cmath>

#include "nn/activation.h"

namespace doppio::nn {
namespace {

void add_step_inputs(Graph& graph) {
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
  add("allowed", {rows, Dim::unknown()});
  const Dims biased = {rows, Dim::unknown()};
  add("biased", biased);
  add("biases", biased, DType::kFloat32);
  add("exposed_rows", unknown_dims(1));
}

Term attend_without_cache(const Heads& parts, const PagedAttention& attention, int64_t length) {
  const auto by_sequence = [&](const Term& rows) { return rows.reshape({-1, length, rows->dim(1).value()}); };
  return by_sequence(parts.queries)
      .op("Attention", {by_sequence(parts.keys), by_sequence(parts.values)},
          {{"q_num_heads", attention.heads},
           {"kv_num_heads", attention.kv_heads},
           {"is_causal", 1},
           {"left_window_size", attention.window - 1},
           {"scale", attention.scale},
           {"softcap", attention.soft_cap}})
      .reshape({-1, attention.heads * attention.depth});
}

Term convolve_without_cache(const Term& x, const Term& weights, Value* bias, int64_t length) {
  const int64_t taps = weights->dim(0).value();
  const int64_t channels = x->dim(1).value();
  const Term padded = x.reshape({-1, length, channels}).op("Pad", {x.integers({0, taps - 1, 0, 0, 0, 0})});
  Value* sums = bias;
  for (int64_t tap = 0; tap < taps; ++tap) {
    const Term term = padded.slice(1, tap, tap + length) * weights.slice(0, tap, tap + 1);
    sums = sums != nullptr ? term + sums : term;
  }
  return x.with(sums).reshape({-1, channels});
}

}  // namespace

Step::Step(Graph& graph, Builder& builder, const CacheShape& cache)
    : graph_(graph), builder_(builder), context_(cache.context), cache_(cache) {
  add_step_inputs(graph);
  for (size_t index = 0; index < kStepInputCount; ++index) inputs_.push_back(static_cast<StepInput>(index));
  tokens_ = input(kTokens);
  positions_ = input(kPositions);
}

Step::Step(Graph& graph, Builder& builder, WholeSequences sequences)
    : graph_(graph), builder_(builder), context_(sequences.length) {
  const Term rows(
      builder, graph.add_input("tokens", {.dtype = DType::kInt32, .shape = Dims{Dim::unknown(), context_}}));
  tokens_ = rows.reshape({-1});
  positions_ = rows.positions(context_).cast(DType::kInt32).op("Expand", {rows.op("Shape")}).reshape({-1});
}

Term Step::input(StepInput index) {
  const auto known = std::ranges::find(inputs_, index);
  if (known != inputs_.end()) return {builder_, graph_.inputs()[known - inputs_.begin()]};
  const Dim tokens = tokens_->dim(0);
  const std::pair<const char*, Dims> kinds[] = {{"slots", {Dim::unknown(), 2}},
                                                {"slot_sequences", {tokens}},
                                                {"slot_starts", unknown_dims(1)},
                                                {"window_table", unknown_dims(2)},
                                                {"image_rows", unknown_dims(2)},
                                                {"row_of_token", {tokens}},
                                                {"last_seen", {tokens}},
                                                {"places", {tokens, 3}},
                                                {"host_rows", {tokens, Dim::unknown()}},
                                                {"following", {tokens}},
                                                {"guessed_rows", {guesses_}},
                                                {"guess_sampling", {guesses_, Sample::kSettingCount}}};
  const auto& [name, shape] = kinds[index - kStepInputCount];
  inputs_.push_back(index);
  return {builder_, graph_.add_input(
                        name, {.dtype = index == kImageRows || index == kHostRows || index == kGuessSampling
                                            ? DType::kFloat32
                                            : DType::kInt32,
                               .shape = shape})};
}

Term Step::is_text() { return input(kRowOfToken).op("Less", {tokens().scalar(0)}); }

Term Step::with_images(const Term& embeddings) {
  const Term rows = input(kImageRows).gather(input(kRowOfToken).op("Max", {tokens().scalar(0)}), 0);
  return is_text().unsqueeze({1}).where(embeddings, rows.reshape_keeping({0, embeddings->dim(1).value()}));
}

Term Step::following_tokens(const Term& sampled) {
  const Term given = input(kFollowing);
  const Term zero = given.scalar(0);
  const Term found =
      zero.unsqueeze({0}).concat(sampled, 0).gather(zero.op("Sub", {given}).op("Max", {zero}), 0);
  return found.op("Max", {given}).op("Max", {zero});
}

Term Step::host_rows(HostRows rows) {
  if (!cache_) fail(Fault::kUnsupported, "a model with a table of n-grams cannot be trained");
  int64_t first = 0;
  for (const HostRows& earlier : host_rows_) first += earlier.width;
  const int64_t width = host_rows_.emplace_back(std::move(rows)).width;
  return input(kHostRows).slice(1, first, first + width).reshape_keeping({0, width});
}

Term Step::select_positions(const Scope& module, const Term& queries, const Term& keys,
                            const SelectPositions& sizes) {
  if (!cache_) fail(Fault::kUnsupported, "a model with sparse attention cannot be trained");
  const int64_t page_size = sizes.keys_in_page() * keys->dim(1).value();
  states_.push_back({.page_bytes = page_size * int64_t{sizeof(float)}});
  Value* pages = graph_.add_state((module / "cache").path(), DType::kFloat32, {cache_->pages, page_size});
  module.enter();
  return queries.op("doppio.SelectPositions",
                    {keys, pages, positions_, input(kSequences), input(kBlockTable)}, sizes.write());
}

PagedAttention Step::describe(const Heads& parts, const CausalAttention& style) const {
  return {.heads = parts.queries->dim(1).value() / style.depth,
          .kv_heads = parts.keys->dim(1).value() / style.depth,
          .depth = style.depth,
          .scale = style.scale != 0 ? style.scale : 1 / std::sqrt(static_cast<float>(style.depth)),
          .window = style.window,
          .soft_cap = style.soft_cap,
          .cache_dtype = cache_ ? cache_->dtype : DType::kFloat32,
          .is_latent = parts.values == nullptr};
}

Term Step::attend(const Scope& layer, const Heads& parts, const CausalAttention& style) {
  const PagedAttention attention = describe(parts, style);
  (layer / "attention").enter();
  if (!cache_ && (attention.is_latent || style.sinks != nullptr))
    fail(Fault::kUnsupported, "a model with latent attention or sinks cannot be trained");
  Attended& cached = attended_.emplace(layer.path(), Attended{parts, style, nullptr}).first->second;
  if (!cache_) return attend_without_cache(parts, attention, context_);

  states_.push_back({.page_bytes = attention.page_bytes(), .window = style.window});
  cached.pages =
      graph_.add_state((layer / "cache").path(), DType::kUint8,
                       {frees_pages(style) ? cache_->window_pages : cache_->pages, attention.page_bytes()});
  const Term projections = attention.is_latent
                               ? parts.queries.concat(parts.keys, 1)
                               : parts.queries.op("Concat", {parts.keys, parts.values}, {{"axis", 1}});
  return attend_to(cached, projections, PagedAttention::kBoth);
}

Term Step::attend_again(const Scope& layer, const Term& queries, const Scope& owner) {
  Attended cached = attended_.at(owner.path());
  cached.parts.queries = queries;
  (layer / "attention").enter();
  return cache_ ? attend_to(cached, queries, PagedAttention::kRead)
                : attend_without_cache(cached.parts, describe(cached.parts, cached.style), context_);
}

Term Step::attend_to(const Attended& cached, const Term& projections, PagedAttention::Role role) {
  PagedAttention attention = describe(cached.parts, cached.style);
  attention.role = role;
  Values inputs = {projections,    cached.pages,
                   positions_,     input(kSequences),
                   input(kStarts), input(frees_pages(cached.style) ? kWindowTable : kBlockTable)};
  inputs.resize(PagedAttention::kInputCount);
  inputs[PagedAttention::kSelected] = cached.style.selected;
  inputs[PagedAttention::kSinks] = cached.style.sinks;
  if (cached.style.sees_whole_images) inputs[PagedAttention::kLastSeen] = input(kLastSeen);
  Value* result = builder_.op("doppio.PagedAttention", std::move(inputs), attention.write());
  last_with_state_ = result->producer;
  return projections.with(result);
}

Term Step::attend_across(const Scope& layer, const Heads& parts, int64_t depth, int64_t length) {
  PagedAttention attention = describe(parts, {depth});
  const int64_t page_count = ceil_div(length, PagedAttention::kPageSize);
  (layer / "attention").enter();
  Value* pages =
      graph_.add_state((layer / "cache").path(), DType::kUint8, {page_count, attention.page_bytes()});
  const Term zero = tokens().scalar(0);
  const Term table = zero.positions(page_count).cast(DType::kInt32).unsqueeze({0});
  const auto add_node = [&](PagedAttention::Role role, const Term& rows, const Term& positions) {
    attention.role = role;
    const Term count = rows.dimension(0);
    const Term starts = rows.integers({0}).concat(count, 0).cast(DType::kInt32);
    return rows.op("doppio.PagedAttention", {pages, positions, zero.op("Expand", {count}), starts, table},
                   attention.write());
  };

  const Term written = parts.keys.dimension(0).op("Squeeze").cast(DType::kInt32);
  add_node(PagedAttention::kWrite, parts.keys.concat(parts.values, 1),
           zero.op("Range", {written, zero.scalar(1)}));
  const Term last = zero.scalar(static_cast<double>(length - 1)).op("Expand", {parts.queries.dimension(0)});
  const Term result = add_node(PagedAttention::kRead, parts.queries, last);
  last_with_state_ = result->producer;
  return result;
}

Term Step::with_slot(const Scope& module, std::string_view op, const Term& x, int64_t state_size,
                     const Values& own, Attributes attributes) {
  if (!cache_) fail(Fault::kUnsupported, "a model with delta nets or Mamba layers cannot be trained");
  states_.push_back({.slot_bytes = checked_multiply(state_size, sizeof(float))});
  Value* state = graph_.add_state((module / "state").path(), DType::kFloat32, {cache_->slots, state_size});
  Values inputs = {x, state, input(kSlotSequences), input(kSlotStarts), input(kSlots)};
  inputs.insert(inputs.end(), own.begin(), own.end());
  Value* result = module.enter().op(op, std::move(inputs), std::move(attributes));
  last_with_state_ = result->producer;
  return x.with(result);
}

Term Step::convolve(const Scope& module, const Term& x, int64_t taps, bool has_silu, int64_t dilation) {
  const Term weights =
      module.parameter("weight", {x->dim(1).value(), taps}, Start::for_product(taps)).transpose({1, 0});
  if (dilation == 1) return convolve(module, x, weights, has_silu);
  const Term spaced = weights.unsqueeze({1}).op("Pad", {x.integers({0, 0, 0, 0, dilation - 1, 0})});
  return convolve(module, x,
                  spaced.reshape({taps * dilation, x->dim(1).value()}).slice(0, 0, (taps - 1) * dilation + 1),
                  has_silu);
}

Term Step::convolve(const Scope& module, const Term& x, const Term& weights, bool has_silu) {
  const int64_t channels = x->dim(1).value();
  if (!cache_) {
    const Term sums = convolve_without_cache(x, weights, module.bias(channels), context_);
    return has_silu ? activate(sums, "silu") : sums;
  }
  return with_slot(module, "doppio.ShortConvolution", x,
                   checked_multiply(weights->dim(0).value() - 1, channels), {weights, module.bias(channels)},
                   {{"silu", int{has_silu}}});
}

Term Step::recur(const Scope& layer, const Term& x, const GatedRecurrence& sizes,
                 const RecurrenceTerms& terms) {
  return with_slot(layer / "recurrence", "doppio.GatedRecurrence", x, sizes.state_size(),
                   {terms.gates, terms.rates, terms.step_bias, terms.skip}, sizes.write());
}

Term Step::learn(const Scope& layer, const TttLinear& rule, const TttLinearTerms& terms) {
  (layer / "ttt").enter();
  if (!cache_) return learn_sequences(rule, terms, context_);
  const Term x = terms.views.queries.op("Concat", {terms.views.keys, terms.views.values}, {{"axis", 1}});
  return with_slot(layer / "ttt", "doppio.TttLinear", x, rule.state_size(),
                   {positions_, terms.hidden, terms.rate_weights, terms.rate_biases, terms.initial,
                    terms.norm, terms.steps, terms.turns},
                   rule.write());
}

Term Step::learn(const Scope& layer, const BitTtt& rule, const Term& x) {
  (layer / "ttt").enter();
  if (!cache_) return learn_sequences(rule, x, context_);
  return with_slot(layer / "ttt", "doppio.BitTtt", x, rule.state_size(), {}, rule.write());
}

Term Step::wanted_rows(const Term& x, StepInput rows) {
  std::vector<const Node*> tail;
  for (auto node = graph_.nodes().rbegin(); node != graph_.nodes().rend() && &*node != last_with_state_;
       ++node) {
    if (!node->is_dead) tail.insert(tail.begin(), &*node);
  }

  std::map<Value*, Value*> cut;
  const auto cut_of = [&](Value* whole) -> Value* {
    if (const auto found = cut.find(whole); found != cut.end()) return found->second;
    if (whole == nullptr || whole->rank() < 1 || whole->dim(0) != tokens_->dim(0)) return whole;
    return cut[whole] = x.with(whole).op("doppio.KnownRows", {input(rows)});
  };
  for (const Node* node : tail) {
    builder_.rename(node->name);
    Values inputs;
    for (Value* whole : node->inputs) inputs.push_back(cut_of(whole));
    const Values outputs = builder_.op(node->op(), std::move(inputs), node->attributes, node->outputs.size());
    for (size_t index = 0; index < outputs.size(); ++index) cut[node->outputs[index]] = outputs[index];
  }
  return x.with(cut_of(x));
}

}  // namespace doppio::nn
