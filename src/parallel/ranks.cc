#include "parallel/ranks.h"

#include <cstring>

#include "parallel/staged_reduction.h"

namespace doppio::parallel {

Reduction::~Reduction() = default;

Transport::~Transport() = default;

Ranks::Ranks(std::unique_ptr<Transport> transport, OpenNccl open_nccl)
    : transport_(std::move(transport)),
      open_nccl_(open_nccl),
      seat_(transport_->seat()),
      ballots_(seat_.count) {}

Ranks::~Ranks() {
  if (count() == 1 || first_to_leave_ >= 0) return;
  const Ballot own = {Ballot::kLeaving};
  try {
    transport_->gather(&own, ballots_.data(), sizeof own);
  } catch (const Error&) {
    return;  // Nobody is left to tell.
  }
}

// Throws unless all are well.
void Ranks::vote(const Ballot& own, const char* cause) {
  if (count() == 1) {
    ballots_[0] = own;
    return;
  }
  const auto first_of = [&](Ballot::Kind kind) {
    const auto match = std::ranges::find(ballots_, kind, &Ballot::kind);
    return match != ballots_.end() ? static_cast<int>(match - ballots_.begin()) : -1;
  };

  is_failure_known_ = true;
  if (first_to_leave_ < 0) {
    transport_->gather(&own, ballots_.data(), sizeof own);
    first_to_leave_ = first_of(Ballot::kLeaving);
  }
  if (first_to_leave_ >= 0) fail(Fault::kDevice, "rank {} has left the job", first_to_leave_);

  if (const int failed = first_of(Ballot::kFailed); failed >= 0) {
    // Its size is fixed, since the failure may be a lack of memory.
    std::array<char, 2048> message = {};
    std::memcpy(message.data(), cause, std::min(std::strlen(cause), message.size() - 1));
    transport_->broadcast(message.data(), message.size(), failed);
    fail(ballots_[failed].fault, "rank {}: {}", failed, message.data());
  }
  is_failure_known_ = false;
}

void Ranks::confess(Fault fault, const char* cause) noexcept {
  try {
    if (!is_failure_known_) vote({Ballot::kFailed, fault}, cause);
    is_failure_known_ = false;
  } catch (const std::exception&) {
    is_failure_known_ = false;  // The caller has the cause already.
  }
}

void Ranks::together(FunctionRef<void()> body) {
  try {
    body();
    meet();
  } catch (const Error& error) {
    confess(error.fault(), error.what());
    throw;
  } catch (const std::bad_alloc&) {
    confess(Fault::kLimit, "out of memory");
    throw;
  } catch (const std::exception& error) {
    confess(Fault::kInternal, error.what());
    throw;
  } catch (...) {
    confess(Fault::kInternal, "a callback threw an exception");
    throw;
  }
}

Ranks::Figures Ranks::sum(const Figures& own) {
  vote({.figures = own});
  Figures sums = {};
  for (const Ballot& ballot : ballots_) {
    for (size_t index = 0; index < sums.size(); ++index) sums[index] += ballot.figures[index];
  }
  return sums;
}

void Ranks::share_bytes(void* data, size_t bytes) {
  meet();
  if (count() > 1) transport_->broadcast(data, bytes, 0);
}

void Ranks::share(const Tensor& tensor) {
  if (count() == 1) return;
  const Tensor copy = on_host(tensor);
  share_bytes(copy.bytes(), copy.byte_count());
  if (!leads()) copy_elements(tensor, copy);
}

std::unique_ptr<Reduction> Ranks::reduce(const Tensors& buckets, const Environment& environment) {
  const bool is_on_gpu = environment.preferred().device() != nullptr;
  // After this vote, a failure can only be NCCL's.
  if (sum_of(is_on_gpu ? 1 : 0) == count()) {
    try {
      std::unique_ptr<Reduction> reduction;
      together([&] {
        const NcclModule* nccl = open_nccl_();
        if (sum_of(nccl != nullptr ? 1 : 0) == count() && nccl != nullptr)
          reduction = nccl->reduce(*this, buckets, environment.threads());
      });
      if (reduction) return reduction;
    } catch (const Error& error) {
      environment.notice(text("{}; so the gradients go through MPI", error.what()));
    }
  }
  return is_on_gpu ? stage_on_host(*transport_, buckets) : transport_->reduce(buckets);
}

}  // namespace doppio::parallel
