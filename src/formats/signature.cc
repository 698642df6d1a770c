#include "formats/signature.h"

namespace doppio {
namespace {

struct Signature {
  std::string_view magic;
  std::string_view description;
  size_t offset = 0;
};

constexpr Signature kSignatures[] = {
    {"version https://git-lfs", "a Git LFS pointer to it: `git lfs pull` fetches the real file"},
    {"DOPPIOEN", "a doppio engine"},
    {"DOPPIOST", "a conversation's saved state"},
    {"GGUF", "a GGUF model"},
    {"{\"__metadata__\"", "a safetensors file", 8},
    {"PK\x03\x04", "a zip archive, such as a PyTorch checkpoint or a NumPy .npz"},
    {"\x93NUMPY", "a NumPy array"},
    {"\x1f\x8b\x08", "a gzip archive"},
    {"\x89HDF", "an HDF5 file"},
    {"\x89PNG", "a PNG image"},
    {"\xff\xd8\xff", "a JPEG image"},
    {"<!DOCTYPE", "a web page"},
    {"<!doctype", "a web page"},
    {"<html", "a web page"},
};

}  // namespace

std::string_view recognize(Bytes bytes) {
  const std::string_view start = characters_of(bytes);
  if (start.empty()) return "an empty file";
  for (const Signature& signature : kSignatures) {
    if (start.size() > signature.offset && start.substr(signature.offset).starts_with(signature.magic)) {
      return signature.description;
    }
  }
  return {};
}

}  // namespace doppio
