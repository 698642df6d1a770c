// The nccl module. Its sums run on a stream of their own, which waits for the backward pass bucket by bucket.
#include <nccl.h>

#include <chrono>
#include <thread>

#include "core/build.h"
#include "parallel/ranks.h"
#include "runtime/native_stream.h"

namespace doppio::parallel {
namespace {

using Clock = std::chrono::steady_clock;

void check(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  fail(Fault::kDevice, "NCCL could not {}: {}", action, detail.empty() ? ncclGetErrorString(result) : detail);
}

class NcclReduction final : public Reduction {
 public:
  NcclReduction(Ranks& ranks, Tensors buckets, const Threads& threads)
      : buckets_(std::move(buckets)), stream_(buckets_[0].device()->create_stream(threads)) {
    std::vector<ncclUniqueId> id(1);
    if (ranks.leads()) check(ncclGetUniqueId(id.data()), "start");
    ranks.share_all(id);

    ncclComm_t made = nullptr;
    NativeStream::of(stream_.get()).lend([&](void*) {
      check(ncclCommInitRank(&made, ranks.count(), id[0], ranks.index()), "connect the GPUs");
    });
    communicator_.reset(made);
    ranks.meet();

    // NCCL connects on first use, and blocks until every rank does. Here none can have failed.
    while (summed_.size() < buckets_.size()) start_next();
    finish();
  }

  const char* name() const override { return "nccl_all_reduce"; }

  void start(Stream* stream) override {
    NativeStream::of(stream).lend([&](void* handle) { stream_->wait_for(handle); });
    start_next();
  }

  size_t poll() override {
    while (done_ < summed_.size() && summed_[done_]->has_passed()) ++done_;
    return done_;
  }

  void finish() override {
    wait_until(Clock::time_point::max());
    summed_.clear();
    done_ = 0;
  }

  // A rank whose GPU has failed will never do its part, so the wait has an end.
  void abandon() noexcept override {
    constexpr std::chrono::seconds kPatience(30);
    try {
      while (summed_.size() < buckets_.size()) start_next();
      wait_until(Clock::now() + kPatience);
    } catch (const std::exception&) {
      summed_.clear();
    }
    communicator_.reset();
  }

 private:
  void start_next() {
    const Tensor& bucket = buckets_[summed_.size()];
    NativeStream& stream = NativeStream::of(stream_.get());
    stream.lend([&](void* handle) {
      check(ncclAllReduce(bucket.bytes(), bucket.bytes(), bucket.size(), ncclFloat32, ncclSum,
                          communicator_.get(), static_cast<cudaStream_t>(handle)),
            "start summing the gradients");
    });
    summed_.push_back(stream.mark());
  }

  // Waiting for the stream instead would miss a broken connection.
  void wait_until(Clock::time_point deadline) {
    while (poll() < buckets_.size() && Clock::now() < deadline) {
      ncclResult_t state = ncclSuccess;
      check(ncclCommGetAsyncError(communicator_.get(), &state), "sum the gradients");
      check(state, "sum the gradients");
      std::this_thread::yield();
    }
  }

  Tensors buckets_;
  std::unique_ptr<Stream> stream_;
  std::vector<std::unique_ptr<Event>> summed_;
  size_t done_ = 0;

  // Unlike ncclCommDestroy, this also ends kernels that are waiting for another rank.
  std::unique_ptr<ncclComm, decltype(&ncclCommAbort)> communicator_ = {nullptr, ncclCommAbort};
};

std::unique_ptr<Reduction> reduce(Ranks& ranks, Tensors buckets, const Threads& threads) {
  return std::make_unique<NcclReduction>(ranks, std::move(buckets), threads);
}

constexpr NcclModule kModule = {kBuildId, reduce};

}  // namespace
}  // namespace doppio::parallel

extern "C" __attribute__((visibility("default"))) const void* doppio_module_nccl() {
  return &doppio::parallel::kModule;
}
