#include "train/exchange.h"

#include "train/step_graph.h"

namespace doppio::train {
namespace {

// Nothing hides the last bucket's time, so there should be several. But each has a fixed cost.
constexpr int64_t kUsualBucketCount = 8;
constexpr int64_t kLeastBucket = int64_t{1} << 16;
constexpr int64_t kMostBucket = int64_t{1} << 23;

// A node, and its position in the graph.
using Writer = std::pair<size_t, const Node*>;

struct Bucket {
  Tensor gradients;
  Writer writer;  // The last of this bucket's, and of those before it.
};

// For each weight's gradient, by its offset in the bank.
std::map<int64_t, Writer> find_last_writers(const Graph& graph, const std::map<std::string, Tensor>& states) {
  const float* bank = states.at(kBanks[1]).data<float>();
  std::map<int64_t, Writer> writers;
  size_t position = 0;
  for (const Node& node : graph.nodes()) {
    ++position;
    if (contains(node.schema->updates, 0) && node.input(0)->name.starts_with(state_name(1, "")))
      writers[states.at(node.input(0)->name).data<float>() - bank] = {position, &node};
  }
  return writers;
}

std::vector<Bucket> cut_buckets(const Tensor& bank, const std::map<int64_t, Writer>& writers) {
  const int64_t wanted = std::clamp(bank.size() / kUsualBucketCount, kLeastBucket, kMostBucket);
  std::vector<Bucket> buckets;
  int64_t end = bank.size();
  Writer last = {};
  for (auto weight = writers.rbegin(); weight != writers.rend(); ++weight) {
    const auto& [begin, writer] = *weight;
    last = std::max(last, writer);
    if (end - begin < wanted && std::next(weight) != writers.rend()) continue;
    if (end - begin > INT32_MAX) fail(Fault::kLimit, "a weight is too large to be summed over the ranks");
    buckets.push_back({bank.rows(begin, end), last});
    end = begin;
  }
  return buckets;
}

}  // namespace

Exchange::Exchange(parallel::Ranks& ranks, Environment& environment, const Graph& graph,
                   const std::map<std::string, Tensor>& states) {
  const std::vector<Bucket> buckets = cut_buckets(states.at(kBanks[1]), find_last_writers(graph, states));
  Tensors gradients;
  for (const Bucket& bucket : buckets) gradients.push_back(bucket.gradients);
  reduction_ = ranks.reduce(gradients, environment);

  for (size_t count = 1; count <= buckets.size(); ++count) {
    const auto start = [this, count](const Frame& frame) { start_up_to(count, frame.stream); };
    environment.follow(*buckets[count - 1].writer.second, {reduction_->name(), start});
  }
}

void Exchange::start_up_to(size_t count, Stream* stream) {
  for (; is_last_pass_ && started_ < count; ++started_) reduction_->start(stream);
}

void Exchange::sum_during(FunctionRef<void()> passes) {
  is_last_pass_ = false;
  started_ = 0;
  try {
    passes();
    reduction_->finish();
  } catch (...) {
    reduction_->abandon();
    throw;
  }
}

RunOptions Exchange::last_pass(RunOptions options) {
  is_last_pass_ = true;
  // A run asks this before each kernel.
  options.cancelled = [this] {
    reduction_->poll();
    return false;
  };
  return options;
}

}  // namespace doppio::train
