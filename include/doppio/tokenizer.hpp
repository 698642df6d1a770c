// Text to token ids, by a tokenizer.json. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_TOKENIZER_HPP_
#define DOPPIO_TOKENIZER_HPP_

#include <doppio/tokenizer.h>
#include <doppio/tensor.hpp>

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {
inline namespace v1 {

struct EncodedText {
  std::vector<std::int32_t> tokens;
  std::vector<std::int32_t> types;  // For each token; BERT's are 1 in the second text of a pair.
};

// Copies share it, and any number of threads may use it at once.
class Tokenizer {
 public:
  // `path` is a .json file, a folder with a tokenizer.json, or a model that has one beside or above it.
  static Tokenizer load(const std::string& path) {
    doppio_tokenizer* handle = nullptr;
    detail::check(doppio_tokenizer_load(path.c_str(), &handle));
    return Tokenizer(handle);
  }

  const doppio_tokenizer_info& info() const { return *doppio_tokenizer_get_info(handle()); }
  doppio_tokenizer* handle() const { return handle_.get(); }

  // Neither truncates nor pads: compare the length with info().max_tokens.
  EncodedText encode(std::string_view text) const { return call(text, nullptr); }

  EncodedText encode(std::string_view first, std::string_view second) const {
    const doppio_string raw = {second.data(), second.size()};
    return call(first, &raw);
  }

  std::string decode(const std::vector<std::int32_t>& tokens) const {
    doppio_tensor* text = nullptr;
    detail::check(doppio_tokenizer_decode(handle(), tokens.data(), tokens.size(), &text));
    return std::string(Tensor(text).string(0));
  }

 private:
  explicit Tokenizer(doppio_tokenizer* handle) : handle_(handle, doppio_tokenizer_release) {}

  static std::vector<std::int32_t> elements(const Tensor& tensor) {
    const std::int32_t* first = tensor.data<std::int32_t>();
    return {first, first + tensor.size()};
  }

  EncodedText call(std::string_view text, const doppio_string* second) const {
    doppio_tensor* tokens = nullptr;
    doppio_tensor* types = nullptr;
    detail::check(doppio_tokenizer_encode(handle(), {text.data(), text.size()}, second, &tokens, &types));
    const Tensor owned[] = {Tensor(tokens), Tensor(types)};
    return {elements(owned[0]), elements(owned[1])};
  }

  std::shared_ptr<doppio_tokenizer> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_TOKENIZER_HPP_
