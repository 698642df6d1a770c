#include "tasks/text_model.h"

#include <atomic>
#include <numeric>

#include "models/dimensions.h"

namespace doppio::tasks {
namespace {

// For a model whose files state no limit.
constexpr int64_t kLongestText = 8192;

// The host's batch stays in its caches, and padding costs it as much as text does. A device wants much work
// in few shapes, and so does a caller that joins rows itself.
struct Batching {
  int64_t tokens;
  int64_t padding;
  int64_t length_step;
};
constexpr Batching kOnHost = {384, 16, 1};
constexpr Batching kOnDevice = {16384, 8192, 16};
constexpr int64_t kJoinedLengthStep = 8;

// A longer text keeps all the threads busy, and would take much memory on each.
constexpr size_t kLongestForOneThread = 1024;

// So many texts are handed over at a time, which bounds their memory and lets other callers take turns.
constexpr size_t kTextsAtOnce = 64;

tokenizers::TokenizerFile load_tokenizer(const ModelSource& files, const TextSettings& settings,
                                         const ModelOptions& options) {
  if (files.is_gguf()) return tokenizers::TokenizerFile::load(files.checkpoint()->metadata, options.notice);
  return tokenizers::TokenizerFile::load(files.model().path, settings.lowers);
}

int64_t find_context(const ModelSource& files) {
  if (files.checkpoint() != nullptr && files.family()->convert != nullptr)
    return models::Settings(*files.checkpoint()).size("context_length");
  const Json& config = files.config().has("text_config") ? files.config()["text_config"] : files.config();
  return std::max<int64_t>(config.integer("max_position_embeddings", 0), 0);
}

}  // namespace

void expect_no_text_options(const TextOptions& options) {
  if (options.prompt || options.prompt_name || options.max_tokens != 0)
    reject("an image has no prompt and no tokens");
}

TextModel::TextModel(const Loader& loader, const ModelSource& files, models::Part part,
                     std::optional<Runner> graph, std::initializer_list<std::string_view> outputs)
    : settings_(TextSettings::read(files)),
      tokenizer_(load_tokenizer(files, settings_, loader.options())),
      context_(find_context(files)),
      max_tokens_(settings_.max_tokens != 0 ? settings_.max_tokens : tokenizer_.max_tokens()) {
  if (max_tokens_ == 0) max_tokens_ = context_ != 0 ? context_ : kLongestText;
  if (context_ != 0) max_tokens_ = std::min(max_tokens_, context_);
  if (graph) {
    graph_.emplace(std::move(*graph), files, outputs);
    study_graph(files);
  } else {
    load_decoder(loader, files, part);
  }
}

void TextModel::load_decoder(const Loader& loader, const ModelSource& files, models::Part part) {
  Backends backends = loader.create_backends();
  ModelOptions options = loader.options();
  options.notice = nullptr;
  const bool is_exact = !backends.preferred || options.precision == Precision::kFp32;
  const generate::CacheOptions cache = {.dtype = is_exact ? DType::kFloat32 : DType::kFloat16,
                                        .memory_limit = options.memory_limit};
  decoder_ = std::make_unique<generate::Decoder>(*files.checkpoint(), cache, options, std::move(backends),
                                                 models::Adapter(), part);
  scheduler_ = std::make_unique<generate::Scheduler>(*decoder_);
  context_ = decoder_->budget().cache.context;
  if (context_ < max_tokens_ && loader.options().notice)
    loader.options().notice(
        text("there is memory for texts of {} tokens, not the model's {}", context_, max_tokens_));
  max_tokens_ = std::min(max_tokens_, context_);
}

void TextModel::study_graph(const ModelSource& files) {
  names_ = graph_->runner().text_inputs();
  const Facts& ids = graph_->runner().input(names_.ids)->facts;
  if (ids.dim(0).is_known()) fixed_rows_ = ids.dim(0).value();
  if (files.usage().pads_to_context) fixed_length_ = max_tokens_;
  if (ids.dim(1).is_known()) fixed_length_ = ids.dim(1).value();
  const bool has_mask = !names_.mask.empty();
  if (fixed_length_ == 0) {
    pads_ = has_mask && (files.checkpoint() != nullptr || is_padding_harmless());
    return;
  }
  if (!has_mask && !files.usage().pads_to_context)
    fail(Fault::kUnsupported, "it has a fixed length, but no attention_mask");
  context_ = fixed_length_;
  max_tokens_ = std::min(max_tokens_, context_);
  pads_ = true;
}

// An export may ignore its mask, or quantise by a range that the padding widens.
bool TextModel::is_padding_harmless() const try {
  constexpr double kRounding = 1e-2;  // Of 16 bits.
  const EncodedText sample = tokenizer_.encode("a b", {});
  const EncodedText* const texts[] = {&sample};
  const int64_t length = std::ssize(sample.tokens);
  if (length == 0 || length + kJoinedLengthStep > max_tokens_) return false;
  const Tensors padded = graph_->complete(tabulate(texts, length + kJoinedLengthStep));
  if (!graph_->can_join(padded)) return false;

  const Tensors outputs = graph_->run({graph_->complete(tabulate(texts, length)), padded}, {});
  const std::span<const float> exact = rows_of(outputs[0], 0, sample).numbers;
  const std::span<const float> found = rows_of(outputs[1], 0, sample).numbers;
  if (exact.size() != found.size()) return false;
  const double errors =
      std::transform_reduce(exact.begin(), exact.end(), found.begin(), 0.0, std::plus(),
                            [](double left, double right) { return (left - right) * (left - right); });
  return errors <= kRounding * kRounding * std::inner_product(exact.begin(), exact.end(), exact.begin(), 0.0);
} catch (const Error&) {
  return false;
}

int64_t TextModel::max_tokens(int64_t wanted) const {
  if (context_ != 0 && wanted > context_) reject("it takes at most {} tokens, not {}", context_, wanted);
  return wanted != 0 ? wanted : max_tokens_;
}

std::string TextModel::prompt(const TextOptions& options) const {
  if (options.prompt && options.prompt_name) reject("give a prompt or the name of one, not both");
  return options.prompt ? *options.prompt : settings_.prompt(options.prompt_name);
}

std::vector<EncodedText> TextModel::encode(std::span<const std::string_view> texts,
                                           std::span<const std::string_view> seconds,
                                           const TextOptions& options) const {
  constexpr int64_t kUsualCost = 20000;
  const std::string before = prompt(options);
  const int64_t limit = max_tokens(options.max_tokens);
  std::vector<EncodedText> encoded(texts.size());
  const auto encode_some = [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const auto second = seconds.empty() ? std::nullopt : std::optional(seconds[index]);
      encoded[index] = within(text("text {}", index + 1), [&] {
        return tokenizer_.encode(before + std::string(texts[index]), second, limit);
      });
    }
  };
  const Session& session = graph_ ? graph_->runner().session() : decoder_->session();
  session.environment().threads().for_ranges(std::ssize(texts), kUsualCost, encode_some);
  return encoded;
}

