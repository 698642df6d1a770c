#include "formats/npy.h"

#include <bit>
#include <charconv>
#include <cstring>

#include "core/error.h"
#include "core/pending_file.h"
#include "formats/npy_header.h"

namespace doppio {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is read in place");

struct Code {
  std::string_view letters;
  DType dtype;
};

constexpr Code kCodes[] = {
    {"b1", DType::kBool},      {"i1", DType::kInt8},        {"i2", DType::kInt16},   {"i4", DType::kInt32},
    {"i8", DType::kInt64},     {"u1", DType::kUint8},       {"u2", DType::kUint16},  {"u4", DType::kUint32},
    {"u8", DType::kUint64},    {"f2", DType::kFloat16},     {"f4", DType::kFloat32}, {"f8", DType::kFloat64},
    {"c8", DType::kComplex64}, {"c16", DType::kComplex128},
};

// How a file stores one element.
struct Element {
  DType dtype;
  int64_t bytes;
  int64_t word_bytes;  // The unit of byte order: half a complex number, or one character.
};

Element element_of(const std::string& descr) {
  const std::string_view letters = std::string_view(descr).substr(1);
  for (const Code& code : kCodes) {
    if (code.letters != letters) continue;
    const auto bytes = static_cast<int64_t>(element_size(code.dtype));
    return {code.dtype, bytes, letters[0] == 'c' ? bytes / 2 : bytes};
  }

  int64_t length = 0;
  std::from_chars(letters.data() + 1, letters.data() + letters.size(), length);
  if ((letters[0] == 'U' || letters[0] == 'S') && length > 0) {
    const int64_t word = letters[0] == 'U' ? 4 : 1;
    return {DType::kString, checked_multiply(length, word), word};
  }
  fail(Fault::kUnsupported, "expected an array of numbers or text, found NumPy's type '{}'{}", descr,
       letters[0] == 'O' ? " (pickled objects)" : "");
}

// Walks the file in its own order, where the first index varies fastest.
void copy_from_fortran_order(const std::byte* source, const Shape& shape, int64_t bytes, std::byte* target) {
  const Integers strides = strides_of(shape);
  const int64_t count = element_count(shape);
  Integers index(shape.size(), 0);
  int64_t offset = 0;
  for (int64_t element = 0; element < count; ++element) {
    std::memcpy(target + offset * bytes, source + element * bytes, bytes);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      offset += strides[axis];
      if (++index[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      index[axis] = 0;
    }
  }
}

std::string to_utf8(std::u32string_view characters) {
  std::string result;
  for (const char32_t character : characters) {
    const int extra = character < 0x80 ? 0 : character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
    result += static_cast<char>((extra == 0 ? 0 : 0xff80U >> extra) | character >> (6 * extra));
    for (int part = extra; part-- > 0;)
      result += static_cast<char>(0x80 | ((character >> (6 * part)) & 0x3f));
  }
  return result;
}

std::u32string to_utf32(std::string_view bytes) {
  std::u32string result;
  for (size_t position = 0; position < bytes.size();) {
    const auto first = static_cast<unsigned char>(bytes[position++]);
    const int ones = std::countl_one(first);
    char32_t character = first & (0x7fU >> std::min(ones, 7));
    bool is_valid = ones != 1 && ones <= 4;
    for (int part = 1; is_valid && part < ones; ++part) {
      is_valid = position < bytes.size() && (bytes[position] & 0xc0) == 0x80;
      if (is_valid) character = character << 6 | (bytes[position++] & 0x3f);
    }
    if (!is_valid) reject("a .npy file cannot hold a string that is not UTF-8; a .pb file can");
    result += character;
  }
  return result;
}

// NumPy pads each string with zeros.
Tensor decode_strings(const Tensor& raw, const Shape& shape, const Element& element) {
  std::vector<std::string> strings;
  for (int64_t offset = 0; offset < raw.size(); offset += element.bytes) {
    const std::byte* first = raw.bytes() + offset;
    const auto length = static_cast<size_t>(element.bytes / element.word_bytes);
    std::string string = element.word_bytes == 1
                             ? std::string(characters_of({first, length}))
                             : to_utf8({reinterpret_cast<const char32_t*>(first), length});
    string.erase(string.find_last_not_of('\0') + 1);
    strings.push_back(std::move(string));
  }
  return Tensor::from_strings(std::move(strings), shape);
}

void write_strings(const std::string& path, const Tensor& tensor) {
  std::vector<std::u32string> strings;
  size_t width = 1;
  for (int64_t index = 0; index < tensor.size(); ++index) {
    width = std::max(width, strings.emplace_back(to_utf32(tensor.string(index))).size());
  }
  std::u32string padded;
  for (const std::u32string& string : strings) padded.append(string).append(width - string.size(), 0);
  const NpyHeader header{text("<U{}", width), false, tensor.shape()};
  write_file(path, {bytes_of(header.serialize()), std::as_bytes(std::span(padded))});
}

}  // namespace

bool is_npy(Bytes bytes) { return characters_of(bytes).starts_with(kNpyMagic); }

Tensor read_npy(Bytes bytes) {
  const NpyHeader header = NpyHeader::parse(bytes);
  const Element element = element_of(header.descr);
  const int64_t size = checked_multiply(element_count(header.shape), element.bytes);
  if (static_cast<uint64_t>(size) > bytes.size()) {
    fail(Fault::kInvalidFile, "the file is truncated: {} needs {} bytes, but {} follow the header",
         describe(element.dtype, header.shape), size, bytes.size());
  }

  const bool is_text = element.dtype == DType::kString;
  const Tensor tensor =
      is_text ? Tensor::allocate(DType::kUint8, {size}) : Tensor::allocate(element.dtype, header.shape);
  const std::span<std::byte> target(tensor.bytes(), tensor.byte_count());
  if (header.is_fortran_order) {
    copy_from_fortran_order(bytes.data(), header.shape, element.bytes, target.data());
  } else {
    std::copy_n(bytes.begin(), size, target.begin());
  }

  if (header.descr[0] == '>') {
    for (auto word = target.begin(); word != target.end(); word += element.word_bytes) {
      std::reverse(word, word + element.word_bytes);
    }
  }
  if (element.dtype == DType::kBool) {
    for (std::byte& flag : target) flag = static_cast<std::byte>(flag != std::byte{0});
  }
  return is_text ? decode_strings(tensor, header.shape, element) : tensor;
}

Tensor map_npy(const std::shared_ptr<const MappedFile>& file) {
  Bytes bytes = file->bytes();
  const NpyHeader header = NpyHeader::parse(bytes);
  const DType dtype = element_of(header.descr).dtype;
  const bool is_plain =
      !header.is_fortran_order && header.descr[0] != '>' && (is_floating(dtype) || is_integer(dtype));
  if (!is_plain || byte_count(dtype, header.shape) > bytes.size()) return read_npy(file->bytes());
  return Tensor::map(dtype, header.shape, file, file->bytes().size() - bytes.size());
}

void write_npy(const std::string& path, const Tensor& tensor) {
  if (tensor.dtype() == DType::kString) return write_strings(path, tensor);
  for (const Code& code : kCodes) {
    if (code.dtype != tensor.dtype()) continue;
    const char order = element_size(code.dtype) == 1 ? '|' : '<';
    const NpyHeader header{order + std::string(code.letters), false, tensor.shape()};
    return write_file(path, {bytes_of(header.serialize()), {tensor.bytes(), tensor.byte_count()}});
  }
  fail(Fault::kUnsupported, "a .npy file cannot hold {}; a .pb file can", name_of(tensor.dtype()));
}

}  // namespace doppio
