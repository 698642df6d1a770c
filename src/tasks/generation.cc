#include "tasks/generation.h"

#include <unistd.h>

namespace doppio::tasks {
namespace {

using generate::Finish;

TextStream open_text_stream(const ChatModel& model, const Generation::Options& options) {
  if (options.stops.empty() && !model.has_tokenizer()) return {{}, false};
  const tokenizers::Tokenizer& tokenizer = model.tokenizer();
  std::vector<std::string> stops =
      options.ignores_end ? std::vector<std::string>() : tokenizer.stop_strings();
  stops.insert(stops.end(), options.stops.begin(), options.stops.end());
  const bool starts_afresh = options.reply ? options.reply->begun_answer.empty() : options.is_reply;
  return {std::move(stops), starts_afresh && tokenizer.drops_first_space()};
}

// Not from the request's seed, which clients repeat.
std::string make_call_id() {
  uint64_t bits[2] = {};
  if (getentropy(bits, sizeof bits) != 0)
    fail(Fault::kIo, "the system gives no random bytes for a call's id");
  return text("call_{:016x}{:08x}", bits[0], static_cast<uint32_t>(bits[1]));
}

}  // namespace

Generation::Generation(const ChatModel& model, generate::Request request, const Options& options)
    : model_(model), stream_(open_text_stream(model, options)) {
  if (!options.ignores_end && model.has_tokenizer()) {
    const bool is_middle = model.infill() && model.infill()->is_prompt(request.prompt);
    request.is_end = [&model, is_middle](int32_t token) {
      return model.tokenizer().ends_generation(token) || (is_middle && model.infill()->ends_middle(token));
    };
  }
  if (options.reply) {
    reader_.emplace(options.reply, options.constraint);
    if (reader_->has_masks()) request.constraint = std::make_shared<chat::ReplyReader>(*reader_);
  } else if (options.constraint) {
    request.constraint = std::make_shared<grammar::Matcher>(*options.constraint, options.is_reply);
  }
  sequence_ = model.scheduler().submit(std::move(request));
}

chat::ReplyReader::Part Generation::read(int32_t token, Finish finish) {
  chat::ReplyReader::Part part;
  if (finish != Finish::kEndToken && reader_) {
    part = reader_->read(token);
  } else if (finish != Finish::kEndToken && model_.has_tokenizer()) {
    part.answer = model_.tokenizer().piece(token);
  }
  if (reader_ && finish != Finish::kNot) reader_->finish(part, finish != Finish::kEndToken);
  return part;
}

std::string Generation::write_answer(std::string_view bytes, int32_t token, Finish finish) {
  const chat::Phase phase = reader_ ? reader_->phase() : chat::Phase::kAnswer;
  const bool is_last = finish != Finish::kNot || phase == chat::Phase::kCalls;
  const bool is_control =
      finish != Finish::kEndToken && model_.has_tokenizer() && model_.tokenizer().piece(token).empty();
  if (!is_control || phase != chat::Phase::kAnswer) return stream_.add(bytes, is_last);

  // A stop string may spell the token, which comes after any bytes that were held back.
  std::string characters = stream_.add(bytes, false);
  if (stream_.has_stopped()) return characters;
  stream_.add_control(model_.tokenizer().spelling(token));
  return characters + stream_.add("", is_last);
}

std::optional<Generation::Piece> Generation::next(const RunOptions& options) {
  if (!sequence_) return std::nullopt;
  auto [token, finish, reused, drafts, score, prompt_scores] =
      model_.scheduler().token(sequence_, delivered_, options);

  // If reading fails, the sequence ends.
  generate::Scheduler::Handle sequence = std::exchange(sequence_, nullptr);
  chat::ReplyReader::Part part = read(token, finish);
  ++delivered_;

  Piece piece = {token,
                 write_answer(part.answer, token, finish),
                 finish,
                 reused,
                 drafts,
                 stream_.stop(),
                 std::move(score),
                 std::move(prompt_scores)};
  piece.reasoning = reasoning_.add(part.reasoning, !reader_ || reader_->phase() != chat::Phase::kReasoning);
  piece.is_reasoning = part.is_reasoning;
  piece.calls = std::move(part.calls);
  for (chat::Call& call : piece.calls) call.id = make_call_id();
  if (stream_.has_stopped()) piece.finish = Finish::kStopString;
  if (piece.finish == Finish::kNot) sequence_ = std::move(sequence);
  return piece;
}

}  // namespace doppio::tasks
