#include "formats/gguf/writer.h"

#include <algorithm>

#include "core/error.h"
#include "formats/gguf/layout.h"

namespace doppio::gguf {
namespace {

template <typename T>
void put_number(std::string& header, T number) {
  header.append(reinterpret_cast<const char*>(&number), sizeof number);
}

void put_string(std::string& header, std::string_view characters) {
  put_number<uint64_t>(header, characters.size());
  header += characters;
}

void put_value(std::string& header, const Tensor& value) {
  if (value.rank() == 1) put_number(header, kArrayType);
  put_number(header, static_cast<uint32_t>(std::ranges::find(kValueTypes, value.dtype()) - kValueTypes));
  if (value.rank() == 1) put_number(header, value.size());

  if (value.dtype() == DType::kString) {
    for (int64_t index = 0; index < value.size(); ++index) put_string(header, value.string(index));
  } else {
    header += characters_of({value.bytes(), value.byte_count()});
  }
}

}  // namespace

int64_t Slot::byte_count() const {
  return checked_multiply(element_count(shape) / shape.back(), row_bytes(encoding, shape.back()));
}

Writer::Writer(const std::string& path, const Metadata& metadata, std::span<const Slot> slots) : file_(path) {
  std::string header(kMagic);
  put_number(header, kVersion);
  put_number<uint64_t>(header, slots.size());
  put_number<uint64_t>(header, metadata.entries().size());
  for (const auto& [key, value] : metadata.entries()) {
    put_string(header, key);
    put_value(header, value);
  }

  int64_t offset = 0;
  for (const Slot& slot : slots) {
    put_string(header, slot.name);
    put_number(header, static_cast<uint32_t>(slot.shape.size()));
    for (size_t axis = slot.shape.size(); axis-- > 0;) put_number(header, slot.shape[axis]);
    put_number(header, static_cast<uint32_t>(slot.encoding));
    put_number(header, offset);
    offset += round_up(sizes_.emplace_back(slot.byte_count()), kDefaultAlignment);
  }
  file_.append(bytes_of(header));
  pad(std::ssize(header));
}

void Writer::pad(int64_t size) {
  constexpr std::byte kZeros[kDefaultAlignment] = {};
  file_.append(Bytes(kZeros).first(round_up(size, kDefaultAlignment) - size));
}

void Writer::append(Bytes bytes) {
  written_ += std::ssize(bytes);
  if (slot_ == sizes_.size() || written_ > sizes_[slot_])
    fail(Fault::kInternal, "a tensor overflows its slot");
  file_.append(bytes);
  if (written_ < sizes_[slot_]) return;
  pad(written_);
  written_ = 0;
  ++slot_;
}

void Writer::commit() {
  if (slot_ != sizes_.size()) fail(Fault::kInternal, "a tensor was not written");
  file_.commit();
}

}  // namespace doppio::gguf
