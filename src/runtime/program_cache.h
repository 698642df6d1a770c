// Compiled kernels in the user's cache folder.
#pragma once

#include <string>

namespace doppio {

// A file holds its key, a hash of its binary, and the binary. One that is missing or wrong is made again.
class CachedProgram {
 public:
  // `kind` names the folder. The key is all that the binary depends on.
  CachedProgram(const char* kind, std::string key);

  // Empty if there is none.
  std::string read() const;

  // A failure only costs the next process a compilation.
  void write(const std::string& binary) const;

 private:
  std::string folder_;
  std::string key_;
  std::string path_;
};

}  // namespace doppio
