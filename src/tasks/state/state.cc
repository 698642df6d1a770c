#include "tasks/state/state.h"

#include "generate/prefix_cache.h"
#include "tasks/state/saved_conversation.h"

namespace doppio::tasks::state {
namespace {

using generate::PrefixCache;
using generate::PromptImage;

std::string digest_of_layout(const ChatModel& model, const PrefixCache& cache) {
  Digest digest;
  digest.add(bytes_of(model.identity().settings_digest() + cache.describe_layout()));
  return digest.hex();
}

// The prompt of the next reply, whatever is said before it. Templates may write the history differently once
// a message follows it, as by dropping its reasoning.
Prompt foresee_prompt(const ChatModel& model, Conversation conversation, const chat::ReplyOptions& reply,
                      const std::string& cache_key, const RunOptions& options) {
  if (conversation.messages().empty()) return {};
  const chat::Message last = conversation.messages().back();
  if (!reply.continues && last.role != "user" && last.role != "tool") {
    for (size_t index = 0; index < std::max<size_t>(last.calls.size(), 1); ++index) {
      conversation.add_message(last.calls.empty() ? "user" : "tool");
      conversation.add_text("?");
    }
  }
  try {
    return prepare_prompt(model, conversation, reply, cache_key, options);
  } catch (const Error& error) {
    if (error.fault() != Fault::kLimit) throw;
    return {};  // It has outgrown the context, but can go on in a longer one.
  }
}

// For each image, its views: their embeddings, and their places in the prompt.
Json write_views(const ChatModel& model, const Conversation& conversation, const Prompt& prompt,
                 const std::string& cache_key, const RunOptions& options, FileWriter& file) {
  Json images = Json::array();
  std::set<std::string> placed;
  for (const Tensor& image : prompt.images.empty() ? Tensors() : conversation.images()) {
    Json views = Json::array();
    for (const PromptImage& view : model.image_encoder().encode(image, cache_key, options)) {
      Integers places;
      for (const PromptImage& used : prompt.images) {
        if (used.digest == view.digest && !placed.contains(view.digest)) places.push_back(used.first);
      }
      placed.insert(view.digest);
      views.append(Json::object(
          {{"rows", file.add({view.rows.bytes(), view.rows.byte_count()})}, {"places", places}}));
    }
    images.append(std::move(views));
  }
  return images;
}

void write_state(const ChatModel& model, const Conversation& conversation, const Prompt& prompt,
                 const std::string& cache_key, const RunOptions& options, FileWriter& file) {
  Json index =
      Json::object({{"model", model.identity().digest(options.cancelled)},
                    {"adapter", model.identity().adapter_digest()},
                    {"projector", conversation.images().empty() ? "" : model.image_encoder().digest()}});
  write_conversation(conversation, file, index);
  index.set("views", write_views(model, conversation, prompt, cache_key, options, file));

  const PrefixCache cache(model.decoder(), model.scheduler(), options);
  Integers sections;
  const int64_t cached =
      cache.copy_out({.prompt = prompt.tokens, .cache_key = cache_key, .images = prompt.images},
                     [&](size_t tensor, Bytes rows) {
                       while (sections.size() <= tensor) sections.push_back(file.add());
                       file.append(rows);
                     });
  while (cached > 0 && sections.size() < cache.tensors().size()) sections.push_back(file.add());
  const int64_t kept = conversation.messages().empty() ? std::ssize(prompt.tokens) : cached;
  index.set("tokens", file.add(std::as_bytes(std::span(prompt.tokens).first(kept))));
  index.set(
      "cache",
      Json::object({{"tokens", cached}, {"layout", digest_of_layout(model, cache)}, {"tensors", sections}}));
  file.commit(std::move(index));
}

void expect_same_model(const ChatModel& model, const Json& index, const RunOptions& options) {
  if (index.string("model") != model.identity().digest(options.cancelled))
    reject("it was saved with another model, or the model's files have changed since");
  const std::string& adapter = index.string("adapter");
  if (const std::string& own = model.identity().adapter_digest(); adapter != own) {
    reject("it was saved with {}", adapter.empty() ? "no adapter"
                                   : own.empty()   ? "an adapter"
                                                   : "another adapter");
  }
  const std::string& projector = index.string("projector");
  if (!projector.empty() && projector != model.image_encoder().digest())
    reject("it was saved with another model's image encoder");
}

// Gives the encoder its results back, and returns them at their places in the prompt.
std::vector<PromptImage> read_views(const ChatModel& model, const Tensors& images, const FileReader& file,
                                    const std::string& cache_key) {
  const std::span<const Json> saved = file.index().items("views");
  if (!saved.empty() && saved.size() != images.size()) fail_as_damaged("its images and their views differ");
  std::vector<PromptImage> placed;
  for (size_t image = 0; image < saved.size(); ++image) {
    const std::span<const Json> entries = saved[image].as_items("an image's views");
    const auto read_rows = [&](size_t view, const Shape& shape) {
      if (view >= entries.size()) fail_as_damaged("an image lacks a view");
      return file.tensor(entries[view]["rows"], DType::kFloat32, shape);
    };
    ImageEncoder::Views views = model.image_encoder().adopt(images[image], cache_key, read_rows);
    for (size_t view = 0; view < views.size(); ++view) {
      for (const Json& place : entries[view].items("places")) {
        views[view].first = place.as_integer("a view's place");
        if (views[view].first < 0 || views[view].first > INT32_MAX) fail_as_damaged("a view has no place");
        placed.push_back(views[view]);
      }
    }
  }
  std::ranges::sort(placed, {}, &PromptImage::first);
  return placed;
}

std::vector<int32_t> read_tokens(const ChatModel& model, const FileReader& file) {
  const Json& number = file.index()["tokens"];
  const int64_t count = std::ssize(file.section(number)) / int64_t{sizeof(int32_t)};
  const Tensor stored = file.tensor(number, DType::kInt32, {count});
  std::vector<int32_t> tokens(stored.data<int32_t>(), stored.data<int32_t>() + count);
  const int64_t vocabulary = model.decoder().dimensions().vocabulary;
  if (std::ranges::any_of(tokens, [&](int32_t token) { return token < 0 || token >= vocabulary; }))
    fail_as_damaged("it has a token that the model lacks");
  return tokens;
}

// Gives the reason if it cannot.
std::string_view restore_cache(const ChatModel& model, const FileReader& file, generate::Request prefix,
                               const RunOptions& options) {
  const Json& saved = file.index()["cache"];
  const int64_t tokens = std::ssize(prefix.prompt);
  if (tokens > model.decoder().budget().cache.context) return "it is longer than the context";
  const PrefixCache cache(model.decoder(), model.scheduler(), options);
  if (saved.string("layout") != digest_of_layout(model, cache))
    return "it was saved on another device, by another build or with other settings";

  const std::span<const Json> sections = saved.items("tensors");
  if (sections.size() != cache.tensors().size()) fail_as_damaged("its cache has the wrong number of tensors");
  std::vector<Bytes> rows;
  for (const generate::CacheTensor& tensor : cache.tensors()) {
    rows.push_back(file.section(sections[rows.size()]));
    if (std::ssize(rows.back()) != cache.count_bytes(tensor, tokens))
      fail_as_damaged("its cache has the wrong size");
  }
  return cache.copy_in(std::move(prefix), rows, [&] { file.expect_unchanged(); })
             ? ""
             : "other texts fill the cache";
}

}  // namespace

void save_conversation(const ChatModel& model, const Conversation& conversation,
                       const chat::ReplyOptions& reply, const std::string& cache_key,
                       const RunOptions& options, const std::string& path) {
  model.identity().add_to_ledger();
  FileWriter file(path);
  write_state(model, conversation, foresee_prompt(model, conversation, reply, cache_key, options), cache_key,
              options, file);
}

void save_tokens(const ChatModel& model, std::vector<int32_t> tokens, const std::string& cache_key,
                 const RunOptions& options, const std::string& path) {
  model.identity().add_to_ledger();
  const int64_t vocabulary = model.decoder().dimensions().vocabulary;
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocabulary)
      reject("there is no token {} in a vocabulary of {}", token, vocabulary);
  }
  FileWriter file(path);
  write_state(model, {}, {std::move(tokens)}, cache_key, options, file);
}

State load(const ChatModel& model, std::shared_ptr<const MappedFile> contents, const std::string& cache_key,
           const RunOptions& options, const std::function<void(const std::string&)>& notice) {
  const FileReader file(std::move(contents));
  expect_same_model(model, file.index(), options);
  State state = {read_conversation(file), read_tokens(model, file), file.index()["cache"].integer("tokens")};
  const int64_t cached = state.cached_tokens;
  if (cached < 0 || cached > std::ssize(state.tokens) || cached % generate::kPageSize != 0)
    fail_as_damaged("its cache does not fit its tokens");

  generate::Request prefix = {.prompt = {state.tokens.begin(), state.tokens.begin() + cached},
                              .cache_key = cache_key,
                              .images = read_views(model, state.conversation.images(), file, cache_key)};
  file.expect_unchanged();
  const std::string_view hindrance = cached > 0 ? restore_cache(model, file, std::move(prefix), options) : "";
  if (!hindrance.empty()) {
    if (notice) notice(text("{}, so its {} tokens will be read again", hindrance, cached));
    state.cached_tokens = 0;
  }
  if (!state.conversation.messages().empty()) state.tokens.clear();
  return state;
}

}  // namespace doppio::tasks::state
