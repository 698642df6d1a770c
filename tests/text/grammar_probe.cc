// Answers questions about grammars, for the Python tests and bench/grammar.py.
//
//   grammar_probe VOCABULARY.gguf
//
// Each line of its input is a JSON object with a "syntax" and a "source", and perhaps
//   "dialect"   a name in dialect_of(), for a schema
//   "is_reply"
//   "texts"     to tokenise and follow through the masks
//   "samples"   how many texts to make of random tokens
//   "is_strict" to hold the first masks of those to what the matcher accepts, token by token
// Each line of its output has an "error", or "accepted", "samples", the texts' "tokens" and the times.
#include <ctime>
#include <iostream>

#include "core/error.h"
#include "core/random.h"
#include "formats/gguf/reader.h"
#include "formats/json.h"
#include "formats/utf8.h"
#include "text/grammar/builder.h"

namespace {

using namespace doppio;
using namespace doppio::grammar;
using tokenizers::Tokenizer;

constexpr size_t kMaxTokens = 3000;
constexpr size_t kStrictTokens = 30;

double cpu_microseconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) * 1e6 + static_cast<double>(time.tv_nsec) * 1e-3;
}

Dialect dialect_of(std::string_view name, Builder& builder) {
  if (name == "unordered") return {.any_order = true};
  if (name == "bare")
    return {
        .strings = RawStrings{builder.literal("<|q|>"), {"<|q|>"}}, .bare_keys = true, .has_spaces = false};
  return {.any_order = true,
          .trues = {"True"},
          .falses = {"False"},
          .nulls = {"None"},
          .arguments = Arguments{.before_key = builder.literal("<p="),
                                 .after_key = builder.literal(">"),
                                 .after_value = builder.literal("</p>"),
                                 .strings = RawStrings{{}, {"</p>"}}}};
}

Grammar compile(const Json& request, const Vocabulary& vocabulary) {
  if (!request.has("dialect"))
    return Grammar::compile(static_cast<Syntax>(request.integer("syntax")), request.string("source"),
                            vocabulary);
  Builder builder(vocabulary);
  const Json schema = Json::parse(request.string("source"));
  return builder.finish(builder.json(schema, schema, dialect_of(request.string("dialect"), builder)));
}

bool has(std::span<const uint32_t> mask, int32_t token) { return (mask[token / 32] >> token % 32 & 1) != 0; }

bool follow(Matcher matcher, const std::vector<int32_t>& tokens) {
  for (const int32_t token : tokens) {
    if (!has(matcher.allowed(), token)) return false;
    matcher.accept(token);
  }
  return matcher.is_complete();
}

// At times it favours what closes a string or a container, so that most texts end soon.
int32_t choose(Matcher& matcher, const Tokenizer& tokenizer, bool is_strict, Random& random) {
  const std::span<const uint32_t> mask = matcher.allowed();
  std::vector<int32_t> allowed;
  std::vector<int32_t> closing;
  for (int32_t token = 0; token < tokenizer.size(); ++token) {
    if (is_strict && Matcher(matcher).try_accept(token) != has(mask, token))
      fail(Fault::kInternal, "the mask is wrong about the token {}", token);
    if (!has(mask, token)) continue;
    allowed.push_back(token);
    const std::string_view piece = tokenizer.piece(token);
    if (piece.empty() || (piece.size() <= 5 && piece.find_first_of("\"]}@>.") != std::string_view::npos))
      closing.push_back(token);
  }
  const std::vector<int32_t>& among = !closing.empty() && random.next() % 3 == 0 ? closing : allowed;
  return among[random.next() % among.size()];
}

// Null if it does not end.
Json sample(Matcher matcher, const Tokenizer& tokenizer, const Json& request, Random& random) {
  std::string bytes;
  for (size_t count = 0; count < kMaxTokens; ++count) {
    const int32_t token =
        choose(matcher, tokenizer, request.flag("is_strict", false) && count < kStrictTokens, random);
    matcher.accept(token);
    if (tokenizer.ends_generation(token)) {
      expect_utf8(bytes, "a sample");
      const bool drops =
          request.flag("is_reply", false) && tokenizer.drops_first_space() && bytes.starts_with(' ');
      return bytes.substr(drops ? 1 : 0);
    }
    bytes += tokenizer.piece(token).empty() ? tokenizer.spelling(token) : tokenizer.piece(token);
  }
  return {};
}

Json answer(const Json& request, const Vocabulary& vocabulary) {
  const Tokenizer& tokenizer = vocabulary.tokenizer();
  const double start = cpu_microseconds();
  const Matcher matcher(compile(request, vocabulary), request.flag("is_reply", false));
  Json result = Json::object({{"compile_us", cpu_microseconds() - start}});

  Json accepted = Json::array();
  Json token_times = Json::array();
  Json ids = Json::array();
  for (const Json& text : request.items("texts")) {
    const std::vector<int32_t> tokens = tokenizer.encode(text.as_string("a text"), false);
    ids.append(tokens);
    const double before = cpu_microseconds();
    accepted.append(follow(matcher, tokens));
    token_times.append((cpu_microseconds() - before) /
                       static_cast<double>(std::max<size_t>(tokens.size(), 1)));
  }
  result.set("accepted", std::move(accepted));
  result.set("tokens", std::move(ids));
  result.set("token_us", std::move(token_times));

  Random random(request.integer("seed", 0), Random::kOrder);
  Json samples = Json::array();
  for (int64_t count = request.integer("samples", 0); count > 0; --count)
    samples.append(sample(matcher, tokenizer, request, random));
  result.set("samples", std::move(samples));
  return result;
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 2) return 2;
  const Vocabulary vocabulary(Tokenizer::load(gguf::read(arguments[1]).metadata, {}));
  vocabulary.trie();
  for (std::string line; std::getline(std::cin, line);) {
    try {
      std::cout << answer(Json::parse(line), vocabulary).dump() << std::endl;
    } catch (const Error& error) {
      std::cout << Json::object({{"error", error.what()}}).dump() << std::endl;
    }
  }
}
