#include "language.h"

#include <doppio/conversation.h>
#include <pybind11/stl.h>

#include "options.h"
#include "state.h"

namespace doppio::python {
namespace {

using Tokens = std::vector<int32_t>;

// Of a bytes object, which must outlive the result.
doppio_string view_bytes(py::handle bytes) {
  const std::string_view view = bytes.cast<py::bytes>();
  return {view.data(), view.size()};
}

doppio_generation_options read_generation_options(const py::dict& settings) {
  auto options = zeroed<doppio_generation_options>();
  read(settings, "max_tokens", options.max_tokens);
  read(settings, "temperature", options.temperature);
  read(settings, "top_k", options.top_k);
  read(settings, "top_p", options.top_p);
  read(settings, "min_p", options.min_p);
  read(settings, "repeat_penalty", options.repeat_penalty);
  read(settings, "presence_penalty", options.presence_penalty);
  read(settings, "frequency_penalty", options.frequency_penalty);
  read(settings, "penalty_window", options.penalty_window);
  read(settings, "seed", options.seed);
  read(settings, "ignore_end", options.ignore_end);
  read(settings, "spares_prompt", options.spares_prompt);
  read(settings, "group", options.group);
  read(settings, "constraint", options.constraint);
  read(settings, "logprobs", options.logprobs);
  read(settings, "top_logprobs", options.top_logprobs);
  read(settings, "prompt_logprobs", options.prompt_logprobs);
  options.constraint_source = view_bytes(settings["constraint_source"]);
  options.cache_key = find_text(settings, "cache_key");
  return options;
}

std::vector<doppio_token_bias> read_biases(const py::list& entries) {
  std::vector<doppio_token_bias> biases;
  for (const py::handle entry : entries) {
    doppio_token_bias& bias = biases.emplace_back();
    read(entry.cast<py::dict>(), "a token of logit_bias", bias.token);
    read(entry.cast<py::dict>(), "a value of logit_bias", bias.bias);
  }
  return biases;
}

doppio_prompt_options read_prompt_options(const py::dict& settings) {
  auto options = zeroed<doppio_prompt_options>();
  read(settings, "tool_choice", options.tool_choice);
  read(settings, "single_call", options.single_call);
  read(settings, "reasoning", options.reasoning);
  read(settings, "reasoning_budget", options.reasoning_budget);
  read(settings, "continues", options.continues);
  options.cache_key = find_text(settings, "cache_key");
  options.reasoning_effort = find_text(settings, "reasoning_effort");
  options.template_arguments = view_bytes(settings["template_arguments"]);
  return options;
}

// `turn` is as _conversation.py's Turn.
void add_turn(doppio_conversation* conversation, const py::tuple& turn) {
  check(doppio_conversation_add_message(conversation, text_of(turn[0])));
  for (const py::handle part : turn[1]) {
    check(py::isinstance<py::bytes>(part)
              ? doppio_conversation_add_text(conversation, view_bytes(part))
              : doppio_conversation_add_image(conversation, part.cast<const Tensor&>().get()));
  }
  if (const doppio_string reasoning = view_bytes(turn[2]); reasoning.size != 0)
    check(doppio_conversation_add_reasoning(conversation, reasoning));
  for (const py::handle given : turn[3]) {
    const std::vector<doppio_string> fields = view_strings(given.cast<py::list>());
    const doppio_tool_call call = {fields[0], fields[1], fields[2]};
    check(doppio_conversation_add_call(conversation, &call));
  }
  if (const doppio_string id = view_bytes(turn[4]); id.size != 0)
    check(doppio_conversation_set_call_id(conversation, id));
}

// A call that takes a conversation and a prompt's options. It points into `settings`.
struct ConversationCall {
  ConversationCall(const py::list& turns, const py::dict& settings)
      : allowed_tools(find_texts(settings, "allowed_tools")), options(read_prompt_options(settings)) {
    conversation.create(doppio_conversation_create);
    for (const py::handle turn : turns) add_turn(conversation.get(), turn.cast<py::tuple>());
    for (const py::handle tool : settings["tools"]) {
      const std::vector<doppio_string> fields = view_strings(tool.cast<py::list>());
      check(doppio_conversation_add_tool(conversation.get(), fields[0], fields[1], fields[2]));
    }
    options.run = &run;
    options.allowed_tools = allowed_tools.data();
    options.allowed_tool_count = allowed_tools.size();
  }

