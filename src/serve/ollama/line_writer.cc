#include "serve/ollama/line_writer.h"

#include "serve/ollama/options.h"
#include "serve/tasks/token_scores.h"
#include "serve/timestamp.h"

namespace doppio::serve {

LineWriter::LineWriter(const Field& body) : name_(body["model"].string("")) {}

Response LineWriter::load_or_unload(const Call& call, const Field& body) {
  const ModelCard& card = call.models.named(body["model"].string());
  const Models::Clock::duration keep_alive = read_keep_alive(body["keep_alive"]);
  const Lease model = keep_alive.count() != 0 ? call.acquire(card) : nullptr;
  call.models.keep_for(card, keep_alive);
  Json line = describe({});
  line.set("done", true);
  line.set("done_reason", model ? "load" : "unload");
  return {line.dump() + '\n'};
}

void LineWriter::attach(const Job& job) {
  if (name_.empty()) name_ = job.model->card.source.name;
  model_ = &job.language();
  load_time_ = Clock::now() - start_;
}

Json LineWriter::whole(const std::vector<Reply>& choices, const Usage& usage) {
  return describe_end(choices[0], usage);
}

std::string LineWriter::add(size_t, const Reply& piece) {
  ending_.finish = piece.finish;
  return piece.is_empty() ? "" : describe(piece).dump() + '\n';
}

Json LineWriter::describe(const Reply& reply) {
  Json line = Json::object({{"model", name_}, {"created_at", timestamp(std::time(nullptr))}});
  put_reply(reply, line);
  if (!reply.scores.empty()) line.set("logprobs", describe_scores(*model_, reply.scores));
  line.set("done", false);
  return line;
}

Json LineWriter::describe_end(const Reply& reply, const Usage& usage) {
  Json line = describe(reply);
  line.set("done", true);
  line.set("done_reason", reply.is_cut() ? "length" : "stop");
  put_end(line);
  line.set("total_duration", std::chrono::nanoseconds(Clock::now() - start_).count());
  line.set("load_duration", load_time_.count());
  line.set("prompt_eval_count", usage.prompt_tokens);
  line.set("prompt_eval_duration", usage.prompt_time.count());
  line.set("eval_count", usage.generated_tokens);
  line.set("eval_duration", usage.generation_time.count());
  return line;
}

}  // namespace doppio::serve
