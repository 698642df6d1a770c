#include "serve/tasks/job.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <system_error>

namespace doppio::serve {
namespace {

// Proxies and clients give up on a stream that is silent, as it is during a long prompt or call.
constexpr auto kLongestSilence = std::chrono::seconds(2);

// That a response may hold, with the alternatives. Each takes a few hundred bytes until it is sent.
constexpr size_t kMostScores = size_t{1} << 21;

// In all its choices, with their prompts.
size_t count_most_tokens(const Job& job) {
  const size_t context = job.language().info().context;
  const size_t most = job.options.max_tokens;
  size_t total = 0;
  for (const Job::Input& input : job.inputs)
    total += most == 0 ? context : std::min(input.tokens.size() + most, context);
  return total * job.choices_for_each;
}

// One job's generations. They stop when it goes.
class JobRun {
 public:
  JobRun(const Call& call, Job job)
      : job_(std::move(job)), client_(call.request.client), metrics_(call.metrics) {
    GenerationOptions options = job_.options;
    for (const Job::Input& input : job_.inputs) {
      usage_.prompt_tokens += input.tokens.size();
      for (size_t index = 0; index < job_.choices_for_each; ++index) {
        options.seed = job_.options.seed + index;
        choices_.push_back({start(input, options, call.models)});
      }
    }
    count(Metric::kPromptTokens, usage_.prompt_tokens);
  }

  Writer& writer() const { return *job_.writer; }

  std::string whole() {
    std::vector<Reply> replies(choices_.size());
    size_t scores = 0;
    generate({.cancelled = [this] { return client_.has_left(); }}, [&](size_t index, Reply piece) {
      scores += (piece.scores.size() + piece.prompt_scores.size()) * (job_.options.top_logprobs + 1);
      if (scores > kMostScores) {
        throw Refusal(kBadRequest,
                      fmt::format("a response can have {} log probabilities; stream it", kMostScores),
                      "logprobs");
      }
      replies[index].append(std::move(piece));
    });
    return writer().whole(replies, usage_).dump();
  }

  std::string stream(const Response::Send& send) {
    Clock::time_point last_sent = Clock::now();
    const auto emit = [&](const std::string& part) {
      if (part.empty()) return;
      send(part);
      last_sent = Clock::now();
    };
    // This may be called within a step that others share, so it must neither wait nor throw.
    const auto is_cancelled = [&] {
      try {
        if (Clock::now() - last_sent > kLongestSilence && client_.can_receive()) emit(writer().keep_alive());
      } catch (const Refusal&) {
        return true;
      }
      return client_.has_left();
    };
    emit(writer().begin(usage_));
    generate({.cancelled = is_cancelled},
             [&](size_t index, const Reply& piece) { emit(writer().add(index, piece)); });
    return writer().end(usage_);
  }

 private:
  using Clock = Metrics::Clock;

  struct Choice {
    Generation generation;
    bool has_begun = false;
    size_t calls = 0;
  };

  Generation start(const Job::Input& input, const GenerationOptions& options, const Models& models) const {
    try {
      return input.chat ? input.chat->generate(options) : job_.language().generate(input.tokens, options);
    } catch (const Error& error) {
      if (job_.constraint_parameter.empty() || error.status() == DOPPIO_ERROR_DEVICE) throw;
      throw Refusal(kBadRequest, models.without_path(error.what()), job_.constraint_parameter);
    }
  }

  void count(Metric metric, uint64_t amount) const { metrics_.add(metric, job_.model->card.label, amount); }

  // The choices take turns, as they do in the scheduler.
  void generate(const RunOptions& run, const std::function<void(size_t index, Reply piece)>& take) {
    for (size_t unfinished = choices_.size(); unfinished > 0;) {
      for (size_t index = 0; index < choices_.size(); ++index) {
        Choice& choice = choices_[index];
        if (!choice.generation.next(run)) continue;
        if (choice.generation.finish() != DOPPIO_FINISH_NOT) --unfinished;
        if (!choice.has_begun && index % job_.choices_for_each == 0) count_prompt(choice.generation);
        take(index, read_piece(choice));
      }
    }
    usage_.generation_time = Clock::now() - start_ - usage_.prompt_time;
  }

  void count_prompt(const Generation& generation) {
    usage_.cached_tokens += generation.reused_tokens();
    usage_.prompt_time = Clock::now() - start_;
    count(Metric::kCachedPromptTokens, generation.reused_tokens());
    metrics_.observe_since(Metric::kFirstTokenSeconds, job_.model->card.label, start_);
  }

  Reply read_piece(Choice& choice) {
    const Generation& generation = choice.generation;
    Reply piece;
    piece.is_start = !std::exchange(choice.has_begun, true);
    piece.prompt_scores = generation.prompt_scores();
    piece.finish = job_.only_reads ? DOPPIO_FINISH_MAX_TOKENS : generation.finish();
    if (job_.only_reads) return piece;

    piece.reasoning = generation.reasoning();
    piece.text = generation.text();
    piece.calls = generation.calls();
    piece.calls_so_far = choice.calls += piece.calls.size();
    piece.stop = generation.stop();
    if (generation.is_reasoning()) {
      ++usage_.reasoning_tokens;
    } else if (std::optional<TokenScore> score = generation.score()) {
      piece.scores.push_back(std::move(*score));
    }
    ++usage_.generated_tokens;
    count(Metric::kGeneratedTokens, 1);
    return piece;
  }

  Job job_;
  Client& client_;
  Metrics& metrics_;
  Clock::time_point start_ = Clock::now();
  std::vector<Choice> choices_;
  Usage usage_;
};

}  // namespace

void Reply::append(Reply piece) {
  if (piece.is_start) {
    *this = std::move(piece);
    return;
  }
  reasoning += piece.reasoning;
  text += piece.text;
  for (ToolCall& call : piece.calls) calls.push_back(std::move(call));
  for (TokenScore& score : piece.scores) scores.push_back(std::move(score));
  finish = piece.finish;
  stop = std::move(piece.stop);
  calls_so_far = piece.calls_so_far;
}

Response run_job(const Call& call, Job job) {
  if (job.only_reads) job.options.max_tokens = 1;
  call.expect_short(count_most_tokens(job));
  const bool streams = job.streams;
  const auto run = std::make_shared<JobRun>(call, std::move(job));
  if (!streams) return {run->whole()};

  Response response = Response::of_events([run](const Response::Send& send) { return run->stream(send); });
  response.content_type = run->writer().stream_type();
  response.end_in_failure = [run](const std::string& error) { return run->writer().fail(error); };
  return response;
}

Response run_job(const Call& call, Job (*read)(const Call& call, const Field& body)) {
  Job job = read(call, Field::parse(call.request.read_body()));
  return run_job(call, std::move(job));
}

uint64_t random_bits() {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0)
    throw std::system_error(errno, std::generic_category(), "getentropy");
  return bits;
}

std::string random_id(std::string_view prefix) { return fmt::format("{}{:016x}", prefix, random_bits()); }

}  // namespace doppio::serve
