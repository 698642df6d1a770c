// Loading a language model, and turning text into its tokens and back.
#include "api/language_model.h"

#include "api/hub.h"
#include "api/modules.h"
#include "api/options.h"
#include "backends/cpu/backend.h"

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
  return {given.context, given.batch, dtype, model.memory_limit};
}

void load_text_parts(const models::Checkpoint& checkpoint, const ModelOptions& options,
                     doppio_language_model& model) {
  if (!tokenizers::Tokenizer::is_in(checkpoint.metadata)) return;
  model.tokenizer = tokenizers::Tokenizer::load(checkpoint.metadata, options.notice);
  try {
    model.chat_template = chat::ChatTemplate::load(checkpoint.metadata, *model.tokenizer);
  } catch (const Error&) {
    model.template_failure = std::current_exception();
  }
  model.info.has_chat_template = model.chat_template || model.template_failure ? 1 : 0;
  model.info.vocabulary_size = model.tokenizer->size();
}

void describe_sizes(const models::Dimensions& dimensions, doppio_language_info& info) {
  info.parameter_count = dimensions.parameter_count;
  info.weight_bytes = dimensions.weight_bytes;
  info.vocabulary_size = dimensions.vocabulary;
  info.trained_context = dimensions.trained_context;
}

std::unique_ptr<doppio_language_model> load(const std::string& path, const doppio_language_options& given) {
  const doppio_model_options given_model = read_options(given.model);
  const ModelOptions options = resolve(given_model);
  if (options.precision != Precision::kModel && options.precision != Precision::kFp32) {
    fail(Fault::kUnsupported, "a language model computes as its weights' types say, or in fp32");
  }
  const generate::CacheOptions cache = resolve_cache(given, given_model);
  std::unique_ptr<Backend> preferred = create_backend(options);
  const models::Checkpoint checkpoint =
      models::open_checkpoint(locate(path, hub::Need::kCheckpoint, given_model).path);

  auto model = std::make_unique<doppio_language_model>();
  model->path = path;
  model->architecture = models::Settings(checkpoint).architecture();
  model->info.architecture = model->architecture.c_str();
  model->info.threads = options.threads;
  load_text_parts(checkpoint, options, *model);
  if (given_model.allow_unsupported != 0) {
    if (!checkpoint.tensors.empty()) describe_sizes(models::Dimensions::read(checkpoint), model->info);
    return model;
  }

  const models::Adapter adapter =
      given.adapter != nullptr
          ? models::read_adapter(checkpoint, locate_path(given.adapter, hub::Need::kAdapter, given_model))
          : models::Adapter();
  model->decoder = std::make_unique<generate::Decoder>(checkpoint, cache, options, cpu::create_backend(options),
                                                  std::move(preferred), adapter);
  model->scheduler = std::make_unique<generate::Scheduler>(*model->decoder);
  describe_sizes(model->decoder->dimensions(), model->info);
  model->info.context = model->decoder->budget().cache.context;
  model->info.cache_bytes = model->decoder->budget().cache_bytes;
  return model;
}

// Hands over the tensor that `make` gives for the model.
doppio_status give(const doppio_language_model* model, doppio_tensor** result,
                   FunctionRef<Tensor(const doppio_language_model&)> make) {
  const auto body = [&] {
    doppio_tensor*& target = required(result, "result");
    target = new doppio_tensor{make(required(model, "model"))};
  };
  return guard(body, subject_of(model));
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

const tokenizers::Tokenizer& doppio_language_model::require_tokenizer() const {
  if (!tokenizer) fail(Fault::kUnsupported, "it has no tokeniser");
  return *tokenizer;
}

generate::Scheduler& doppio_language_model::require_scheduler() const {
  if (!scheduler) reject("it was loaded with allow_unsupported, so it cannot run");
  return *scheduler;
}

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
  return give(model, tokens, [&](const doppio_language_model& self) {
    return Tensor::from(self.require_tokenizer().encode(string_of(text), true));
  });
}

doppio_status doppio_language_model_encode_chat(const doppio_language_model* model,
                                                const doppio_message* messages, size_t count,
                                                doppio_tensor** tokens) {
  return give(model, tokens, [&](const doppio_language_model& self) {
    if (self.template_failure) std::rethrow_exception(self.template_failure);
    if (!self.chat_template) fail(Fault::kUnsupported, "it has no chat template");
    std::vector<chat::Message> conversation;
    for (const doppio_message& message : span_of(messages, count, "list of messages")) {
      conversation.push_back({&required(message.role, "role"), string_of(message.content)});
    }
    return Tensor::from(self.chat_template->encode(conversation));
  });
}

doppio_status doppio_language_model_decode(const doppio_language_model* model, const int32_t* tokens,
                                           size_t count, doppio_tensor** text) {
  return give(model, text, [&](const doppio_language_model& self) {
    return Tensor::from_strings({self.require_tokenizer().decode(span_of(tokens, count, "list of tokens"))},
                                {});
  });
}

doppio_status doppio_language_model_logits(const doppio_language_model* model, const int32_t* tokens,
                                           size_t count, size_t first, const doppio_run_options* options,
                                           doppio_tensor** logits) {
  return give(model, logits, [&](const doppio_language_model& self) {
    const doppio_run_options given = read_options(options);
    const std::span<const int32_t> prompt = span_of(tokens, count, "list of tokens");
    generate::Scheduler& scheduler = self.require_scheduler();
    const generate::Scheduler::Handle sequence = scheduler.submit(
        {.prompt = {prompt.begin(), prompt.end()}, .logits_from = static_cast<int64_t>(first)});
    return scheduler.logits(sequence, resolve(given));
  });
}
