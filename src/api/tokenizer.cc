// doppio_tokenizer.
#include <doppio/tokenizer.h>
#include <sys/stat.h>
#include <unistd.h>

#include "api/companions.h"
#include "api/language_model.h"
#include "llm/tokenizer_file.h"

struct doppio_tokenizer {
  std::optional<doppio::llm::TokenizerFile> file;
  doppio_tokenizer_info info = {};
};

namespace doppio::api {
namespace {

std::string find_tokenizer(const std::string& path) {
  struct stat status {};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) return path + "/tokenizer.json";
  if (!exists || path.ends_with(".json")) return path;

  const std::string found = find_companion(path, "tokenizer.json");
  if (found.empty())
    fail(Fault::kIo, "{}: there is no tokenizer.json beside it, or in the folder above", path);
  return found;
}

std::unique_ptr<doppio_tokenizer> load_tokenizer(const std::string& path) {
  auto tokenizer = std::make_unique<doppio_tokenizer>();
  std::optional<llm::TokenizerFile>& file = tokenizer->file;
  read_companion(path, [&](const Json& root) { file.emplace(root); });

  const std::string settings = path.substr(0, path.rfind('/') + 1) + "tokenizer_config.json";
  if (access(settings.c_str(), F_OK) == 0) {
    read_companion(settings, [&](const Json& root) { file->read_settings(root); });
  }
  tokenizer->info = {static_cast<uint32_t>(file->size()), file->pad_token(), file->max_tokens()};
  return tokenizer;
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_tokenizer_load(const char* path, doppio_tokenizer** tokenizer) {
  return guard([&] {
    doppio_tokenizer*& result = required(tokenizer, "result");
    result = load_tokenizer(find_tokenizer(&required(path, "path"))).release();
  });
}

void doppio_tokenizer_release(doppio_tokenizer* tokenizer) { delete tokenizer; }

const doppio_tokenizer_info* doppio_tokenizer_get_info(const doppio_tokenizer* tokenizer) {
  return tokenizer != nullptr ? &tokenizer->info : nullptr;
}

doppio_status doppio_tokenizer_encode(const doppio_tokenizer* tokenizer, doppio_string text,
                                      const doppio_string* second, doppio_tensor** tokens,
                                      doppio_tensor** types) {
  return guard([&] {
    doppio_tensor*& result = required(tokens, "result");
    const llm::TokenizerFile& file = *required(tokenizer, "tokeniser").file;
    const llm::TokenizerFile::Encoded encoded = second != nullptr
                                                    ? file.encode(string_of(text), string_of(*second))
                                                    : file.encode(string_of(text), std::nullopt);
    std::unique_ptr<doppio_tensor> ids(new doppio_tensor{Tensor::from(encoded.tokens)});
    if (types != nullptr) *types = new doppio_tensor{Tensor::from(encoded.types)};
    result = ids.release();
  });
}

doppio_status doppio_tokenizer_decode(const doppio_tokenizer* tokenizer, const int32_t* tokens, size_t count,
                                      doppio_tensor** text) {
  return guard([&] {
    doppio_tensor*& result = required(text, "result");
    const llm::TokenizerFile& file = *required(tokenizer, "tokeniser").file;
    result =
        new doppio_tensor{Tensor::from_strings({file.decode(span_of(tokens, count, "list of tokens"))}, {})};
  });
}
