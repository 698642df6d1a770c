// Fuzzes the readers of GGUF files and Hugging Face folders, and the tokenisers that they describe. An input
// that does not start as GGUF does is a folder's files, with a separator between them.
#include "llm/checkpoint.h"

#include "core/error.h"
#include "llm/chat_template.h"
#include "llm/tokenizer.h"
#include "scratch_file.h"

namespace {

using namespace doppio::llm;

constexpr std::string_view kSeparator = "\n--\n";

void write_folder(const std::string& folder, std::string_view rest) {
  for (const char* name :
       {"/config.json", "/tokenizer.json", "/tokenizer_config.json", "/model.safetensors"}) {
    const std::string_view part = rest.substr(0, rest.find(kSeparator));
    rest.remove_prefix(std::min(rest.size(), part.size() + kSeparator.size()));
    std::FILE* file = std::fopen((folder + name).c_str(), "wb");
    if (file == nullptr || std::fwrite(part.data(), 1, part.size(), file) != part.size() ||
        std::fclose(file) != 0) {
      std::abort();
    }
  }
}

void use(const Checkpoint& checkpoint) {
  for (const auto& entry : checkpoint.tensors) entry.second.to_float32();
  const Tokenizer tokenizer = Tokenizer::load(checkpoint, nullptr);
  const std::vector<int32_t> ids = tokenizer.encode("<s> ab  abab<x> 12\n\u00E9e\u0301\U0001F642 </s>", true);
  for (const int32_t id : ids) {
    if (id < 0 || id >= tokenizer.size()) std::abort();
  }
  const Message message = {"user", tokenizer.decode(ids)};
  if (const auto chat_template = ChatTemplate::load(checkpoint, tokenizer))
    chat_template->render({&message, 1}, true);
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
  try {
    use(open_checkpoint(path));
  } catch (const doppio::Error& error) {
    if (error.fault() == doppio::Fault::kInternal) throw;
  }
  return 0;
}
