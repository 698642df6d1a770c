// doppio.Forest, with no branch that depends on the data: a wrong guess costs a processor more than five
// steps down a tree.
//
// A row's numbers become integer keys in the same order, with NaN as the least or the largest key, as each
// branch wants it. Every test is then "key > bound", and a branch's two children lie side by side:
//
//   position = node.next + (keys[node.column] > node.bound)
//
// A leaf leads to itself. Eight walks go down together, so that each one's loads overlap the others'.
#include "graph/operators/ml/forest.h"

#include <bit>
#include <cmath>
#include <limits>
#include <map>

#include "backends/cpu/plain/forest.h"
#include "backends/cpu/tuned/tuned.h"
#include "core/memory.h"

namespace doppio::cpu::tuned {
namespace {

template <typename Real>
class PackedForest {
 public:
  using Key = std::conditional_t<sizeof(Real) == sizeof(int32_t), int32_t, int64_t>;
  static constexpr int64_t kWalks = 8;

  explicit PackedForest(const Forest& forest) : leaf_starts_(forest.leaf_starts) {
    for (size_t index = 0; index < forest.targets.size(); ++index)
      weights_.push_back({forest.targets[index], static_cast<Real>(forest.weights[index])});

    // A branch links only to later ones, so those are made first.
    std::vector<Subtree> made(forest.branches.size());
    const auto subtree = [&](int32_t link) { return link < 0 ? Subtree{{~link, 0, 0}, 0} : made[link]; };
    for (size_t position = made.size(); position-- > 0;) {
      const Forest::Branch& branch = forest.branches[position];
      made[position] =
          add_branch(branch, std::span(forest.splits).subspan(branch.first_split, branch.split_count),
                     subtree(branch.if_true), subtree(branch.if_false));
    }
    for (const int32_t root : forest.roots) trees_.push_back({place(subtree(root).top), subtree(root).depth});
  }

  int64_t key_count() const { return std::ssize(columns_) + 1; }
  int64_t steps_for_row() const {
    int64_t steps = 0;
    for (const Tree& tree : trees_) steps += tree.depth + 1;
    return steps;
  }

  void write_keys(const Real* row, Key* keys) const {
    *keys++ = kLeastKey;
    for (const auto& [feature, nan] : columns_)
      *keys++ = std::isnan(row[feature]) ? nan : key_of(row[feature]);
  }

  // Each tree stays in the cache while all the rows go down it. What is left over walks several trees at
  // once.
  void add_scores(const Key* keys, int64_t rows, Real* scores, int64_t width) const {
    const int64_t stride = key_count();
    const int64_t grouped = rows / kWalks * kWalks;
    for (const Tree& tree : trees_) {
      for (int64_t row = 0; row < grouped; row += kWalks) {
        uint32_t positions[kWalks];
        std::fill_n(positions, kWalks, tree.root);
        walk(positions, keys + row * stride, stride, tree.depth);
        for (int64_t lane = 0; lane < kWalks; ++lane)
          add_leaf(positions[lane], scores + (row + lane) * width);
      }
    }
    for (int64_t row = grouped; row < rows; ++row)
      add_scores_of_row(keys + row * stride, scores + row * width);
  }

 private:
  static constexpr Key kLeastKey = std::numeric_limits<Key>::min();
  static constexpr Key kLargestKey = std::numeric_limits<Key>::max();

  // A leaf reads column 0, whose key is the least, and has its number for a bound.
  struct Step {
    Key bound;
    uint32_t column;
    uint32_t next;
  };
  struct Subtree {
    Step top;
    int32_t depth;
  };
  struct Tree {
    uint32_t root;
    int32_t depth;
  };
  struct Weight {
    int32_t target;
    Real value;
  };

  // Both zeros have one key.
  static Key key_of(Real value) {
    const auto bits = std::bit_cast<Key>(value);
    return bits < 0 ? -(bits & kLargestKey) : bits;
  }

  uint32_t place(Step step) {
    if (steps_.size() == UINT32_MAX) fail(Fault::kLimit, "the trees have too many nodes");
    const auto position = static_cast<uint32_t>(steps_.size());
    if (step.column == 0) step.next = position;
    steps_.push_back(step);
    return position;
  }

  uint32_t column_for(int32_t feature, Key nan) {
    const auto [entry, is_new] = column_numbers_.try_emplace({feature, nan}, columns_.size() + 1);
    if (is_new) columns_.push_back(entry->first);
    return entry->second;
  }

  Subtree add_test(uint32_t column, Key bound, const Subtree& up_to, const Subtree& above) {
    const uint32_t first = place(up_to.top);
    place(above.top);
    return {{bound, column, first}, std::max(up_to.depth, above.depth) + 1};
  }

  // A search among the members, and then among the gaps between them.
  Subtree add_search(uint32_t column, std::span<const Key> members, const Subtree& inside,
                     const Subtree& outside) {
    if (members.empty()) return outside;
    const size_t middle = members.size() / 2;
    const Subtree upper = add_test(column, members[middle], inside,
                                   add_search(column, members.subspan(middle + 1), inside, outside));
    return add_test(column, members[middle] - 1, add_search(column, members.first(middle), inside, outside),
                    upper);
  }

