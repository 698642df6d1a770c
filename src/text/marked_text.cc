#include "text/marked_text.h"

#include <algorithm>

#include "formats/utf8.h"

namespace doppio {

std::string_view MarkedText::marks_of(std::string_view inner) const {
  if (inner.empty()) return {};
  return std::string_view(marks_).substr(inner.data() - characters_.data(), inner.size());
}

MarkedText MarkedText::part(std::string_view inner) const {
  MarkedText result;
  result.characters_ = inner;
  result.marks_ = marks_of(inner);
  return result;
}

bool MarkedText::quotes_any(std::string_view inner) const {
  return marks_of(inner).find(kQuoted) != std::string_view::npos;
}

size_t MarkedText::end_of_run(size_t offset) const {
  return std::min(marks_.find_first_not_of(marks_[offset], offset), size());
}

MarkedText& MarkedText::operator+=(const MarkedText& other) {
  characters_ += other.characters_;
  marks_ += other.marks_;
  return *this;
}

MarkedText MarkedText::rewrite(FunctionRef<void(char32_t, std::string_view, std::string&)> write) const {
  MarkedText result;
  for (size_t offset = 0; offset < size();) {
    const Character character = first_character(view().substr(offset));
    write(character.code, view().substr(offset + character.size), result.characters_);
    result.marks_.resize(result.size(), marks_[offset]);
    offset += character.size;
  }
  return result;
}

}  // namespace doppio
