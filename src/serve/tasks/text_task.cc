#include "serve/tasks/text_task.h"

namespace doppio::serve {
namespace {

// A text is tokenised whole before it is cut. This is about a megabyte.
constexpr size_t kMostTokensToCut = 16384;

}  // namespace

TextTask::TextTask(const Call& call, const Field& body, const ServedModel& model,
                   const doppio_task_info& info, bool cuts)
    : call_(call), model_(model), limits_{info.max_tokens, info.vocabulary_size} {
  const Field most = body["truncate_prompt_tokens"];
  cuts_ = body["truncate"].boolean(cuts || most);
  if (const int64_t count = most.integer(-1, info.max_tokens, -1); count >= 0) {
    if (count == 0) most.refuse("must not be 0");
    limits_.most_tokens = options_.max_tokens = static_cast<uint32_t>(count);
  }
  if (body["prompt_name"]) options_.prompt_name = body["prompt_name"].string();

  if (model.shares_runs) {
    options_.run_model = [this](const std::vector<Tensors>& inputs) {
      return call_.run(*model_.batcher, inputs);
    };
    return;
  }
  // The clock starts again with each batch, as it does for the batcher's runs.
  using Clock = std::chrono::steady_clock;
  const auto start = std::make_shared<Clock::time_point>(Clock::now());
  options_.progress = [start](size_t) { *start = Clock::now(); };
  options_.run.cancelled = [&call, start] {
    return call.request.client.has_left() || Clock::now() - *start > call.settings.run_timeout;
  };
}

const std::string& TextTask::read(const Field& text) {
  constexpr size_t kUsualBytesForToken = 4;
  const std::string& characters = text.string();
  check_bytes(text, characters.size(), {std::max(limits_.most_tokens, cuts_ ? kMostTokensToCut : 0), 0});
  bytes_ += characters.size();
  call_.expect_short(bytes_ / kUsualBytesForToken);
  return characters;
}

void TextTask::count(const std::vector<int64_t>& lengths, const std::vector<Field>& texts) {
  lengths_ = lengths;
  for (size_t index = 0; index < lengths.size(); ++index) {
    const size_t used = std::min<size_t>(lengths[index], limits_.most_tokens);
    check_tokens(texts[index], cuts_ ? used : lengths[index], limits_);
    tokens_ += used;
  }
  call_.metrics.add(Metric::kPromptTokens, model_.card.label, tokens_);
}

Json TextTask::describe(size_t index, Json entry) const {
  entry.set("index", index);
  if (static_cast<size_t>(lengths_[index]) > limits_.most_tokens) entry.set("truncated", true);
  return entry;
}

Response TextTask::answer(const char* key, Json entries) const {
  Json body =
      Json::object({{"object", "list"},
                    {"model", model_.card.source.name},
                    {"usage", Json::object({{"prompt_tokens", tokens_}, {"total_tokens", tokens_}})}});
  body.set(key, std::move(entries));
  return {body.dump()};
}

}  // namespace doppio::serve
