// Processes that do one job, and fail as one.
//
// Whatever they do together begins with a vote, and all votes look alike. So a rank that has failed, or is
// leaving, need not know where the others are: its vote meets their next one, which then throws.
#pragma once

#include <array>

#include "core/error.h"
#include "parallel/transport.h"
#include "runtime/environment.h"

namespace doppio::parallel {

// Every rank must make the same calls in the same order, inside together().
class Ranks {
 public:
  using Figures = std::array<double, 4>;

  // Null if this build has no NCCL.
  using OpenNccl = const NcclModule* (*)();

  // One that is alone.
  Ranks() = default;

  Ranks(std::unique_ptr<Transport> transport, OpenNccl open_nccl);
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;
  ~Ranks();

  const Seat& seat() const { return seat_; }
  int count() const { return seat_.count; }
  int index() const { return seat_.index; }
  bool leads() const { return seat_.index == 0; }

  // If `body` throws on any rank, this throws on all. The others' errors name that rank and its cause.
  void together(FunctionRef<void()> body);

  // Returns once every rank has come this far.
  void meet() { sum({}); }

  // Added in the ranks' order, so each gets the same bits.
  Figures sum(const Figures& own);
  int64_t sum_of(int64_t own) { return static_cast<int64_t>(sum({static_cast<double>(own)})[0]); }

  // These give every rank the first one's elements.
  void share(const Tensor& tensor);

  template <typename Container>
  void share_all(Container& elements) {
    elements.resize(sum_of(leads() ? std::ssize(elements) : 0));
    share_bytes(elements.data(), elements.size() * sizeof elements[0]);
  }

  // For buckets of zeros on the environment's device. It uses NCCL if every rank can.
  std::unique_ptr<Reduction> reduce(const Tensors& buckets, const Environment& environment);

 private:
  struct Ballot {
    enum Kind : int32_t { kWell, kFailed, kLeaving };

    Kind kind = kWell;
    Fault fault = Fault::kInternal;
    Figures figures = {};
  };

  void vote(const Ballot& own, const char* cause = "");
  void confess(Fault fault, const char* cause) noexcept;
  void share_bytes(void* data, size_t bytes);

  std::unique_ptr<Transport> transport_;
  OpenNccl open_nccl_ = nullptr;
  Seat seat_;
  std::vector<Ballot> ballots_ = {Ballot()};
  bool is_failure_known_ = false;  // To all, in this call of together().
  int first_to_leave_ = -1;
};

}  // namespace doppio::parallel
