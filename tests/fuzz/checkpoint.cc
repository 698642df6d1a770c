// Fuzzes the readers of GGUF files and Hugging Face folders, and the tokenisers and networks that they
// describe. An input that does not start as GGUF does is a folder's files, with a separator between them.
#include "models/checkpoint.h"

#include "backends/cpu/backend.h"
#include "core/error.h"
#include "generate/scheduler.h"
#include "models/projectors/projector_files.h"
#include "models/suggested_sampling.h"
#include "scratch_file.h"
#include "tasks/image_encoder.h"
#include "text/chat/chat_template.h"
#include "text/infill.h"
#include "text/tokenizer/tokenizer.h"

namespace {

using namespace doppio;
using namespace doppio::chat;
using namespace doppio::generate;
using namespace doppio::models;
using doppio::tokenizers::Tokenizer;

constexpr std::string_view kSeparator = "\n--\n";
constexpr uint64_t kMemoryLimit = 8 << 20;
constexpr int64_t kMostImageTokens = 64;  // A model refuses what its context cannot hold.

void write_folder(const std::string& folder, std::string_view rest) {
  for (const char* name :
       {"/config.json", "/tokenizer.json", "/tokenizer_config.json", "/generation_config.json",
        "/special_tokens_map.json", "/added_tokens.json", "/model.safetensors"}) {
    const std::string_view part = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), part.size() + kSeparator.size()));
    std::FILE* file = std::fopen((folder + name).c_str(), "wb");
    if (file == nullptr || std::fwrite(part.data(), 1, part.size(), file) != part.size() ||
        std::fclose(file) != 0) {
      std::abort();
    }
  }
}

// A file may be refused, but never for a fault of ours.
bool succeeds(FunctionRef<void()> action) {
  try {
    action();
    return true;
  } catch (const Error& error) {
    if (error.fault() == Fault::kInternal) throw;
    return false;
  }
}

void use_text_parts(const Checkpoint& checkpoint) {
  const Tokenizer tokenizer = Tokenizer::load(checkpoint.metadata, nullptr);
  const std::vector<int32_t> ids = tokenizer.encode("<s> ab  abab<x> 12\n\u00E9e\u0301\U0001F642 </s>", true);
  for (const int32_t id : ids) {
    if (id < 0 || id >= tokenizer.size()) std::abort();
  }
  if (const auto infill = Infill::find(checkpoint.metadata, tokenizer)) infill->encode("a<s>", " b");
  const Message message = {"user", tokenizer.decode(ids) + "</s><x>"};
  if (const auto chat_template = ChatTemplate::load(checkpoint.metadata, tokenizer))
    chat_template->encode({&message, 1});
}

// Two sequences share the steps. One samples, and crosses the end of a page.
void decode(const Decoder& decoder) {
  const auto vocabulary = static_cast<int32_t>(decoder.dimensions().vocabulary);
  std::vector<int32_t> prompt(std::min(kPageSize - 1, decoder.budget().cache.context));
  for (int32_t index = 0; index < std::ssize(prompt); ++index) prompt[index] = index % vocabulary;

  Scheduler scheduler(decoder);
  const Scheduler::Handle scored = scheduler.submit({.prompt = {vocabulary - 1}, .logits_from = 0});
  const Scheduler::Handle sampled = scheduler.submit(
      {.prompt = prompt, .max_tokens = 3, .sampling = {1, 5, 0.9F, 0.01F, 1.1F}, .penalty_window = 4});
  Scheduler::Token token = {};
  for (int64_t index = 0; token.finish == Finish::kNot; ++index) {
    token = scheduler.token(sampled, index, {});
    if (token.id < 0 || token.id >= vocabulary) std::abort();
  }
  scheduler.logits(scored, {});
}

// The options vary with `choice`.
void use_network(const Checkpoint& checkpoint, Part part, size_t choice) {
  constexpr DType kCacheTypes[] = {DType::kFloat16, DType::kInt8, DType::kFloat32};
  const ModelOptions options = {.precision = choice % 5 == 0 ? Precision::kFp32 : Precision::kModel,
                                .reference = choice % 7 == 0,
                                .memory_limit = kMemoryLimit};
  const CacheOptions cache = {.batch = 2, .dtype = kCacheTypes[choice % 3], .memory_limit = kMemoryLimit};
  decode(Decoder(checkpoint, cache, options, {cpu::create_backend(options), nullptr}, {}, part));
}

// As the projector of each kind's first architecture.
void use_projector(const std::string& path) {
  const ModelOptions options = {.threads = 1, .memory_limit = kMemoryLimit};
  for (const ProjectorKind& kind : projector_kinds()) {
    Checkpoint model;
    model.metadata.set_string("general.architecture", std::string(kind.architectures[0]));
    model.metadata.set_integer(text("{}.embedding_length", kind.architectures[0]), 8);
    succeeds([&] {
      const tasks::ImageEncoder encoder(read_projector_file(path, model), options, [&] {
        return Backends{cpu::create_backend(options), nullptr};
      });
      const Tensor image = Tensor::zeros(DType::kUint8, {9, 14, 3});
      int64_t tokens = 0;
      for (const ImageView& view : encoder.lay_out(image).views) tokens += encoder.count_tokens(view);
      if (tokens <= kMostImageTokens) encoder.encode(image, "", {});
    });
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const ScratchFile file("model.gguf");
  const std::string_view input(reinterpret_cast<const char*>(data), size);
  std::string path = file.holding(data, size);
  if (!input.starts_with("GGUF")) {
    path.resize(path.rfind('/'));
    write_folder(path, input);
  }
  if (input.starts_with("GGUF")) use_projector(path);
  const bool has_head =
      input.find("eh_proj") != std::string_view::npos || input.find("mtp.fc") != std::string_view::npos;
  const Part part = has_head ? Part::kWithDraftHead : Part::kWhole;
  Checkpoint checkpoint;
  if (!succeeds([&] { checkpoint = open_checkpoint(path, part); })) return 0;
  succeeds([&] {
    for (const auto& entry : checkpoint.tensors) entry.second.to_float32();
  });
  SuggestedSampling::read(checkpoint.metadata, nullptr);
  succeeds([&] { use_text_parts(checkpoint); });
  succeeds([&] { use_network(checkpoint, part, std::hash<std::string_view>()(input)); });
  return 0;
}