int64_t TextModel::padded_length(int64_t length) const {
  if (fixed_length_ != 0) return fixed_length_;
  const int64_t step = pads_ && graph_->is_on_device() ? kOnDevice.length_step : kOnHost.length_step;
  return std::max(length, std::min(round_up(length, step), max_tokens_));
}

NamedTensors TextModel::tabulate(std::span<const EncodedText* const> texts, int64_t length) const {
  const Shape shape = {std::max(fixed_rows_, std::ssize(texts)), length};
  NamedTensors inputs;
  const auto add = [&](const std::string& name, int64_t padding, auto value) {
    if (name.empty()) return;
    const Tensor& table = inputs[name] = Tensor::allocate(DType::kInt64, shape);
    int64_t* next = table.data<int64_t>();
    for (int64_t row = 0; row < shape[0]; ++row) {
      const EncodedText& one = *texts[row % texts.size()];
      for (int64_t column = 0; column < length; ++column)
        *next++ = column < std::ssize(one.tokens) ? value(one, column) : padding;
    }
  };
  add(names_.ids, std::max(tokenizer_.pad_token(), 0),
      [](const EncodedText& one, int64_t at) { return one.tokens[at]; });
  add(names_.mask, 0, [](const EncodedText&, int64_t) { return 1; });
  add(names_.types, 0,
      [&](const EncodedText& one, int64_t at) { return tokenizer_.has_types() ? one.types[at] : 0; });
  add(names_.positions, 0, [](const EncodedText&, int64_t at) { return at; });
  return inputs;
}

