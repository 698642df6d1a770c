#include "tasks/importance.h"

#include "core/pending_file.h"
#include "quantize/input_probe.h"
#include "tasks/chat.h"

namespace doppio::tasks {

void write_importance(const Loader& loader, const std::string& path, std::string_view document,
                      const std::string& output_path, const ImportanceOptions& options) {
  constexpr int64_t kUsualLength = 512;
  const Precision precision = loader.options().precision;
  if (precision != Precision::kModel && precision != Precision::kFp32)
    fail(Fault::kUnsupported, "a language model computes as its weights' types say, or in fp32");
  const models::Checkpoint checkpoint = models::open_checkpoint(path);
  models::decoder_family_of(checkpoint);
  const PendingFile rehearsal(output_path);  // The run is slow, so fail before it.
  const auto tokenizer = tokenizers::Tokenizer::load(checkpoint.metadata, loader.options().notice);
  const std::vector<int32_t> tokens = tokenizer.encode(document, true);
  const int64_t length = options.chunk_length != 0
                             ? options.chunk_length
                             : std::min(kUsualLength, models::Dimensions::read(checkpoint).trained_context);
  int64_t chunks = std::ssize(tokens) / length;
  if (chunks == 0) reject("the text's {} tokens do not fill one chunk of {}", tokens.size(), length);
  if (options.max_chunks > 0) chunks = std::min(chunks, options.max_chunks);

  quantize::InputProbe inputs(checkpoint);
  const generate::Probe probe = {[&](Graph& graph) { inputs.attach(graph); },
                                 [&](const Tensors& outputs) { inputs.add(outputs); }};
  const DType cache = precision == Precision::kFp32 ? DType::kFloat32 : DType::kFloat16;
  const generate::Decoder decoder(checkpoint, {length, 1, cache, options.memory_limit}, loader.options(),
                                  loader.create_backends(), {}, models::Part::kHiddenStates, &probe);
  generate::Scheduler scheduler(decoder);

  const std::optional<int32_t> opening = opening_token(tokenizer, tokens);
  for (int64_t done = 0; done < chunks; options.progress(++done, chunks)) {
    std::vector<int32_t> chunk(tokens.begin() + done * length, tokens.begin() + (done + 1) * length);
    chunk[0] = opening.value_or(chunk[0]);
    // The last layer runs only on the rows that are wanted, and nothing runs on tokens that are in the cache.
    scheduler.logits(scheduler.submit({.prompt = std::move(chunk), .logits_from = 0, .is_remembered = false}),
                     {});
  }
  quantize::MeasuredImportance{inputs.totals(), chunks, length}.write(output_path);
}

}  // namespace doppio::tasks