  Handle<doppio_conversation, doppio_conversation_release> conversation;
  Call call;
  doppio_run_options run = call.run_options();
  std::vector<const char*> allowed_tools;
  doppio_prompt_options options;
};

py::str str_of(doppio_string text) { return to_str(text.data, text.size); }

py::list describe_scores(const doppio_token_score* scores, size_t count) {
  py::list result;
  for (const doppio_token_score* score = scores; score != scores + count; ++score) {
    py::dict top;
    for (size_t index = 0; index < score->top_count; ++index)
      top[py::int_(score->top[index].token)] = score->top[index].logprob;
    result.append(py::make_tuple(score->own.token, score->own.logprob, top));
  }
  return result;
}

py::tuple describe_piece(const doppio_piece& piece) {
  py::list calls;
  for (const doppio_tool_call* call = piece.calls; call != piece.calls + piece.call_count; ++call)
    calls.append(py::make_tuple(str_of(call->id), str_of(call->name), str_of(call->arguments)));
  return py::make_tuple(piece.token, str_of(piece.text), static_cast<int>(piece.finish),
                        str_of(piece.reasoning), piece.is_reasoning != 0, calls,
                        describe_scores(piece.score, piece.score != nullptr ? 1 : 0),
                        describe_scores(piece.prompt_scores, piece.prompt_score_count), str_of(piece.stop),
                        piece.drafted_tokens, piece.accepted_tokens);
}

class Generation {
 public:
  // `start` takes the options and the place for the result.
  template <typename Start>
  Generation(py::object model, const py::dict& settings, Start start) : model_(std::move(model)) {
    const std::vector<doppio_string> stops = view_strings(settings["stops"]);
    const std::vector<doppio_token_bias> biases = read_biases(settings["logit_bias"]);
    doppio_generation_options options = read_generation_options(settings);
    options.stops = stops.data();
    options.stop_count = stops.size();
    options.biases = biases.data();
    options.bias_count = biases.size();
    handle_.create([&](doppio_generation** generation) { return start(&options, generation); });
  }

  // Python's signal handlers may raise as soon as this returns, so the piece goes where it cannot be lost.
  void advance(py::list& pieces) const {
    const doppio_piece* piece = nullptr;
    Call call;
    const doppio_run_options options = call.run_options();
    call([&] { return doppio_generation_next(handle_.get(), &options, &piece); });
    if (piece == nullptr) throw py::stop_iteration();
    pieces.append(describe_piece(*piece));
  }

 private:
  py::object model_;  // It is released after the generation.
  Handle<doppio_generation, doppio_generation_release> handle_;
};

class LanguageModel {
 public:
  LanguageModel(const std::string& path, const py::dict& settings) {
    const doppio_model_options model = read_model_options(settings);
    auto options = zeroed<doppio_language_options>();
    read(settings, "cache_dtype", options.cache_dtype);
    options.adapter = find_text(settings, "adapter");
    options.projector = find_text(settings, "projector");
    options.draft = find_text(settings, "draft");
    read(settings, "context", options.context);
    read(settings, "batch", options.batch);
    read(settings, "memory_share", options.memory_share);
    read(settings, "cpu_layers", options.cpu_layers);
    read(settings, "no_ttt", options.no_ttt);
    std::vector<uint64_t> gpu_memory;
    for (const py::handle size : settings.attr("get")("gpu_memory", py::tuple()))
      gpu_memory.push_back(size.cast<uint64_t>());
    options.gpu_memory = gpu_memory.data();
    options.gpu_memory_count = gpu_memory.size();
    options.model = &model;
    handle_.create([&](doppio_language_model** result) {
      return doppio_language_model_load(path.c_str(), &options, result);
    });
  }

  py::tuple describe() const {
    const doppio_language_info& info = *doppio_language_model_get_info(handle_.get());
    py::list memories;
    for (size_t index = 0; index < info.memory_count; ++index) {
      const doppio_memory_use& memory = info.memories[index];
      memories.append(py::make_tuple(to_str(memory.device), memory.weight_bytes, memory.cache_bytes,
                                     memory.working_bytes));
    }
    const py::tuple fields =
        py::make_tuple(to_str(info.architecture), info.parameter_count, info.weight_bytes,
                       info.vocabulary_size, info.trained_context, info.context, info.cache_bytes,
                       info.has_chat_template != 0, info.threads, info.takes_images != 0,
                       info.calls_tools != 0, info.reasons != 0, info.memory_bytes, to_str(info.placement));
    return py::make_tuple(fields, memories);
  }

  py::tuple recommend() const {
    auto options = zeroed<doppio_generation_options>();
    check(doppio_language_model_recommend(handle_.get(), &options));
    return py::make_tuple(options.temperature, options.top_k, options.top_p, options.min_p,
                          options.repeat_penalty, options.presence_penalty, options.frequency_penalty,
                          options.penalty_window);
  }

  Tensor tokenize(py::handle text, int add_special, int parse_special) const {
    return compute(Call(), doppio_language_model_tokenize, view_bytes(text), add_special, parse_special);
  }

  Tensor encode_infill(py::handle prefix, py::handle suffix) const {
    return compute(Call(), doppio_language_model_encode_infill, view_bytes(prefix), view_bytes(suffix));
  }

  py::bytes token_bytes(int32_t token) const {
    doppio_string bytes = {};
    check(doppio_language_model_token_bytes(handle_.get(), token, &bytes));
    return {bytes.data, bytes.size};
  }

  Tensor decode(const Tokens& tokens) const {
    return compute(Call(), doppio_language_model_decode, tokens.data(), tokens.size());
  }