// How many of the texts, of which the longest is first, share its run.
size_t TextModel::count_batch(Order rest, const BatchOptions& options) const {
  const int64_t length = padded_length(std::ssize(rest[0]->tokens));
  if (options.run_model || rest.size() == 1 ||
      !graph_->can_join(graph_->complete(tabulate(rest.first(1), length))))
    return 1;
  const Batching& limits = graph_->is_on_device() ? kOnDevice : kOnHost;
  const size_t most = std::min<size_t>(rest.size(), fixed_rows_ != 0 ? fixed_rows_ : limits.tokens / length);
  size_t count = 1;
  for (int64_t padding = 0; count < most; ++count) {
    padding += length - padded_length(std::ssize(rest[count]->tokens));
    if (padding > (pads_ ? limits.padding : 0)) break;
  }
  return count;
}

Rows TextModel::rows_of(const Tensor& output, size_t row, const EncodedText& text) const {
  const Shape& shape = output.shape();
  const bool are_tokens = shape.size() == 3;
  if (output.size() == 0 || shape.empty() || shape.size() > 3 || shape[0] <= static_cast<int64_t>(row) ||
      (are_tokens && shape[1] < std::ssize(text.tokens))) {
    fail(Fault::kUnsupported, "its output \"{}\" is {}, not a vector for each text or token",
         graph_->output().name, describe(output));
  }
  const size_t width = shape.size() > 1 ? shape.back() : 1;
  return {{output.data<float>() + row * (output.size() / shape[0]),
           width * (are_tokens ? text.tokens.size() : 1)},
          width,
          are_tokens};
}

size_t TextModel::run_batches(Order rest, const BatchOptions& options,
                              FunctionRef<void(const EncodedText*, const Rows&)> use) const {
  std::vector<Order> groups;
  std::vector<Tensors> batches;
  size_t taken = 0;
  for (; taken < rest.size() && groups.size() < (options.run_model ? kTextsAtOnce : 1);
       taken += groups.back().size()) {
    groups.push_back(rest.subspan(taken, count_batch(rest.subspan(taken), options)));
    int64_t length = padded_length(std::ssize(rest[taken]->tokens));
    if (options.run_model && pads_)
      length = std::max(length, std::min(round_up(length, kJoinedLengthStep), max_tokens_));
    batches.push_back(graph_->complete(tabulate(groups.back(), length)));
  }
  const Tensors outputs = graph_->run(batches, options);
  for (size_t batch = 0; batch < groups.size(); ++batch) {
    for (size_t row = 0; row < groups[batch].size(); ++row)
      use(groups[batch][row], rows_of(outputs.at(batch), row, *groups[batch][row]));
  }
  return taken;
}

// How many of the texts are worth a thread for each batch. The last few are quicker on all threads together.
size_t TextModel::count_side_by_side(Order rest, const BatchOptions& options) const {
  const int threads = graph_->runner().session().environment().threads().count();
  if (threads == 1 || graph_->is_on_device() || options.run_model || options.run.observe ||
      rest[0]->tokens.size() > kLongestForOneThread)
    return 0;
  size_t count = rest.size();
  for (int64_t spared = 0; count > 0 && spared < threads * kOnHost.tokens / 2;)
    spared += std::ssize(rest[--count]->tokens);
  const auto add = [](int64_t sum, const EncodedText* one) { return sum + std::ssize(one->tokens); };
  const int64_t tokens = std::accumulate(rest.begin(), rest.begin() + count, int64_t{0}, add);
  return tokens >= 2 * threads * kOnHost.tokens ? count : 0;
}

