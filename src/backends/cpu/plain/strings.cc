// Operators on strings, which are UTF-8.
#include <locale.h>
#include <wctype.h>

#include <charconv>
#include <climits>
#include <cmath>
#include <cwchar>
#include <utility>

#include "backends/cpu/plain/families.h"
#include "backends/cpu/plain/walk.h"
#include "core/convert.h"

namespace doppio::cpu::plain {
namespace {

using Strings = std::vector<std::string>;

Strings strings_of(const Tensor& tensor) {
  if (tensor.dtype() != DType::kString) reject("expected strings, found {}", describe(tensor));
  Strings strings;
  for (int64_t index = 0; index < tensor.size(); ++index) strings.emplace_back(tensor.string(index));
  return strings;
}

Tensors concatenate_strings(const DynamicCall& call) {
  const Tensor& left = call.input(0);
  const Tensor& right = call.input(1);
  const Shape shape = *to_shape(broadcast(to_dims(left.shape()), to_dims(right.shape())));
  const Walk walk(shape, {broadcast_strides(left.shape(), shape), broadcast_strides(right.shape(), shape)});
  uint64_t bytes = element_count(shape) * kBytesPerString;
  Strings joined;
  walk.visit([&](int64_t /*element*/, const Walk::Offsets& offsets, int64_t count) {
    for (int64_t index = 0; index < count; ++index) {
      check_memory(bytes, call.memory_limit, "the strings");
      joined.emplace_back(left.string(offsets[0] + index * walk.steps()[0])) +=
          right.string(offsets[1] + index * walk.steps()[1]);
      bytes += joined.back().size();
    }
  });
  return {Tensor::from_strings(std::move(joined), shape)};
}

// Without a delimiter, runs of white space separate, and are dropped at the ends.
Strings split_string(std::string_view rest, std::string_view delimiter, int64_t most_splits,
                     FunctionRef<void()> count_piece) {
  constexpr std::string_view kSpace = " \t\n\v\f\r";
  Strings pieces;
  while (true) {
    if (delimiter.empty()) {
      rest.remove_prefix(std::min(rest.find_first_not_of(kSpace), rest.size()));
      if (rest.empty()) return pieces;
    }
    size_t end = delimiter.empty() ? rest.find_first_of(kSpace) : rest.find(delimiter);
    if (std::ssize(pieces) == most_splits) end = std::string_view::npos;
    count_piece();
    pieces.emplace_back(rest.substr(0, end));
    if (end == std::string_view::npos) return pieces;
    rest.remove_prefix(end + delimiter.size());
  }
}

Tensors split_strings(const DynamicCall& call) {
  const std::string delimiter = call.attributes().string("delimiter", "");
  std::vector<Strings> rows;
  Integers counts;
  int64_t width = 0;
  uint64_t bytes = 0;
  const auto count_piece = [&] { check_memory(bytes += kBytesPerString, call.memory_limit, "the strings"); };
  for (const std::string& string : strings_of(call.input(0))) {
    counts.push_back(std::ssize(rows.emplace_back(
        split_string(string, delimiter, call.attributes().integer("maxsplit", -1), count_piece))));
    width = std::max(width, counts.back());
  }
  Shape shape = call.input(0).shape();
  shape.push_back(width);
  check_memory(element_count(shape) * kBytesPerString, call.memory_limit, "the strings");
  Strings padded;
  for (Strings& row : rows) {
    row.resize(width);
    padded.insert(padded.end(), row.begin(), row.end());
  }
  return {Tensor::from_strings(std::move(padded), shape), Tensor::from(counts, call.input(0).shape())};
}

// It follows Unicode's simple mappings where the C library has a UTF-8 locale, and ASCII's otherwise. The
// locale is this thread's alone, and only meanwhile.
std::string change_case(std::string_view rest, bool to_upper) {
  static const locale_t unicode = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  std::string result;
  result.reserve(rest.size());
  const locale_t previous = uselocale(unicode);
  while (!rest.empty()) {
    std::mbstate_t state{};
    wchar_t character = 0;
    char bytes[MB_LEN_MAX];
    const size_t read = std::mbrtowc(&character, rest.data(), rest.size(), &state);
    const bool is_valid = read > 0 && read <= rest.size();
    const size_t written =
        is_valid
            ? std::wcrtomb(bytes, static_cast<wchar_t>(to_upper ? towupper(character) : towlower(character)),
                           &state)
            : SIZE_MAX;
    result += written <= MB_LEN_MAX ? std::string_view(bytes, written) : rest.substr(0, is_valid ? read : 1);
    rest.remove_prefix(is_valid ? read : 1);
  }
  uselocale(previous);
  return result;
}

Tensors normalize(const DynamicCall& call) {
  Shape shape = call.input(0).shape();
  if (shape.size() != 1 && (shape.size() != 2 || shape[0] != 1))
    reject("the input must be [count] or [1,count]");
  const int action = call.attributes().choice("case_change_action", {"NONE", "LOWER", "UPPER"});
  const bool is_case_sensitive = call.attributes().flag("is_case_sensitive");
  const auto comparable = [&](const std::string& word) {
    return is_case_sensitive ? word : change_case(word, false);
  };
  Strings stop_words = call.attributes().strings("stopwords");
  for (std::string& word : stop_words) word = comparable(word);

  Strings kept;
  for (const std::string& word : strings_of(call.input(0))) {
    if (std::find(stop_words.begin(), stop_words.end(), comparable(word)) != stop_words.end()) continue;
    kept.push_back(action == 0 ? word : change_case(word, action == 2));
  }
  if (kept.empty()) kept.emplace_back();
  shape.back() = std::ssize(kept);
  return {Tensor::from_strings(std::move(kept), shape)};
}

Strings tokens_of(const Integers& numbers) {
  Strings tokens;
  for (const int64_t number : numbers) tokens.push_back(std::to_string(number));
  return tokens;
}

template <typename T>
bool parse_number(std::string_view string, T& number) {
  if (string.starts_with('+')) string.remove_prefix(1);
  const auto [end, error] = std::from_chars(string.data(), string.data() + string.size(), number);
  return error == std::errc() && end == string.data() + string.size();
}

Tensor parse_numbers(const DynamicCall& call, DType dtype) {
  const Tensor& input = call.input(0);
  const Tensor result = call.allocate(dtype, input.shape());
  for (int64_t index = 0; index < input.size(); ++index) {
    std::byte* target = result.bytes() + index * element_size(dtype);
    if (int64_t whole = 0; is_integer(dtype) && parse_number(input.string(index), whole)) {
      convert_elements(&whole, DType::kInt64, target, dtype, 1);
    } else if (double real = 0; parse_number(input.string(index), real)) {
      convert_elements(&real, DType::kFloat64, target, dtype, 1);
    } else {
      reject("\"{}\" is not a number", input.string(index));
    }
  }
  return result;
}

Strings format_numbers(const Tensor& input) {
  if (!is_floating(input.dtype()) && input.dtype() != DType::kUint64) return tokens_of(input.to_integers());
  Strings strings;
  if (input.dtype() == DType::kUint64) {
    for (int64_t index = 0; index < input.size(); ++index)
      strings.push_back(std::to_string(input.data<uint64_t>()[index]));
    return strings;
  }
  for (const double value : input.to_doubles()) {
    if (!std::isfinite(value)) {
      strings.emplace_back(std::isnan(value) ? "NaN" : value > 0 ? "INF" : "-INF");
    } else {
      strings.push_back(input.dtype() == DType::kFloat64 ? text("{}", value)
                                                         : text("{}", static_cast<float>(value)));
    }
  }
  return strings;
}

Tensors cast(const DynamicCall& call) {
  const Tensor& input = call.input(0);
  const DType dtype = dtype_from_onnx(call.attributes().integer("to"));
  if (input.dtype() == dtype) return {input};
  if (dtype != DType::kString) return {parse_numbers(call, dtype)};
  check_memory(input.size() * kBytesPerString, call.memory_limit, "the strings");
  return {Tensor::from_strings(format_numbers(input), input.shape())};
}

constexpr Entry kStringsEntries[] = {
    {"StringConcat", nullptr, concatenate_strings},
    {"StringNormalizer", nullptr, normalize},
    {"StringSplit", nullptr, split_strings},
    {"doppio.CastString", nullptr, cast},
};

}  // namespace

Family strings() { return kStringsEntries; }

}  // namespace doppio::cpu::plain