  Tensor logits(const Tokens& tokens, size_t first) const {
    Call call;
    const doppio_run_options options = call.run_options();
    return compute(call, doppio_language_model_logits, tokens.data(), tokens.size(), first, &options);
  }

  py::tuple perplexity(const Tokens& tokens, const py::dict& settings, py::handle progress) const {
    const auto fields = [](const doppio_perplexity& figures) {
      return py::make_tuple(figures.perplexity, figures.chunks, figures.total_chunks, figures.scored_tokens);
    };
    Call call;
    auto report = [&](const doppio_perplexity& now) {
      return call.call_back([&] { call_python(progress, fields(now)); });
    };
    const doppio_run_options run = call.run_options();
    auto options = zeroed<doppio_perplexity_options>();
    options.run = &run;
    read(settings, "chunk_length", options.chunk_length);
    read(settings, "max_chunks", options.max_chunks);
    options.progress = [](void* user, const doppio_perplexity* now) {
      return (*static_cast<decltype(report)*>(user))(*now);
    };
    options.user = &report;

    const doppio_perplexity* result = nullptr;
    call([&] {
      return doppio_language_model_perplexity(handle_.get(), tokens.data(), tokens.size(), &options, &result);
    });
    return fields(*result);
  }

  void save_state(const std::string& path, const py::list& turns, const py::dict& settings) const {
    ConversationCall given(turns, settings);
    given.call(
        [&] { return doppio_state_save(handle(), given.conversation.get(), &given.options, path.c_str()); });
  }

  void save_tokens(const std::string& path, const Tokens& tokens, const std::string& cache_key) const {
    Call call;
    const doppio_run_options run = call.run_options();
    const doppio_state_options options = {sizeof options, &run, cache_key.c_str()};
    call([&] {
      return doppio_state_save_tokens(handle(), tokens.data(), tokens.size(), &options, path.c_str());
    });
  }

  py::tuple load_state(const std::string& path, const std::string& cache_key) const {
    return read_state(handle(), path, cache_key);
  }

  static Generation start(const py::object& self, const Tokens& prompt, const py::dict& settings) {
    const doppio_language_model* model = self.cast<const LanguageModel&>().handle();
    return {self, settings, [&](const doppio_generation_options* options, doppio_generation** result) {
              return doppio_generation_start(model, prompt.data(), prompt.size(), options, result);
            }};
  }

  const doppio_language_model* handle() const { return handle_.get(); }

 private:
  template <typename Caller, typename Function, typename... Arguments>
  Tensor compute(Caller&& call, Function function, Arguments... arguments) const {
    doppio_tensor* result = nullptr;
    call([&] { return function(handle_.get(), arguments..., &result); });
    return Tensor(result);
  }

  Handle<doppio_language_model, doppio_language_model_release> handle_;
};

class Prompt {
 public:
  Prompt(py::object model, const py::list& turns, const py::dict& settings) : model_(std::move(model)) {
    ConversationCall given(turns, settings);
    const doppio_language_model* language = model_.cast<const LanguageModel&>().handle();
    handle_.create(
        [&](doppio_prompt** result) {
          return doppio_prompt_create(language, given.conversation.get(), &given.options, result);
        },
        given.call);
  }

  Tensor tokens() const { return Tensor::make(doppio_prompt_tokens, handle_.get()); }

  Tensor logits(size_t first) const {
    Call call;
    const doppio_run_options options = call.run_options();
    doppio_tensor* result = nullptr;
    call([&] { return doppio_prompt_logits(handle_.get(), first, &options, &result); });
    return Tensor(result);
  }

  Generation start(const py::dict& settings) const {
    return {model_, settings, [&](const doppio_generation_options* options, doppio_generation** result) {
              return doppio_prompt_generate(handle_.get(), options, result);
            }};
  }

 private:
  py::object model_;  // It is released after the prompt.
  Handle<doppio_prompt, doppio_prompt_release> handle_;
};

}  // namespace

void bind_language(py::module_& module) {
  py::class_<Generation>(module, "Generation", py::module_local()).def("advance", &Generation::advance);
  py::class_<LanguageModel>(module, "LanguageModel", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def("describe", &LanguageModel::describe)
      .def("recommend", &LanguageModel::recommend)
      .def("tokenize", &LanguageModel::tokenize)
      .def("encode_infill", &LanguageModel::encode_infill)
      .def("token_bytes", &LanguageModel::token_bytes)
      .def("decode", &LanguageModel::decode)
      .def("logits", &LanguageModel::logits)
      .def("perplexity", &LanguageModel::perplexity)
      .def("save_state", &LanguageModel::save_state)
      .def("save_tokens", &LanguageModel::save_tokens)
      .def("load_state", &LanguageModel::load_state)
      .def("start", &LanguageModel::start);
  py::class_<Prompt>(module, "Prompt", py::module_local())
      .def(py::init<py::object, const py::list&, const py::dict&>())
      .def("tokens", &Prompt::tokens)
      .def("logits", &Prompt::logits)
      .def("start", &Prompt::start);
}

}  // namespace doppio::python
