// Reading zip archives, by libzip.
#include <zip.h>

#include "core/build.h"
#include "core/error.h"
#include "formats/zip/archive.h"

namespace doppio {
namespace {

[[noreturn]] void fail_to_read(zip_error_t* error) {
  fail(Fault::kInvalidFile, "the archive cannot be read: {}", std::string(zip_error_strerror(error)));
}

zip_t* open_buffer(Bytes file) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> cleaned(&error, zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(file.data(), file.size(), 0, &error);
  zip_t* archive = source != nullptr ? zip_open_from_source(source, ZIP_RDONLY, &error) : nullptr;
  if (archive != nullptr) return archive;
  zip_source_free(source);
  if (zip_error_code_zip(&error) == ZIP_ER_NOZIP) fail(Fault::kInvalidFile, "the archive is truncated");
  fail_to_read(&error);
}

class LibzipArchive : public ZipArchive {
 public:
  explicit LibzipArchive(Bytes file) : archive_(open_buffer(file), zip_discard) {}

  std::vector<Entry> entries() const override {
    std::vector<Entry> entries;
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive_.get(), 0); ++index) {
      zip_stat_t status;
      if (zip_stat_index(archive_.get(), index, 0, &status) != 0) fail_to_read(zip_get_error(archive_.get()));
      entries.push_back({status.name, status.size});
    }
    return entries;
  }

  void open(size_t index) override {
    entry_.reset(zip_fopen_index(archive_.get(), index, 0));
    if (!entry_) fail_to_read(zip_get_error(archive_.get()));
  }

  void read(std::span<std::byte> target) override {
    while (!target.empty()) {
      const size_t count = read_some(target);
      if (count == 0) fail(Fault::kInvalidFile, "it is shorter than the archive says");
      target = target.subspan(count);
    }
  }

  void expect_end() override {
    std::byte next{};
    if (read_some({&next, 1}) != 0) fail(Fault::kInvalidFile, "it is longer than the archive says");
  }

 private:
  // zlib counts in 32 bits.
  size_t read_some(std::span<std::byte> target) {
    const zip_int64_t count =
        zip_fread(entry_.get(), target.data(), std::min(target.size(), size_t{1} << 30));
    if (count < 0) fail_to_read(zip_file_get_error(entry_.get()));
    return static_cast<size_t>(count);
  }

  std::unique_ptr<zip_t, void (*)(zip_t*)> archive_;
  std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> entry_ = {nullptr, zip_fclose};
};

std::unique_ptr<ZipArchive> open_archive(Bytes file) { return std::make_unique<LibzipArchive>(file); }

}  // namespace
}  // namespace doppio

extern "C" __attribute__((visibility("default"))) const void* doppio_module_zip() {
  static const doppio::ZipModule module = {doppio::kBuildId, doppio::open_archive};
  return &module;
}
