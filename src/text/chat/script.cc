#include "text/chat/script.h"

#include "core/error.h"
#include "formats/utf8.h"
#include "text/tokenizer/steps.h"

namespace doppio::chat {
namespace {

using jinja::Value;

constexpr const char* kContext = "the chat template";

bool contains(std::string_view whole, std::string_view part) { return whole.find(part) != whole.npos; }

// Empty if the template refuses.
MarkedText try_rendering(const Script& script, const Conventions& conventions,
                         std::span<const Message> messages, const jinja::Entries& variables = {}) {
  try {
    return script.render(describe_history(messages, conventions).messages, variables);
  } catch (const Error&) {
    return {};
  }
}

// Some templates for images take every content as a list, and would silently leave a string out.
bool takes_only_parts(const Script& script) {
  const auto shows_text = [&](bool as_parts) {
    const Message message = {"user", "a"};
    const MarkedText result = try_rendering(script, {.wants_parts = as_parts}, {&message, 1});
    return result.quotes_any(result.view());
  };
  return !shows_text(false) && shows_text(true);
}

bool depends_on_effort(const Script& script) {
  const auto render_with = [&](const char* effort) {
    jinja::Entries variables;
    for (const char* name : kEfforts) variables.emplace_back(Value::string(name), Value::string(effort));
    const Message message = {"user", "a"};
    return try_rendering(script, script.conventions, {&message, 1}, variables).string();
  };
  return render_with("low") != render_with("high");
}

void study_reasoning(Script& script, std::string_view literals) {
  for (const ReasoningFormat& format : reasoning_formats()) {
    if (!contains(literals, format.sign)) continue;
    if (!contains(literals, format.opening) && !contains(literals, format.closing)) continue;
    script.conventions.reasoning = &format;
    script.knows_reasoning = true;
    script.reads_effort = depends_on_effort(script);
    return;
  }
  for (const ReasoningFormat& format : reasoning_formats()) {
    if (format.sign.empty() && script.alphabet.tokenizer.find(format.opening) >= 0)
      script.conventions.reasoning = &format;
  }
}

// Renders a call and its result in each way that a template may want them, and looks for each format's
// spelling of that call.
class CallTrial {
 public:
  CallTrial(const Script& script, std::string_view literals) : script_(script), literals_(literals) {
    const Tool tool = {"probe", "d",
                       R"({"type":"object","properties":{"k":{"type":"integer","description":"d"}}})"};
    variables_.emplace_back(Value::string("tools"), describe_tools({&tool, 1}));
    messages_[1].calls = {{"probe0001", "probe", R"({"k":1234567})"}};
  }

  Conventions find_conventions() {
    bool reads_calls = false;
    for (const int variant : {0, 1, 2, 3}) {
      Conventions trial = script_.conventions;
      trial.calls = call_formats().data();
      trial.wants_text_arguments = (variant & 1) != 0;
      trial.wants_null_content = (variant & 2) != 0;
      const std::string rendered = render(trial);
      reads_calls |= contains(rendered, "1234567");
      trial.calls = find_format(rendered);
      if (trial.calls == nullptr) continue;

      messages_[1].content = messages_[1].reasoning = "a";
      trial.wants_one_comment = render(trial).empty();
      messages_[1].content = messages_[1].reasoning = "";
      return trial;
    }

    Conventions result = script_.conventions;
    result.calls = reads_calls ? nullptr : find_format(std::nullopt);
    result.wants_calls_in_content = true;
    return result;
  }

  bool drops_results(const Conventions& conventions) {
    if (conventions.calls == nullptr) messages_[1] = {"assistant", "a"};
    const std::string rendered = render(conventions);
    return !rendered.empty() && !contains(rendered, messages_[2].content);
  }

 private:
  // Mistral's templates write ids, which its models need not.
  std::string render(const Conventions& conventions) const {
    const MarkedText rendered = try_rendering(script_, conventions, messages_, variables_);
    return tokenizers::replace_all(tokenizers::replace_all(rendered.view(), "[CALL_ID]probe0001", ""),
                                   R"(, "id": "probe0001")", "");
  }

  const CallFormat* find_format(std::optional<std::string_view> rendered) const {
    const auto squeeze = [](std::string_view words) { return tokenizers::replace_all(words, " ", ""); };
    for (const CallFormat& format : call_formats()) {
      if (!contains(literals_, format.sign) && !(rendered && contains(*rendered, format.sign))) continue;
      if (!rendered || contains(squeeze(*rendered), squeeze(write_calls(format, messages_[1].calls).view())))
        return &format;
    }
    return nullptr;
  }

  const Script& script_;
  std::string_view literals_;
  jinja::Entries variables_;
  Message messages_[3] = {{"user", "a"}, {"assistant", ""}, {"tool", "7654321"}};
};

}  // namespace

Script::Script(std::string_view source, const tokenizers::Tokenizer& tokenizer)
    : root([&] {
        expect_utf8(source, kContext);
        return within(kContext, [&] { return jinja::parse(source); });
      }()),
      alphabet{tokenizer, {}} {
  for (const auto& [name, spelling] : tokenizer.special_tokens())
    defaults.emplace_back(Value::string(name), Value::string(spelling));
  defaults.emplace_back(Value::string("tools"), Value::none());
  defaults.emplace_back(Value::string("documents"), Value::none());
  defaults.emplace_back(Value::string("add_generation_prompt"), Value::boolean(true));

  std::string literals = jinja::literal_text(root);
  conventions.wants_parts = contains(source, "image") && takes_only_parts(*this);
  study_reasoning(*this, literals);
  CallTrial trial(*this, literals);
  conventions = trial.find_conventions();
  drops_results = trial.drops_results(conventions);

  // Markers that the template leaves to us are control tokens too.
  if (const CallFormat* format = conventions.calls) {
    for (const std::string_view head : format->heads) literals += head;
    literals.append(format->tail).append(format->closing);
  }
  if (knows_reasoning) literals.append(conventions.reasoning->opening).append(conventions.reasoning->closing);
  alphabet.controls = tokenizer.find_controls(literals);
}

MarkedText Script::render(const Value& messages, const jinja::Entries& variables) const {
  jinja::Entries all = defaults;
  all.insert(all.end(), variables.begin(), variables.end());
  all.emplace_back(Value::string("messages"), messages);
  return within(kContext, [&] { return jinja::render(root, Value::dictionary(all)); });
}

}  // namespace doppio::chat
