#include "backends/cuda/weight_ring.h"

namespace doppio::cuda {

WeightRing::WeightRing(const Device& device)
    : device_(device), stream_(create_stream()), released_(create_event()) {}

void WeightRing::start(std::span<const Transfer* const> transfers) {
  size_t total = 0;
  size_t largest = 0;
  for (const Transfer* transfer : transfers) {
    total += transfer->bytes;
    largest = std::max(largest, transfer->bytes);
  }
  if (const size_t wanted = std::clamp(Transfer::kRingBytes, largest, total); wanted > capacity_) {
    capacity_ = 0;
    memory_ = nullptr;
    memory_ = device_.allocate(wanted);
    capacity_ = wanted;
  }
  waiting_ = transfers;
  fill();
}

std::optional<size_t> WeightRing::find_room(size_t bytes) const {
  if (arrivals_.empty()) return 0;
  const size_t oldest = arrivals_.front().memory - memory_.get();
  const size_t end = arrivals_.back().memory + arrivals_.back().bytes - memory_.get();
  if (end + bytes <= (end > oldest ? capacity_ : oldest)) return end;
  return end > oldest && bytes <= oldest ? std::optional<size_t>(0) : std::nullopt;
}

void WeightRing::fill() {
  for (; !waiting_.empty(); waiting_ = waiting_.subspan(1)) {
    const Transfer& transfer = *waiting_[0];
    const std::optional<size_t> offset = find_room(transfer.bytes);
    if (!offset) return;
    Arrival& arrival =
        arrivals_.emplace_back(Arrival{memory_.get() + *offset, transfer.bytes, {}, create_event()});
    arrival.sent = static_cast<const Shipment&>(transfer).send(arrival.memory, stream_.get());
    check(driver().cuEventRecord(arrival.event.get(), stream_.get()), "stream weights");
  }
}

const WeightRing::Arrival& WeightRing::acquire(CUstream user) {
  check(driver().cuStreamWaitEvent(user, arrivals_.front().event.get(), 0), "stream weights");
  return arrivals_.front();
}

void WeightRing::release(CUstream user) {
  check(driver().cuEventRecord(released_.get(), user), "stream weights");
  check(driver().cuStreamWaitEvent(stream_.get(), released_.get(), 0), "stream weights");
  arrivals_.pop_front();
  fill();
}

void WeightRing::stop() noexcept {
  if (!arrivals_.empty()) driver().cuStreamSynchronize(stream_.get());
  arrivals_.clear();
  waiting_ = {};
}

}  // namespace doppio::cuda
