// doppio.SelectPositions, as graph/operators/language.h describes it.
#include <cmath>
#include <numeric>

#include "backends/cpu/plain/families.h"
#include "graph/operators/language.h"

namespace doppio::cpu::plain {
namespace {

class PositionSelector {
 public:
  using Op = SelectPositions;

  explicit PositionSelector(const Binding& binding)
      : op_(Op::read(binding.attributes())),
        tokens_(binding.output().shape[0]),
        pages_(binding.output().shape[1]),
        depth_(binding.input(Op::kKeys).shape[1]),
        heads_(binding.input(Op::kQueries).shape[1] / depth_) {}

  void operator()(const Frame& frame) const {
    const auto* positions = frame.input<int32_t>(Op::kPositions);
    for (int64_t token = 0; token < tokens_; ++token) {
      if (positions[token] < 0 || (positions[token] + 1) % op_.group_size != 0) continue;
      std::copy_n(frame.input<float>(Op::kKeys) + token * depth_, depth_,
                  key_of(frame, token, positions[token] / op_.group_size));
    }
    frame.threads.for_each(tokens_, [&](int64_t token, int) { select(frame, token, positions[token] + 1); });
  }

 private:
  float* key_of(const Frame& frame, int64_t token, int64_t group) const {
    const int64_t last = (group + 1) * op_.group_size - 1;
    const int64_t sequence = frame.input<int32_t>(Op::kSequences)[token];
    const int64_t page =
        frame.input<int32_t>(Op::kBlockTable)[sequence * pages_ + last / PagedAttention::kPageSize];
    const int64_t slot = page * op_.keys_in_page() + last % PagedAttention::kPageSize / op_.group_size;
    return reinterpret_cast<float*>(frame.state(Op::kCache)) + slot * depth_;
  }

  // Sums that are kept apart let the compiler use vectors.
  float score(const float* queries, const float* key) const {
    constexpr int64_t kLanes = 16;
    float total = 0;
    for (const float* query = queries; query != queries + heads_ * depth_; query += depth_) {
      float sums[kLanes] = {};
      int64_t index = 0;
      for (; index + kLanes <= depth_; index += kLanes) {
        for (int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += query[index + lane] * key[index + lane];
      }
      const float rest = std::inner_product(query + index, query + depth_, key + index, 0.0F);
      total += std::fmax(std::accumulate(sums, sums + kLanes, rest), 0.0F);
    }
    return total;
  }

  void select(const Frame& frame, int64_t token, int64_t seen) const {
    auto* words = frame.output<uint32_t>() + token * pages_;
    const auto mark = [&](int64_t begin, int64_t end) {
      for (int64_t position = begin; position < end; ++position)
        words[position / PagedAttention::kPageSize] |= 1U << position % PagedAttention::kPageSize;
    };
    std::fill_n(words, pages_, 0);
    const int64_t groups = seen / op_.group_size;
    mark(groups <= op_.kept_groups ? 0 : groups * op_.group_size, seen);
    if (groups <= op_.kept_groups) return;

    const float* queries = frame.input<float>(Op::kQueries) + token * heads_ * depth_;
    std::vector<std::pair<float, int64_t>> ranks(groups);
    for (int64_t group = 0; group < groups; ++group)
      ranks[group] = {-score(queries, key_of(frame, token, group)), group};
    std::nth_element(ranks.begin(), ranks.begin() + op_.kept_groups, ranks.end());
    ranks.resize(op_.kept_groups);
    for (const auto& rank : ranks) mark(rank.second * op_.group_size, (rank.second + 1) * op_.group_size);
  }

  Op op_;
  int64_t tokens_;
  int64_t pages_;
  int64_t depth_;
  int64_t heads_;
};

Kernel bind_select_positions(const Binding& binding) {
  return {"select_positions", PositionSelector(binding)};
}

constexpr Entry kSparseAttentionEntries[] = {{"doppio.SelectPositions", bind_select_positions}};

}  // namespace

Family sparse_attention() { return kSparseAttentionEntries; }

}  // namespace doppio::cpu::plain
