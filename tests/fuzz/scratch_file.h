// The library reads files, so a fuzzer's input becomes one, alone in a folder of its own.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <string>

class ScratchFile {
 public:
  explicit ScratchFile(const char* name)
      : folder_(std::filesystem::temp_directory_path() / "doppio-fuzz-XXXXXX") {
    if (mkdtemp(folder_.data()) == nullptr) std::abort();
    path_ = folder_ + "/" + name;
  }

  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { std::filesystem::remove_all(folder_); }

  const char* holding(const uint8_t* data, size_t size) const {
    std::FILE* file = std::fopen(path_.c_str(), "wb");
    if (file == nullptr || (size > 0 && std::fwrite(data, size, 1, file) != 1) || std::fclose(file) != 0)
      std::abort();
    return path_.c_str();
  }

 private:
  std::string folder_;
  std::string path_;
};
