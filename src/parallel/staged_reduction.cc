#include "parallel/staged_reduction.h"

#include "runtime/native_stream.h"

namespace doppio::parallel {
namespace {

class StagedReduction final : public Reduction {
 public:
  StagedReduction(Transport& transport, Tensors buckets) : buckets_(std::move(buckets)) {
    for (const Tensor& bucket : buckets_) copies_.push_back(Tensor::zeros(bucket.dtype(), bucket.shape()));
    on_host_ = transport.reduce(copies_);
  }

  const char* name() const override { return on_host_->name(); }

  // The host queues the whole backward pass long before the GPU has run it. So after the last bucket it stays
  // here, and sends each as the GPU completes it.
  void start(Stream* stream) override {
    written_.push_back(NativeStream::of(stream).mark());
    while (written_.size() == buckets_.size() && sent_ < buckets_.size()) advance();
  }

  // A copy would hold up the launches that the GPU is waiting for.
  size_t poll() override { return returned_; }

  void finish() override {
    while (returned_ < buckets_.size()) advance();
    on_host_->finish();
    written_.clear();
    sent_ = 0;
    returned_ = 0;
  }

  void abandon() noexcept override { on_host_->abandon(); }

 private:
  void advance() {
    const size_t summed = on_host_->poll();
    if (sent_ < written_.size() && written_[sent_]->has_passed()) {
      copy_elements(copies_[sent_], buckets_[sent_]);
      on_host_->start(nullptr);
      ++sent_;
    } else if (returned_ < summed) {
      copy_elements(buckets_[returned_], copies_[returned_]);
      ++returned_;
    }
  }

  Tensors buckets_;
  Tensors copies_;
  std::unique_ptr<Reduction> on_host_;
  std::vector<std::unique_ptr<Event>> written_;
  size_t sent_ = 0;
  size_t returned_ = 0;
};

}  // namespace

std::unique_ptr<Reduction> stage_on_host(Transport& transport, Tensors buckets) {
  return std::make_unique<StagedReduction>(transport, std::move(buckets));
}

}  // namespace doppio::parallel
