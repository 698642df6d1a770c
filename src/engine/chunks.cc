#include "engine/chunks.h"

#include <algorithm>
#include <atomic>

#include "core/shape.h"
#include "core/threads.h"
#include "engine/container.h"
#include "engine/records.h"

namespace doppio::engine {
namespace {

// A few rows of an embedding table.
constexpr size_t kChunkBytes = size_t{16} << 10;

class ChunkCheck final : public RangeCheck {
 public:
  ChunkCheck(Bytes bytes, std::string_view checksums, std::string complaint)
      : bytes_(bytes), complaint_(std::move(complaint)), chunks_(ceil_div(std::ssize(bytes), kChunkBytes)) {
    Reader records(checksums);
    for (Chunk& chunk : chunks_) chunk.checksum = records.number<uint64_t>();
  }

  void verify(Bytes range, const Threads* threads) const override {
    if (range.empty()) return;
    const auto offset = static_cast<size_t>(range.data() - bytes_.data());
    size_t first = offset / kChunkBytes;
    const size_t end = (offset + range.size() - 1) / kChunkBytes + 1;
    while (first < end && chunks_[first].is_sound) ++first;

    const auto part = [&](int64_t begin, int64_t last) { verify_chunks(first + begin, first + last); };
    const auto count = static_cast<int64_t>(end - first);
    if (threads == nullptr) return part(0, count);
    threads->for_ranges(count, kChunkBytes / 32, part);
  }

 private:
  struct Chunk {
    uint64_t checksum = 0;
    std::atomic<bool> is_sound = false;
  };

  void verify_chunks(size_t first, size_t end) const {
    for (size_t index = first; index < end; ++index) {
      if (chunks_[index].is_sound) continue;
      const Bytes rest = bytes_.subspan(index * kChunkBytes);
      if (checksum_of(rest.first(std::min(rest.size(), kChunkBytes))) != chunks_[index].checksum)
        throw Error(Fault::kInvalidFile, complaint_);
      chunks_[index].is_sound.store(true, std::memory_order_relaxed);
    }
  }

  Bytes bytes_;
  std::string complaint_;
  mutable std::vector<Chunk> chunks_;
};

}  // namespace

std::string checksum_chunks(const std::vector<Bytes>& parts) {
  Writer records;
  std::string chunk;
  for (Bytes part : parts) {
    while (!part.empty()) {
      const size_t taken = std::min(part.size(), kChunkBytes - chunk.size());
      chunk += characters_of(part.first(taken));
      part = part.subspan(taken);
      if (chunk.size() < kChunkBytes) continue;
      records.number(checksum_of(bytes_of(chunk)));
      chunk.clear();
    }
  }
  if (!chunk.empty()) records.number(checksum_of(bytes_of(chunk)));
  return records.bytes();
}

std::shared_ptr<const RangeCheck> check_by_chunks(Bytes bytes, std::string_view checksums,
                                                  std::string complaint) {
  return std::make_shared<ChunkCheck>(bytes, checksums, std::move(complaint));
}

}  // namespace doppio::engine
