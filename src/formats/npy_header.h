// The header of a .npy file: a magic string, a version, a length, and a Python dictionary.
#pragma once

#include <cstdint>
#include <vector>

#include "core/file.h"

namespace doppio {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  std::string descr;  // Such as "<f4".
  bool is_fortran_order = false;
  std::vector<int64_t> shape;

  // Advances `bytes` to the elements.
  static NpyHeader parse(Bytes& bytes);

  std::string serialize() const;
};

}  // namespace doppio
