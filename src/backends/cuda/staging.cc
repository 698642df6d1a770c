#include "backends/cuda/staging.h"

#include <bit>
#include <cstring>
#include <utility>

#include "core/memory.h"
#include "core/shape.h"

namespace doppio::cuda {
namespace {

// Pinned memory cannot be swapped out, so there is a limit for each run in progress.
constexpr size_t kMostPinned = 256 * kMebibyte;

// Each piece is queued as soon as it is pinned, and is shared out among the threads in slices.
constexpr size_t kPiece = 4 * kMebibyte;
constexpr size_t kSlice = kMebibyte / 8;

void queue_copy(void* target, const void* source, size_t bytes, CUstream stream) {
  check(driver().cuMemcpyAsync(address_of(target), address_of(source), bytes, stream), "copy a tensor");
}

}  // namespace

std::byte* Staging::reserve(const void* host, size_t bytes) {
  if (bytes > kMostPinned - wanted_ || place_of(host).type != 0) return nullptr;
  const size_t offset =
      std::exchange(wanted_, wanted_ + round_up(static_cast<int64_t>(bytes), kHostAlignment));
  return wanted_ <= capacity_ ? static_cast<std::byte*>(memory_.get()) + offset : nullptr;
}

void Staging::copy_on_host(void* target, const void* source, size_t bytes) const {
  if (bytes <= 2 * kSlice) {
    std::memcpy(target, source, bytes);
    return;
  }
  threads_.for_each(ceil_div(static_cast<int64_t>(bytes), kSlice), [&](int64_t slice, int) {
    const size_t offset = slice * kSlice;
    std::memcpy(static_cast<std::byte*>(target) + offset, static_cast<const std::byte*>(source) + offset,
                std::min(kSlice, bytes - offset));
  });
}

void Staging::upload(void* device, const void* host, size_t bytes, CUstream stream) {
  std::byte* pinned = reserve(host, bytes);
  if (pinned == nullptr) return queue_copy(device, host, bytes, stream);
  for (size_t offset = 0; offset < bytes; offset += kPiece) {
    const size_t piece = std::min(kPiece, bytes - offset);
    copy_on_host(pinned + offset, static_cast<const std::byte*>(host) + offset, piece);
    queue_copy(static_cast<std::byte*>(device) + offset, pinned + offset, piece, stream);
  }
}

void Staging::download(void* host, const void* device, size_t bytes, CUstream stream) {
  void* pinned = expect(host, bytes);
  queue_copy(pinned != nullptr ? pinned : host, device, bytes, stream);
}

const void* Staging::hold(const void* host, size_t bytes) {
  std::byte* pinned = reserve(host, bytes);
  if (pinned != nullptr) copy_on_host(pinned, host, bytes);
  return pinned;
}

void* Staging::expect(void* host, size_t bytes) {
  std::byte* pinned = reserve(host, bytes);
  if (pinned != nullptr) deliveries_.push_back({host, pinned, bytes});
  return pinned;
}

void Staging::hand_over() {
  for (const Delivery& delivery : deliveries_) copy_on_host(delivery.target, delivery.source, delivery.bytes);
  deliveries_.clear();
}

void Staging::deliver() {
  hand_over();
  const size_t wanted = wanted_;
  discard();
  if (wanted <= capacity_) return;

  memory_.reset();
  void* larger = nullptr;
  // Without it, copies are only slower.
  capacity_ =
      driver().cuMemHostAlloc(&larger, std::bit_ceil(wanted), 0) == CUDA_SUCCESS ? std::bit_ceil(wanted) : 0;
  memory_.reset(larger);
}

void Staging::discard() noexcept {
  deliveries_.clear();
  wanted_ = 0;
}

}  // namespace doppio::cuda
