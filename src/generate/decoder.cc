#include "generate/decoder.h"

#include <bit>
#include <cstring>

#include "core/file.h"
#include "core/memory.h"
#include "generate/overlap.h"

namespace doppio::generate {
namespace {

constexpr StepLimits kHostLimits = {512, 128};
constexpr StepLimits kDeviceLimits = {2048, 128};

// A GPU's step has more rows for a larger batch. Each takes memory for its logits.
constexpr int64_t kMostDeviceRows = 1024;

// Contexts up to this many pages share a plan.
constexpr int64_t kNarrowestTable = 16;

// And so do lists of up to this many biases.
constexpr int64_t kFewestBiases = 64;

// The host reads its memory this much more slowly than a GPU does.
constexpr double kHostSlowness = 8;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

int32_t* fill(Tensors& inputs, nn::StepInput index, Shape shape, int32_t value) {
  const Tensor& tensor = inputs[index] = Tensor::allocate(DType::kInt32, std::move(shape));
  std::fill_n(tensor.data<int32_t>(), tensor.size(), value);
  return tensor.data<int32_t>();
}

}  // namespace

Decoder::Decoder(const models::Checkpoint& checkpoint, const CacheOptions& cache, ModelOptions options,
                 Backends backends, const models::Adapter& adapter, models::Part part, const Probe* probe)
    : probe_(probe),
      is_on_device_(backends.at(0).device() != nullptr),
      limits_(is_on_device_ ? kDeviceLimits : kHostLimits) {
  if (is_on_device_)
    limits_.rows = round_up(std::clamp(cache.batch, limits_.rows, kMostDeviceRows), limits_.rows);
  const auto build = [&](const nn::CacheShape& shape) {
    return models::DecoderGraph::build(checkpoint, adapter, shape, part,
                                       !options.reference && probe == nullptr);
  };
  // The layers declare their state as they are built, and the budget that follows from it decides its shape.
  const models::BuiltDecoder smallest = build({1, 1, cache.dtype, 1});
  row_width_ = smallest.row_width;
  limits_.reads_whole_images = std::ranges::count(smallest.inputs, nn::kLastSeen) != 0;
  dimensions_ = models::Dimensions::read(checkpoint);
  dimensions_.packed_bytes += adapter.byte_count();
  std::optional<Placer> placer;
  if (is_on_device_) placer.emplace(backends, dimensions_, cache, options.threads);
  if (!placer && (!cache.gpu_memory.empty() || cache.cpu_layers != 0 || !backends.further.empty()))
    reject("only a model on a GPU can be divided, but this one is on {}", backends.at(0).name());
  const Demand on_host = demand_on_host(dimensions_, limits_);
  budget_ = placer ? placer->make_budget(smallest, limits_)
                   : make_budget(dimensions_, smallest.states, cache, limits_, on_host,
                                 {available_memory(), "this machine"});
  if (!models::gives_logits(part)) limits_.rows = limits_.tokens;

  models::BuiltDecoder built = build(budget_.cache);
  states_ = built.states;
  inputs_ = built.inputs;
  if (probe != nullptr) probe->attach(*built.graph);
  if (placer) {
    division_ = placer->divide(*built.graph, limits_);
    overlap_host_experts(*built.graph, division_.placement);
  } else {
    division_.memories = {{"cpu", on_host.weights, budget_.cache_bytes, on_host.working}};
    division_.description = describe(division_.memories[0]);
  }
  host_rows_ = built.host_rows;
  for (const nn::HostRows& rows : host_rows_) {
    for (const Tensor& source : rows.sources) {
      if (source.file() != nullptr && source.file()->watch()) host_watches_.insert(source.file()->watch());
    }
  }
  if (options.notice && division_.memories.size() > 1) options.notice(division_.description);
  if (options.notice && !budget_.choice.empty()) options.notice(budget_.choice);
  if (options.notice && budget_.cache.context > dimensions_.trained_context) {
    options.notice(text("the model was trained on a context of only {} tokens", dimensions_.trained_context));
  }
  session_ = std::make_unique<Session>(std::move(built.graph), std::move(options), std::move(backends),
                                       division_.placement);
}

// A device replays a recording for each plan, so it wants few sizes. On the host, padding would cost far more
// than a new plan does. A model that is on both takes a middle way.
int64_t Decoder::padded(int64_t count) const {
  constexpr int64_t kCoarsestStep = 128;
  if (!is_on_device_ || count == 0 || probe_ != nullptr) return count;
  const int64_t step =
      multiplies_on_host() ? ceil_div(power_of_two_from(count), kMostDraftRows) : power_of_two_from(count);
  return round_up(count, std::min(step, kCoarsestStep));
}

Decoder::Traffic Decoder::traffic(int64_t tokens) const {
  int64_t cache = 0;
  for (const nn::LayerState& state : states_)
    cache += state.page_bytes * (state.window > 0 ? std::min(tokens, state.window) : tokens) / kPageSize;
  return {static_cast<double>(dimensions_.weight_bytes - dimensions_.expert_bytes) +
              kHostSlowness * division_.host_weights,
          static_cast<double>(dimensions_.expert_bytes) * dimensions_.used_share_of_experts +
              kHostSlowness * division_.host_experts,
          static_cast<double>(cache)};
}

void Decoder::describe_tokens(std::span<const Run> runs, Tensors& inputs) const {
  int64_t count = 0;
  int64_t width = kNarrowestTable;
  const auto pages_of = [is_paged = has_pages()](int64_t end) {
    return is_paged ? ceil_div(end, kPageSize) : 0;
  };
  for (const Run& run : runs) {
    count += run.end - run.begin;
    width = std::max(width, power_of_two_from(pages_of(run.end)));
  }
  const int64_t sequence_count = padded(std::ssize(runs));
  int32_t* tokens = fill(inputs, nn::kTokens, {padded(count)}, 0);
  int32_t* positions = fill(inputs, nn::kPositions, {padded(count)}, -1);
  int32_t* sequences = fill(inputs, nn::kSequences, {padded(count)}, 0);
  int32_t* starts = fill(inputs, nn::kStarts, {sequence_count + 1}, static_cast<int32_t>(count));
  int32_t* table = fill(inputs, nn::kBlockTable, {sequence_count, width}, 0);

  int32_t next = 0;
  for (int32_t sequence = 0; sequence < std::ssize(runs); ++sequence) {
    const auto& [work, begin, end] = runs[sequence];
    starts[sequence] = next;
    std::copy_n(work.pages.begin(), pages_of(end), table + sequence * width);
    for (auto position = static_cast<int32_t>(begin); position < end; ++position, ++next) {
      tokens[next] = work.tokens[position];
      positions[next] = position;
      sequences[next] = sequence;
    }
  }
}

void Decoder::describe_slots(std::span<const Work> batch, Tensors& inputs) const {
  const int64_t sequence_count = padded(std::ssize(batch));
  int32_t* slots = fill(inputs, nn::kSlots, {sequence_count, 2}, SlotPool::kNone);
  int32_t* sequences = fill(inputs, nn::kSlotSequences, inputs[nn::kTokens].shape(), 0);
  int32_t* starts = fill(inputs, nn::kSlotStarts, {sequence_count + 1}, 0);
  for (int32_t sequence = 0; sequence < std::ssize(batch); ++sequence) {
    const Work& work = batch[sequence];
    *slots++ = work.source_slot;
    *slots++ = work.target_slot;
    const auto count = static_cast<int32_t>(std::ssize(work.tokens) - work.cached);
    std::fill_n(sequences + starts[sequence], count, sequence);
    starts[sequence + 1] = starts[sequence] + count;
  }
  std::fill(starts + batch.size(), starts + sequence_count + 1, int32_t{starts[batch.size()]});
}

// A page that was freed is behind the window, so any other can stand in its place.
void Decoder::describe_windows(std::span<const Run> runs, Tensors& inputs) const {
  const Shape shape = inputs[nn::kBlockTable].shape();
  int32_t* row = fill(inputs, nn::kWindowTable, shape, 0);
  for (const Run& run : runs) {
    const auto pages = run.work.window_pages.first(ceil_div(run.end, kPageSize));
    std::ranges::transform(pages, row, [](SlotPool::Slot page) { return std::max(page, 0); });
    row += shape[1];
  }
}

// On three axes, an image takes as many places as its longer side has tokens.
void Decoder::describe_images(std::span<const Work> batch, Tensors& inputs) const {
  constexpr int64_t kAxes = 3;
  const int64_t count = inputs[nn::kTokens].size();
  int32_t* row_of_token = fill(inputs, nn::kRowOfToken, {count}, -1);
  int32_t* last_seen = fill(inputs, nn::kLastSeen, {count}, -1);
  int32_t* places = fill(inputs, nn::kPlaces, {count, kAxes}, 0);
  std::vector<const float*> rows;
  for (const Work& work : batch) {
    auto image = work.images.begin();
    int64_t shift = 0;
    for (int64_t position = work.cached; position < std::ssize(work.tokens); ++position, ++row_of_token) {
      for (; image != work.images.end() && image->end() <= position; ++image) {
        const int64_t tokens = image->end() - image->first;
        shift += std::max(image->columns, tokens / image->columns) - tokens;
      }
      const bool is_text = image == work.images.end() || position < image->first;
      const int64_t start = (is_text ? position : image->first) + shift;
      const int64_t index = is_text ? 0 : position - image->first;
      const int64_t columns = is_text ? 1 : image->columns;
      for (const int64_t offset : {int64_t{0}, index / columns, index % columns})
        *places++ = static_cast<int32_t>(start + offset);
      *last_seen++ =
          static_cast<int32_t>(is_text ? position : std::min(image->end(), std::ssize(work.tokens)) - 1);
      if (is_text) continue;
      *row_of_token = static_cast<int32_t>(rows.size());
      rows.push_back(image->rows.data<float>() + index * dimensions_.width);
    }
  }
  inputs[nn::kImageRows] = Tensor::zeros(DType::kFloat32, {rows.empty() ? 1 : count, dimensions_.width});
  float* next = inputs[nn::kImageRows].data<float>();
  for (const float* row : rows) next = std::copy_n(row, dimensions_.width, next);
}

void Decoder::make_host_rows(std::span<const Work> batch, Tensors& inputs) const {
  int64_t width = 0;
  for (const nn::HostRows& rows : host_rows_) width += rows.width;
  inputs[nn::kHostRows] = Tensor::zeros(DType::kFloat32, {inputs[nn::kTokens].size(), width});
  float* next = inputs[nn::kHostRows].data<float>();
  for (const Work& work : batch) {
    for (int64_t end = work.cached + 1; end <= std::ssize(work.tokens); ++end) {
      for (const nn::HostRows& rows : host_rows_)
        rows.make(work.tokens.first(end), std::exchange(next, next + rows.width));
    }
  }
  for (const auto& watch : host_watches_) watch->expect_unchanged();
}

void Decoder::describe_rows(std::span<const Work> batch, Tensors& inputs) const {
  int64_t count = 0;
  int64_t exposed_count = 0;
  for (const Work& work : batch) {
    count += work.rows();
    exposed_count += work.logit_rows;
  }
  int32_t* wanted = fill(inputs, nn::kWantedRows, {padded(count)}, 0);
  int32_t* exposed = fill(inputs, nn::kExposedRows, {exposed_count}, 0);

  int32_t row = 0;
  int64_t end = 0;
  for (const Work& work : batch) {
    end += std::ssize(work.tokens) - work.cached;
    for (int64_t token = end - work.rows(); token < end; ++token, ++row) {
      wanted[row] = static_cast<int32_t>(token);
      if (token >= end - work.logit_rows) *exposed++ = row;
    }
  }
}

void Decoder::describe_sampling(std::span<const Work> batch, Tensors& inputs) const {
  int64_t remembered = 1;
  int64_t words = 0;
  int64_t bias_count = 0;
  for (const Work& work : batch) {
    remembered = std::max(
        remembered,
        power_of_two_from(std::min(work.penalty_window, std::ssize(work.tokens) - work.first_penalized)));
    if (!work.allowed.empty()) words = ceil_div(row_width_, Sample::kTokensInWord);
    if (!work.biases.empty())
      bias_count = std::max({bias_count, kFewestBiases, power_of_two_from(std::ssize(work.biases))});
  }
  const int64_t rows = inputs[nn::kWantedRows].size();
  inputs[nn::kSampling] = Tensor::zeros(DType::kFloat32, {rows, Sample::kSettingCount});
  int32_t* history = fill(inputs, nn::kHistory, {rows, remembered}, -1);
  int32_t* allowed = fill(inputs, nn::kAllowed, {rows, words}, -1);
  int32_t* biased = fill(inputs, nn::kBiased, {rows, bias_count}, -1);
  inputs[nn::kBiases] = Tensor::zeros(DType::kFloat32, {rows, bias_count});

  int64_t end_row = 0;
  for (const Work& work : batch) {
    end_row += work.rows();
    const int64_t first_row = end_row - std::ssize(work.samples);
    if (!work.allowed.empty()) {
      const int64_t given = std::min(words, std::ssize(work.allowed));
      std::fill_n(std::copy_n(work.allowed.begin(), given, allowed + first_row * words), words - given, 0);
    }
    for (int64_t row = first_row; row < end_row; ++row) {
      std::memcpy(inputs[nn::kSampling].bytes() + row * sizeof(Sample), &work.samples[row - first_row],
                  sizeof(Sample));
      const int64_t end = std::ssize(work.tokens) - (end_row - 1 - row);
      const int64_t recent = std::min(work.penalty_window, end - work.first_penalized);
      std::copy_n(work.tokens.begin() + end - recent, recent, history + row * remembered);
      for (int64_t index = 0; index < std::ssize(work.biases); ++index) {
        biased[row * bias_count + index] = work.biases[index].token;
        inputs[nn::kBiases].data<float>()[row * bias_count + index] = work.biases[index].value;
      }
    }
  }
}

// With no room for a draft in the next step, the head only keeps its cache.
void Decoder::describe_guesses(std::span<const Work> batch, Tensors& inputs) const {
  int32_t* following = fill(inputs, nn::kFollowing, inputs[nn::kTokens].shape(), 0);
  std::vector<int32_t> guessed;
  std::vector<Sample> settings;
  int32_t row = 0;
  int32_t end = 0;
  for (const Work& work : batch) {
    std::copy(work.tokens.begin() + work.cached + 1, work.tokens.end(), following + end);
    end += static_cast<int32_t>(std::ssize(work.tokens) - work.cached);
    row += static_cast<int32_t>(work.rows());
    following[end - 1] = std::max(work.following, 0);
    for (auto left = static_cast<int32_t>(work.samples.size()); left > 0; --left) {
      following[end - left] = -1 - (row - left);
      if (std::ssize(batch) >= kMostDraftRows) continue;
      guessed.push_back(end - left);
      settings.push_back(left > 1 ? work.samples.end()[1 - left] : work.sample_after);
    }
  }
  const int64_t count = padded(std::ssize(guessed));
  std::ranges::copy(guessed, fill(inputs, nn::kGuessedRows, {count}, 0));
  inputs[nn::kGuessSampling] = Tensor::zeros(DType::kFloat32, {count, Sample::kSettingCount});
  std::ranges::copy(std::as_bytes(std::span(settings)), inputs[nn::kGuessSampling].bytes());
}

void Decoder::score(Work& work, const float* logits) const {
  const auto given = work.tokens.last(work.logit_rows).subspan(1);
  std::vector<int32_t> tokens(given.begin(),
                              given.end() - std::max<int64_t>(std::ssize(work.samples) - 1, 0));
  if (work.samples.empty()) tokens.push_back(work.following);
  tokens.insert(tokens.end(), work.sampled.begin(), work.sampled.end());
  for (const int32_t token : tokens) {
    if (token >= 0) work.scores.push_back(score_token(std::span(logits, row_width_), token, work.top_count));
    logits += row_width_;
  }
}

void Decoder::step(std::span<Work> batch, const RunOptions& options) const {
  Tensors inputs(nn::kEveryStepInput);
  std::vector<Run> runs;
  for (const Work& work : batch) {
    const int64_t length = work.is_decoding ? 1 : std::ssize(work.tokens) - work.cached;
    for (int64_t begin = work.cached; begin < std::ssize(work.tokens); begin += length)
      runs.push_back({work, begin, begin + length});
  }
  describe_tokens(runs, inputs);
  describe_rows(batch, inputs);
  describe_sampling(batch, inputs);
  if (takes(nn::kSlots)) describe_slots(batch, inputs);
  if (takes(nn::kWindowTable)) describe_windows(runs, inputs);
  if (takes(nn::kImageRows)) describe_images(batch, inputs);
  if (takes(nn::kHostRows)) make_host_rows(batch, inputs);
  if (has_draft_head()) describe_guesses(batch, inputs);
  Tensors taken;
  for (const nn::StepInput input : inputs_) taken.push_back(inputs[input]);
  const Tensors outputs = session_->run(taken, options);
  if (probe_ != nullptr) probe_->receive(outputs);

  const float* logits = outputs[0].data<float>();
  const int32_t* guesses = has_draft_head() && outputs[2].size() > 0 ? outputs[2].data<int32_t>() : nullptr;
  int64_t row = 0;
  for (Work& work : batch) {
    row += work.rows();
    if (guesses != nullptr) work.guesses.assign(guesses, guesses + work.samples.size());
    guesses += work.guesses.size();
    for (int64_t left = std::ssize(work.samples); left > 0; --left) {
      work.sampled.push_back(outputs[1].data<int32_t>()[row - left]);
      if (left > 1 && work.sampled.back() != work.tokens.end()[1 - left]) break;
    }
    if (work.logits != nullptr) {
      std::copy_n(logits, work.logit_rows * row_width_, work.logits);
    } else if (work.logit_rows > 0) {
      score(work, logits);
    }
    logits += work.logit_rows * row_width_;
  }
}

}  // namespace doppio::generate
