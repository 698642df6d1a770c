// doppio_tokenizer.
#include <doppio/tokenizer.h>

#include "api/handles.h"
#include "api/hub.h"
#include "hub/companions.h"
#include "text/tokenizer/tokenizer_file.h"

struct doppio_tokenizer {
  doppio::tokenizers::TokenizerFile file;
  doppio_tokenizer_info info;
};

namespace doppio::api {
namespace {

std::unique_ptr<doppio_tokenizer> load_tokenizer(const std::string& path) {
  const tokenizers::TokenizerFile file =
      tokenizers::TokenizerFile::load(locate_path(path, hub::Need::kSettings));
  const doppio_tokenizer_info info = {static_cast<uint32_t>(file.size()), file.pad_token(),
                                      file.max_tokens()};
  return std::make_unique<doppio_tokenizer>(doppio_tokenizer{file, info});
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_tokenizer_load(const char* path, doppio_tokenizer** tokenizer) {
  return guard([&] {
    doppio_tokenizer*& result = required(tokenizer, "result");
    result = load_tokenizer(&required(path, "path")).release();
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
    const tokenizers::TokenizerFile& file = required(tokenizer, "tokeniser").file;
    const tokenizers::TokenizerFile::Encoded encoded = second != nullptr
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
    const tokenizers::TokenizerFile& file = required(tokenizer, "tokeniser").file;
    result =
        new doppio_tensor{Tensor::from_strings({file.decode(span_of(tokens, count, "list of tokens"))}, {})};
  });
}