// Each thread runs whole batches, so none waits at the end of a kernel or reads another's cache. Only the
// calling thread, which is worker 0, uses the caller's callbacks.
void TextModel::run_side_by_side(Order texts, size_t done, const BatchOptions& options,
                                 FunctionRef<void(const EncodedText*, const Rows&)> use) const {
  Mutex mutex;
  std::atomic<bool> has_failed = false;
  const auto take_batch = [&] {
    const std::lock_guard lock(mutex);
    const Order batch = texts.first(texts.empty() || has_failed ? 0 : count_batch(texts, options));
    texts = texts.subspan(batch.size());
    return batch;
  };
  const auto deliver = [&](const EncodedText* one, const Rows& rows) {
    const std::lock_guard lock(mutex);
    use(one, rows);
  };
  std::atomic<size_t> finished = done;
  std::exception_ptr failure;

  const Threads& threads = graph_->runner().session().environment().threads();
  threads.for_each(threads.count(), [&](int64_t, int worker) {
    BatchOptions own;
    own.run.cancelled = [&] {
      return has_failed || (worker == 0 && options.run.cancelled && options.run.cancelled());
    };
    try {
      for (Order batch = take_batch(); !batch.empty(); batch = take_batch()) {
        finished += run_batches(batch, own, deliver);
        if (worker == 0 && options.progress) options.progress(finished);
      }
    } catch (...) {
      if (!has_failed.exchange(true)) failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

size_t TextModel::run_steps(Order rest, bool wants_last, const BatchOptions& options,
                            FunctionRef<void(const EncodedText*, const Rows&)> use) const {
  std::vector<generate::Scheduler::Handle> sequences;
  for (int64_t tokens = 0; sequences.size() < rest.size() && tokens < kOnDevice.tokens / 4;) {
    const std::vector<int32_t>& prompt = rest[sequences.size()]->tokens;
    tokens += std::ssize(prompt);
    sequences.push_back(scheduler_->submit(
        {.prompt = prompt, .logits_from = wants_last ? std::ssize(prompt) - 1 : 0, .is_remembered = false}));
  }
  for (size_t index = 0; index < sequences.size(); ++index) {
    const Tensor rows = scheduler_->logits(sequences[index], options.run);
    use(rest[index],
        {{rows.data<float>(), static_cast<size_t>(rows.size())}, static_cast<size_t>(rows.shape()[1]), true});
  }
  return sequences.size();
}

void TextModel::run(std::span<const EncodedText> texts, bool wants_last, const BatchOptions& options,
                    FunctionRef<void(size_t, const Rows&)> use) const {
  std::vector<const EncodedText*> order;
  for (const EncodedText& one : texts) {
    if (one.tokens.empty()) reject("text {} has no tokens", order.size() + 1);
    order.push_back(&one);
  }
  std::ranges::stable_sort(order, std::greater(), [](const EncodedText* one) { return one->tokens.size(); });

  const auto deliver = [&](const EncodedText* one, const Rows& rows) { use(one - texts.data(), rows); };
  for (size_t done = 0; done < order.size();) {
    const Order rest = Order(order).subspan(done);
    if (const size_t count = graph_ ? count_side_by_side(rest, options) : 0; count > 0) {
      run_side_by_side(rest.first(count), done, options, deliver);
      done += count;
      continue;
    }
    done += graph_ ? run_batches(rest, options, deliver) : run_steps(rest, wants_last, options, deliver);
    if (options.progress) options.progress(done);
  }
}

}  // namespace doppio::tasks
