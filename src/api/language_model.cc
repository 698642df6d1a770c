// Loading a language model, and turning text into its tokens and back.
#include "api/language_model.h"

#include "api/hub.h"
#include "api/modules.h"
#include "api/options.h"
#include "api/task_loader.h"
#include "tasks/perplexity.h"

namespace doppio::api {
namespace {

generate::CacheOptions resolve_cache(const doppio_language_options& given,
                                     const doppio_model_options& model) {
  constexpr uint32_t kLongestContext = 1U << 24;
  if (given.context > kLongestContext) reject("the context can be at most {} tokens", kLongestContext);
  auto dtype = static_cast<DType>(given.cache_dtype);
  if (dtype == DType::kUndefined)
    dtype = model.precision == DOPPIO_PRECISION_FP32 ? DType::kFloat32 : DType::kFloat16;
  if (dtype != DType::kFloat32 && dtype != DType::kFloat16 && dtype != DType::kInt8) {
    reject("the cache must be float16, int8 or float32");
  }
  if (!(given.memory_share >= 0 && given.memory_share <= 1))
    reject("the share of the memory must be from 0 to 1, not {}", given.memory_share);
  const auto sizes = span_of(given.gpu_memory, given.gpu_memory_count, "list of GPU memory sizes");
  return {given.context,      given.batch,        dtype,
          model.memory_limit, given.memory_share, {sizes.begin(), sizes.end()},
          given.cpu_layers};
}

// One for each item of a list of devices, such as "cuda:0,cuda:1".
std::vector<ModelOptions> for_each_device(const ModelOptions& options) {
  constexpr size_t kMostDevices = 64;
  const auto kind_of = [](const std::string& device) { return device.substr(0, device.find(':')); };
  std::vector<ModelOptions> list;
  for (size_t start = 0; start <= options.device.size(); start += list.back().device.size() + 1) {
    if (list.size() == kMostDevices)
      fail(Fault::kLimit, "a model can be on at most {} devices", kMostDevices);
    list.emplace_back(options).device = options.device.substr(start, options.device.find(',', start) - start);
    if (list.size() > 1 &&
        (kind_of(list.back().device) != kind_of(list[0].device) || list[0].device == "cpu"))
      reject(
          "\"{:.80}\" must list GPUs of one kind, as in cuda:0,cuda:1; the CPU takes what they cannot hold",
          options.device);
  }
  return list;
}

tasks::DraftSource::Kind kind_of_draft(const char* name) {
  using Source = tasks::DraftSource;
  const std::string_view draft = name != nullptr ? name : "ngram";
  return draft == "none"    ? Source::kNone
         : draft == "ngram" ? Source::kNgrams
         : draft == "head"  ? Source::kHead
                            : Source::kModel;
}

void describe_memories(doppio_language_model& model, uint64_t draft_bytes) {
  const generate::Decoder& decoder = model.value.decoder();
  for (const generate::MemoryUse& memory : decoder.division().memories)
    model.memories.push_back(
        {memory.device.c_str(), memory.weight_bytes, memory.cache_bytes, memory.working_bytes});
  model.memories[0].working_bytes += draft_bytes;
  doppio_language_info& info = model.info;
  info.context = decoder.budget().cache.context;
  info.cache_bytes = decoder.budget().cache_bytes;
  info.memory_bytes = info.cache_bytes + decoder.budget().other_bytes;
  info.placement = decoder.division().description.c_str();
  info.memories = model.memories.data();
  info.memory_count = model.memories.size();
}

void describe_sizes(const models::Dimensions& dimensions, doppio_language_info& info) {
  info.parameter_count = dimensions.parameter_count;
  info.weight_bytes = dimensions.weight_bytes;
  info.vocabulary_size = dimensions.vocabulary;
  info.trained_context = dimensions.trained_context;
}

// An image encoder or a draft model seldom has FP8 weights where the model does.
ModelOptions for_companion(ModelOptions options) {
  if (options.precision == Precision::kFp8) options.precision = Precision::kModel;
  return options;
}

std::unique_ptr<doppio_language_model> load(const std::string& path, const doppio_language_options& given) {
  const doppio_model_options given_model = read_options(given.model);
  const TaskLoader loader(&given_model);
  const ModelOptions& options = loader.options();
  const bool rounds_on_cpu = options.precision == Precision::kBf16 && options.device == "cpu";
  if (options.precision != Precision::kModel && options.precision != Precision::kFp32 &&
      options.precision != Precision::kFp8 && !rounds_on_cpu) {
    fail(Fault::kUnsupported,
         "a language model computes as its weights' types say, or in fp32, or on the CPU in bf16, or on CUDA "
         "in fp8");
  }
  const generate::CacheOptions cache = resolve_cache(given, given_model);
  tasks::DraftSource drafts = {kind_of_draft(given.draft)};
  const std::vector<ModelOptions> devices = for_each_device(options);
  Backends backends = create_backends(devices[0]);
  for (const ModelOptions& further : std::span(devices).subspan(1))
    backends.further.push_back(create_backend(further));
  const std::string found = loader.locate(path, hub::Need::kCheckpoint).path;
  models::Checkpoint checkpoint = models::open_checkpoint(found, drafts.part());
  if (given.no_ttt != 0) models::stop_test_time_training(checkpoint);

  std::unique_ptr<doppio_language_model> model(
      new doppio_language_model{path, models::Settings(checkpoint).architecture(), {checkpoint, options}});
  doppio_language_info& info = model->info;
  info.architecture = model->architecture.c_str();
  info.threads = options.threads;
  info.placement = "";
  info.has_chat_template = model->value.has_chat_template() ? 1 : 0;
  info.calls_tools = model->value.calls_tools() ? 1 : 0;
  info.reasons = model->value.reasons() ? 1 : 0;
  if (model->value.has_tokenizer()) info.vocabulary_size = model->value.tokenizer().size();
  const std::string projector =
      given.projector != nullptr ? locate_path(given.projector, hub::Need::kCheckpoint, given_model) : "";
  model->value.attach_projector(found, projector, checkpoint, for_companion(options),
                                [first = for_companion(devices[0])] { return create_backends(first); });
  info.takes_images = model->value.takes_images() ? 1 : 0;
  if (given_model.allow_unsupported != 0) {
    if (!checkpoint.tensors.empty()) describe_sizes(models::Dimensions::read(checkpoint), info);
    return model;
  }

  const models::Adapter adapter =
      given.adapter != nullptr
          ? models::read_adapter(checkpoint, locate_path(given.adapter, hub::Need::kAdapter, given_model))
          : models::Adapter();
  if (drafts.kind == tasks::DraftSource::kModel) {
    drafts.model = within(text("the draft must be ngram, head, none or a model: {}", given.draft), [&] {
      return model->value.load_draft_model(
          models::open_checkpoint(loader.locate(given.draft, hub::Need::kCheckpoint).path), checkpoint, cache,
          for_companion(options), create_backends(for_companion(devices[0])));
    });
  }
  const uint64_t draft_bytes = drafts.model ? drafts.model->division().memories[0].total() : 0;
  model->value.start(checkpoint, adapter, cache, options, std::move(backends), std::move(drafts));
  describe_sizes(model->value.decoder().dimensions(), info);
  describe_memories(*model, draft_bytes);
  return model;
}

doppio_perplexity view_of(const tasks::Perplexity& figures) {
  return {figures.value, static_cast<uint64_t>(figures.chunks), static_cast<uint64_t>(figures.total_chunks),
          static_cast<uint64_t>(figures.scored_tokens)};
}

// Hands over the tensor that `make` gives for the model.
doppio_status give(const doppio_language_model* model, doppio_tensor** result,
                   FunctionRef<Tensor(const tasks::ChatModel&)> make) {
  const auto body = [&] {
    doppio_tensor*& target = required(result, "result");
    target = new doppio_tensor{make(required(model, "model").value)};
  };
  return guard(body, subject_of(model));
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_language_model_load(const char* path, const doppio_language_options* options,
                                         doppio_language_model** model) {
  const auto body = [&] {
    doppio_language_model*& result = required(model, "result");
    result = load(&required(path, "path"), read_options(options)).release();
  };
  return guard(body, path);
}

void doppio_language_model_release(doppio_language_model* model) { delete model; }

const doppio_language_info* doppio_language_model_get_info(const doppio_language_model* model) {
  return model != nullptr ? &model->info : nullptr;
}

doppio_status doppio_language_model_encode(const doppio_language_model* model, doppio_string text,
                                           doppio_tensor** tokens) {
  return give(model, tokens, [&](const tasks::ChatModel& self) {
    return Tensor::from(self.tokenizer().encode(string_of(text), true));
  });
}

doppio_status doppio_language_model_encode_chat(const doppio_language_model* model,
                                                const doppio_message* messages, size_t count,
                                                doppio_tensor** tokens) {
  return give(model, tokens, [&](const tasks::ChatModel& self) {
    std::vector<chat::Message> conversation;
    for (const doppio_message& message : span_of(messages, count, "list of messages")) {
      conversation.push_back({&required(message.role, "role"), string_of(message.content)});
    }
    return Tensor::from(self.chat_template().encode(conversation));
  });
}

doppio_status doppio_language_model_decode(const doppio_language_model* model, const int32_t* tokens,
                                           size_t count, doppio_tensor** text) {
  return give(model, text, [&](const tasks::ChatModel& self) {
    return Tensor::from_strings({self.tokenizer().decode(span_of(tokens, count, "list of tokens"))}, {});
  });
}

doppio_status doppio_language_model_tokenize(const doppio_language_model* model, doppio_string text,
                                             int add_special, int parse_special, doppio_tensor** tokens) {
  return give(model, tokens, [&](const tasks::ChatModel& self) {
    const tokenizers::Tokenizer& tokenizer = self.tokenizer();
    return Tensor::from(parse_special != 0 ? tokenizer.encode(string_of(text), add_special != 0)
                                           : tokenizer.encode_plain(string_of(text), add_special != 0));
  });
}

doppio_status doppio_language_model_encode_infill(const doppio_language_model* model, doppio_string prefix,
                                                  doppio_string suffix, doppio_tensor** tokens) {
  return give(model, tokens, [&](const tasks::ChatModel& self) {
    if (!self.infill())
      fail(Fault::kUnsupported, "it has no tokens for filling in the middle, so it takes no suffix");
    return Tensor::from(self.infill()->encode(string_of(prefix), string_of(suffix)));
  });
}

doppio_status doppio_language_model_token_bytes(const doppio_language_model* model, int32_t token,
                                                doppio_string* bytes) {
  const auto body = [&] {
    const tokenizers::Tokenizer& tokenizer = required(model, "model").value.tokenizer();
    const int64_t size = std::max<int64_t>(tokenizer.size(), model->info.vocabulary_size);
    if (token < 0 || token >= size) reject("there is no token {} in a vocabulary of {}", token, size);
    const std::string_view found =
        tokenizer.piece(token).empty() ? tokenizer.spelling(token) : tokenizer.piece(token);
    required(bytes, "result") = {found.data(), found.size()};
  };
  return guard(body, subject_of(model));
}

doppio_status doppio_language_model_recommend(const doppio_language_model* model,
                                              doppio_generation_options* options) {
  const auto body = [&] {
    const models::SuggestedSampling& suggested = required(model, "model").value.suggested_sampling();
    doppio_generation_options whole = read_options(&required(options, "options"));
    whole.temperature = static_cast<float>(suggested.temperature.value_or(whole.temperature));
    whole.top_k = static_cast<uint32_t>(suggested.top_k.value_or(whole.top_k));
    whole.top_p = static_cast<float>(suggested.top_p.value_or(whole.top_p));
    whole.min_p = static_cast<float>(suggested.min_p.value_or(whole.min_p));
    whole.repeat_penalty = static_cast<float>(suggested.repeat_penalty.value_or(whole.repeat_penalty));
    whole.penalty_window = static_cast<uint32_t>(suggested.penalty_window.value_or(whole.penalty_window));
    whole.struct_size = options->struct_size;
    std::memcpy(options, &whole, std::min(options->struct_size, sizeof whole));
  };
  return guard(body, subject_of(model));
}

doppio_status doppio_language_model_logits(const doppio_language_model* model, const int32_t* tokens,
                                           size_t count, size_t first, const doppio_run_options* options,
                                           doppio_tensor** logits) {
  return give(model, logits, [&](const tasks::ChatModel& self) {
    const doppio_run_options given = read_options(options);
    return self.logits(span_of(tokens, count, "list of tokens"), static_cast<int64_t>(first), resolve(given));
  });
}

doppio_status doppio_language_model_perplexity(const doppio_language_model* model, const int32_t* tokens,
                                               size_t count, const doppio_perplexity_options* options,
                                               const doppio_perplexity** result) {
  const auto body = [&] {
    thread_local doppio_perplexity figures;
    const doppio_perplexity*& destination = required(result, "result");
    const doppio_perplexity_options given = read_options(options);
    const doppio_run_options run = read_options(given.run);
    const auto progress = [&](const tasks::Perplexity& now) {
      const doppio_perplexity so_far = view_of(now);
      if (given.progress != nullptr && given.progress(given.user, &so_far) != 0)
        fail(Fault::kCancelled, "the measurement was cancelled");
    };
    figures = view_of(
        tasks::measure_perplexity(required(model, "model").value, span_of(tokens, count, "list of tokens"),
                                  {given.chunk_length, given.max_chunks, progress, resolve(run)}));
    destination = &figures;
  };
  return guard(body, subject_of(model));
}