  Subtree add_branch(const Forest::Branch& branch, std::span<const double> splits, const Subtree& if_true,
                     const Subtree& if_false) {
    const uint32_t column = column_for(branch.feature, branch.passes_nan != 0 ? kLeastKey : kLargestKey);
    std::vector<Key> keys;
    for (const double split : splits) keys.push_back(key_of(static_cast<Real>(split)));
    if (branch.test != Forest::kAmong)
      return add_test(column, keys[0] - (branch.test == Forest::kBelow ? 1 : 0), if_true, if_false);
    if (branch.passes_nan != 0) {
      return add_test(column, kLeastKey, if_true, add_search(column, keys, if_true, if_false));
    }
    return add_search(column, keys, if_true, if_false);
  }

  [[gnu::always_inline]] void walk(uint32_t (&positions)[kWalks], const Key* keys, int64_t stride,
                                   int32_t depth) const {
    constexpr int32_t kStepsBetweenChecks = 3;
    const Step* steps = steps_.data();
    for (; depth > 0; depth -= kStepsBetweenChecks) {
      for (int32_t step = std::min(depth, kStepsBetweenChecks); step > 0; --step) {
#pragma GCC unroll 8
        for (int64_t lane = 0; lane < kWalks; ++lane) {
          const Step& here = steps[positions[lane]];
          positions[lane] = here.next + (keys[lane * stride + here.column] > here.bound ? 1 : 0);
        }
      }
      uint32_t columns = 0;
#pragma GCC unroll 8
      for (const uint32_t position : positions) columns |= steps[position].column;
      if (columns == 0) return;
    }
  }

  [[gnu::always_inline]] void add_leaf(uint32_t position, Real* scores) const {
    const Key leaf = steps_[position].bound;
    for (int32_t index = leaf_starts_[leaf], end = leaf_starts_[leaf + 1]; index < end; ++index)
      scores[weights_[index].target] += weights_[index].value;
  }

  void add_scores_of_row(const Key* keys, Real* scores) const {
    for (int64_t first = 0; first < std::ssize(trees_); first += kWalks) {
      const int64_t count = std::min(kWalks, std::ssize(trees_) - first);
      uint32_t positions[kWalks];
      int32_t depth = 0;
      for (int64_t lane = 0; lane < kWalks; ++lane) {
        const Tree& tree = trees_[first + std::min(lane, count - 1)];
        positions[lane] = tree.root;
        depth = std::max(depth, tree.depth);
      }
      walk(positions, keys, 0, depth);
      for (int64_t lane = 0; lane < count; ++lane) add_leaf(positions[lane], scores);
    }
  }

  std::vector<Step> steps_;
  std::vector<Tree> trees_;
  std::vector<int32_t> leaf_starts_;
  std::vector<Weight> weights_;
  std::vector<std::pair<int32_t, Key>> columns_;  // From 1 on: a feature, and the key of its NaN.
  std::map<std::pair<int32_t, Key>, uint32_t> column_numbers_;
};

template <typename Real>
Kernel bind_packed_forest(const Binding& binding) {
  using Packed = PackedForest<Real>;
  constexpr int64_t kBlockBytes = 16 << 10;
  constexpr int64_t kLeastStepsForTask = 1 << 14;
  const auto forest =
      binding.pack<Packed>(Forest::kRoots, text("steps of {}", static_cast<const void*>(&binding.node())),
                           [&] { return std::make_shared<Packed>(plain::read_forest(binding)); });
  const int64_t rows = binding.output().shape[0];
  const int64_t row_bytes = forest->key_count() * int64_t{sizeof(typename Packed::Key)};
  const int64_t share =
      std::max(ceil_div(rows, binding.threads().count()), kLeastStepsForTask / (forest->steps_for_row() + 1));
  const int64_t block = std::min(
      rows, round_up(std::max<int64_t>(std::min(kBlockBytes / row_bytes, share), 1), Packed::kWalks));
  const int64_t worker_bytes = round_up(block * row_bytes, kHostAlignment);

  const auto run = [=, features = binding.input(0).shape[1],
                    width = binding.output().shape[1]](const Frame& frame) {
    frame.threads.for_each(ceil_div(rows, block), [&](int64_t task, int worker) {
      auto* keys = reinterpret_cast<typename Packed::Key*>(frame.scratch + worker * worker_bytes);
      const int64_t count = std::min(block, rows - task * block);
      for (int64_t row = 0; row < count; ++row)
        forest->write_keys(frame.input<Real>(0) + (task * block + row) * features,
                           keys + row * forest->key_count());
      Real* scores = frame.output<Real>() + task * block * width;
      std::fill_n(scores, count * width, Real{0});
      forest->add_scores(keys, count, scores, width);
    });
  };
  return {"forest", run, static_cast<size_t>(binding.threads().count() * worker_bytes),
          inputs_from(Forest::kRoots)};
}

}  // namespace

Kernel bind_forest(const Binding& binding) {
  if (binding.attributes().integer("aggregate") != Forest::kSum) return {};
  if (binding.output().dtype == DType::kFloat64) return bind_packed_forest<double>(binding);
  return binding.output().dtype == DType::kFloat32 ? bind_packed_forest<float>(binding) : Kernel();
}

}  // namespace doppio::cpu::tuned
