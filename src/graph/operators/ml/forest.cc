#include "graph/operators/ml/forest.h"

#include <cmath>
#include <cstring>
#include <map>

#include "core/convert.h"
#include "graph/operators/families.h"
#include "graph/operators/ml/scores.h"
#include "graph/operators/rules.h"

namespace doppio {
namespace {

template <typename Record>
std::vector<Record> read_records(const Tensor& words) {
  if (words.dtype() != DType::kInt32) reject("a forest's tables must be int32");
  words.verify(nullptr);
  std::vector<Record> records(words.byte_count() / sizeof(Record));
  if (!records.empty()) std::memcpy(records.data(), words.bytes(), records.size() * sizeof(Record));
  return records;
}

}  // namespace

Forest::Forest(std::span<const Tensor> tables, const Attributes& attributes)
    : roots(read_records<int32_t>(tables[kRoots - 1])),
      branches(read_records<Branch>(tables[kBranches - 1])),
      splits(tables[kSplits - 1].to_doubles()),
      leaf_starts(read_records<int32_t>(tables[kLeafEnds - 1])),
      targets(read_records<int32_t>(tables[kTargets - 1])),
      weights(tables[kWeights - 1].to_doubles()) {
  leaf_starts.insert(leaf_starts.begin(), 0);
  const auto is_within = [](int64_t value, int64_t count) { return value >= 0 && value < count; };
  const auto is_link = [&](int32_t link, int64_t from) {
    return link < 0 ? ~link < std::ssize(leaf_starts) - 1 : link > from && link < std::ssize(branches);
  };
  const int64_t feature_count = attributes.integer("features");
  const int64_t target_count = attributes.integer("targets");
  bool is_sound = std::ranges::is_sorted(leaf_starts) && leaf_starts.back() == std::ssize(targets) &&
                  targets.size() == weights.size();
  for (const int32_t root : roots) is_sound &= is_link(root, -1);
  for (const int32_t target : targets) is_sound &= is_within(target, target_count);
  for (int64_t position = 0; position < std::ssize(branches); ++position) {
    const Branch& branch = branches[position];
    is_sound &= is_within(branch.feature, feature_count) && is_within(branch.test, kAmong + 1) &&
                is_link(branch.if_true, position) && is_link(branch.if_false, position) &&
                branch.first_split >= 0 && branch.split_count >= (branch.test == kAmong ? 0 : 1) &&
                int64_t{branch.first_split} + branch.split_count <= std::ssize(splits);
  }
  if (!is_sound) reject("a tree names a node, a feature or a target that is not there");
}

namespace operators::ml {
namespace {

// In the order of TreeEnsemble's numbers.
enum class Mode { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kUnequal, kMember, kLeaf };

int32_t to_word(int64_t value) {
  if (value < 0 || value >= INT32_MAX) reject("a tree names a node, a feature or a target that is not there");
  return static_cast<int32_t>(value);
}

// Collects branches and leaves in any order.
class ForestBuilder {
 public:
  void add_root(int32_t link) { roots_.push_back(link); }

  void add_branch(int64_t feature, Mode mode, std::vector<double> splits, int32_t if_true, int32_t if_false,
                  bool passes_nan) {
    constexpr Forest::Test kTests[] = {Forest::kAtMost, Forest::kBelow, Forest::kBelow, Forest::kAtMost,
                                       Forest::kAmong,  Forest::kAmong, Forest::kAmong};
    if (mode < Mode::kAtMost || mode > Mode::kMember)
      reject("there is no node mode {}", static_cast<int>(mode));
    // No number compares with NaN, so such a test is that of an empty set.
    const bool is_vacuous = std::erase_if(splits, [](double split) { return std::isnan(split); }) > 0;
    std::sort(splits.begin(), splits.end());
    passes_nan |= mode == Mode::kUnequal;
    if (mode == Mode::kUnequal || (!is_vacuous && (mode == Mode::kAtLeast || mode == Mode::kAbove))) {
      std::swap(if_true, if_false);
      passes_nan = !passes_nan;
    }
    branches_.push_back({to_word(feature), is_vacuous ? Forest::kAmong : kTests[static_cast<int>(mode)],
                         to_word(std::ssize(splits_)), to_word(std::ssize(splits)), if_true, if_false,
                         passes_nan});
    splits_.insert(splits_.end(), splits.begin(), splits.end());
    feature_count_ = std::max(feature_count_, feature + 1);
  }

  void add_weight(int64_t target, double weight) {
    targets_.push_back(to_word(target));
    weights_.push_back(weight);
  }
  void end_leaf() { leaf_ends_.push_back(to_word(std::ssize(targets_))); }

  // `aggregate` is TreeEnsemble's number.
  Term apply_to(const Term& x, int64_t target_count, int64_t aggregate) {
    enum { kAverage, kSum, kLeast, kLargest };
    if (aggregate < kAverage || aggregate > kLargest) reject("there is no aggregate_function {}", aggregate);
    sort_branches();
    const Tensor branches =
        Tensor::wrap(DType::kInt32, {std::ssize(branches_), Forest::kBranchWords}, branches_.data());
    const Tensor tables[] = {
        Tensor::from(roots_),     branches.clone(),       convert(Tensor::from(splits_), x->dtype),
        Tensor::from(leaf_ends_), Tensor::from(targets_), convert(Tensor::from(weights_), x->dtype)};
    const Attributes attributes = {{"features", feature_count_},
                                   {"targets", target_count},
                                   {"aggregate", std::max<int64_t>(aggregate - kSum, 0)}};
    [[maybe_unused]] const Forest checked(tables, attributes);

    Values inputs = {x};
    for (const Tensor& table : tables) inputs.push_back(x.constant(table));
    const Term scores = x.with(x.builder().op("doppio.Forest", inputs, attributes));
    return aggregate == kAverage ? scores / static_cast<double>(roots_.size()) : scores;
  }

 private:
  // Each branch goes before those that it leads to, and a tree's stay together.
  void sort_branches() {
    std::vector<int32_t> parents(branches_.size());
    for (const Forest::Branch& branch : branches_) {
      for (const int32_t link : {branch.if_true, branch.if_false}) {
        if (link >= std::ssize(branches_)) reject("a tree names a node that is not there");
        if (link >= 0) ++parents[link];
      }
    }
    std::vector<int32_t> ready;
    for (auto position = static_cast<int32_t>(parents.size()); position-- > 0;) {
      if (parents[position] == 0) ready.push_back(position);
    }
    std::vector<int32_t> positions(branches_.size());
    std::vector<Forest::Branch> sorted;
    while (!ready.empty()) {
      positions[ready.back()] = static_cast<int32_t>(sorted.size());
      const Forest::Branch& branch = sorted.emplace_back(branches_[ready.back()]);
      ready.pop_back();
      for (const int32_t link : {branch.if_false, branch.if_true}) {
        if (link >= 0 && --parents[link] == 0) ready.push_back(link);
      }
    }
    if (sorted.size() != branches_.size()) reject("a tree has a cycle");

    const auto move = [&](int32_t& link) {
      link = link >= 0 && link < std::ssize(positions) ? positions[link] : link;
    };
    std::ranges::for_each(roots_, move);
    for (Forest::Branch& branch : sorted) {
      move(branch.if_true);
      move(branch.if_false);
    }
    branches_ = std::move(sorted);
  }

  std::vector<int32_t> roots_;
  std::vector<Forest::Branch> branches_;
  std::vector<double> splits_;
  std::vector<int32_t> leaf_ends_;
  std::vector<int32_t> targets_;
  std::vector<double> weights_;
  int64_t feature_count_ = 0;
};

// A list that must have `count` entries. With `is_optional`, an absent one is zeros.
Integers sized_list(const Attributes& attributes, const std::string& name, size_t count,
                    bool is_optional = false) {
  Integers list = attributes.integers(name, {});
  if (list.empty() && is_optional) list.resize(count);
  if (list.size() != count) reject("attribute \"{}\" must have {} entries, not {}", name, count, list.size());
  return list;
}

// From the attribute of this name, or its "_as_tensor" form.
std::vector<double> real_list(const Attributes& attributes, const std::string& name) {
  const Tensor values = first_attribute(attributes, {name, name + "_as_tensor"});
  return values ? values.to_doubles() : std::vector<double>();
}

// It compares in float64 if the input or the splits have that type.
Term rows_to_compare(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Tensor splits = first_attribute(node.attributes, {"nodes_values_as_tensor", "nodes_splits"});
  const bool is_wide = x->dtype == DType::kFloat64 || (splits && splits.dtype() == DType::kFloat64);
  return as_rows(x.cast(is_wide ? DType::kFloat64 : DType::kFloat32));
}

Mode mode_named(std::string_view name) {
  constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT",  "BRANCH_GTE", "BRANCH_GT",
                                         "BRANCH_EQ",  "BRANCH_NEQ", "",           "LEAF"};
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  if (found == std::end(kNames) || name.empty()) reject("there is no node mode \"{}\"", name);
  return static_cast<Mode>(found - std::begin(kNames));
}

// The older operators list nodes under (tree, node) ids, and a tree's root first. The weights' attributes
// start with `prefix`. With `keeps_first`, a leaf's later weights do not count.
ForestBuilder read_listed_trees(const Attributes& attributes, const std::string& prefix, bool keeps_first) {
  const Attribute::Strings modes = attributes.strings("nodes_modes");
  const size_t count = modes.size();
  const Integers trees = sized_list(attributes, "nodes_treeids", count);
  const Integers ids = sized_list(attributes, "nodes_nodeids", count);
  const Integers features = sized_list(attributes, "nodes_featureids", count);
  const Integers if_true = sized_list(attributes, "nodes_truenodeids", count);
  const Integers if_false = sized_list(attributes, "nodes_falsenodeids", count);
  const Integers passes_nan = sized_list(attributes, "nodes_missing_value_tracks_true", count, true);
  const std::vector<double> splits = real_list(attributes, "nodes_values");
  if (splits.size() != count) reject("attribute \"nodes_values\" must have {} entries", count);

  ForestBuilder forest;
  std::map<int64_t, std::map<int64_t, int32_t>> links;
  int32_t branch_count = 0;
  int32_t leaf_count = 0;
  for (size_t index = 0; index < count; ++index) {
    const int32_t link = mode_named(modes[index]) == Mode::kLeaf ? ~leaf_count++ : branch_count++;
    std::map<int64_t, int32_t>& tree = links[trees[index]];
    if (tree.empty()) forest.add_root(link);
    if (!tree.emplace(ids[index], link).second) reject("tree {} has node {} twice", trees[index], ids[index]);
  }
  const auto link_to = [&](int64_t tree, int64_t id) {
    const auto match = links[tree].find(id);
    if (match == links[tree].end()) reject("tree {} has no node {}", tree, id);
    return match->second;
  };
  for (size_t index = 0; index < count; ++index) {
    const Mode mode = mode_named(modes[index]);
    if (mode == Mode::kLeaf) continue;
    forest.add_branch(features[index], mode, {splits[index]}, link_to(trees[index], if_true[index]),
                      link_to(trees[index], if_false[index]), passes_nan[index] != 0);
  }

  const std::vector<double> weights = real_list(attributes, prefix + "_weights");
  const Integers weight_trees = sized_list(attributes, prefix + "_treeids", weights.size());
  const Integers weight_nodes = sized_list(attributes, prefix + "_nodeids", weights.size());
  const Integers targets = sized_list(attributes, prefix + "_ids", weights.size());
  std::vector<std::vector<size_t>> leaves(leaf_count);
  for (size_t index = 0; index < weights.size(); ++index) {
    // Exporters give weights to branches too, which count for nothing.
    const int32_t link = link_to(weight_trees[index], weight_nodes[index]);
    if (link < 0 && (!keeps_first || leaves[~link].empty())) leaves[~link].push_back(index);
  }
  for (const std::vector<size_t>& leaf : leaves) {
    for (const size_t index : leaf) forest.add_weight(targets[index], weights[index]);
    forest.end_leaf();
  }
  return forest;
}

Term plus_base(const Term& scores, const std::vector<double>& base) {
  if (base.empty()) return scores;
  if (!scores->dim(1).is(std::ssize(base))) reject("base_values must have an entry for each score");
  return scores + scores.constant(Tensor::from(base)).cast_like(scores);
}

// With one target, ONNX Runtime reads only a leaf's first weight, and skl2onnx's decision paths rely on that.
Values expand_tree_regressor(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const int chosen = attributes.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const int64_t target_count = positive_attribute(attributes, "n_targets", 1);
  const Term scores =
      read_listed_trees(attributes, "target", target_count == 1)
          .apply_to(rows_to_compare(builder, node), target_count, chosen < 2 ? 1 - chosen : chosen);
  return {transform(plus_base(scores, real_list(attributes, "base_values")), named_transform(attributes))
              .cast(DType::kFloat32)};
}

// With two classes and weights only for class 0, the score is class 1's: a probability, or else a margin.
Values expand_tree_classifier(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const int64_t classes = class_labels(attributes).size();
  const Integers targets = attributes.integers("class_ids", {});
  const bool is_binary =
      classes == 2 && !targets.empty() && std::ranges::count(targets, 0) == std::ssize(targets);
  const Term scores = read_listed_trees(attributes, "class", false)
                          .apply_to(rows_to_compare(builder, node), is_binary ? 1 : classes, 1);
  std::vector<double> base = real_list(attributes, "base_values");
  if (!is_binary) return classify(node, plus_base(scores, base));

  if (base.size() == 2) base.pop_back();
  const Transform kind = named_transform(attributes);
  const bool is_probability =
      (kind == Transform::kNone || kind == Transform::kProbit) &&
      std::ranges::none_of(real_list(attributes, "class_weights"), [](double weight) { return weight < 0; });
  return classify_binary(node, plus_base(scores, base), is_probability ? 0.5 : 0, is_probability ? 1 : 0);
}

Values expand_tree_ensemble(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const Integers modes = required_attribute(attributes, {"nodes_modes"}).to_integers();
  const std::vector<double> splits = real_list(attributes, "nodes_splits");
  if (splits.size() != modes.size()) reject("attribute \"nodes_splits\" must have {} entries", modes.size());
  const auto links = [&](const std::string& side) {
    const Integers ids = sized_list(attributes, "nodes_" + side + "nodeids", modes.size());
    const Integers are_leaves = sized_list(attributes, "nodes_" + side + "leafs", modes.size());
    std::vector<int32_t> result;
    for (size_t index = 0; index < ids.size(); ++index)
      result.push_back(are_leaves[index] != 0 ? ~to_word(ids[index]) : to_word(ids[index]));
    return result;
  };
  const std::vector<int32_t> if_true = links("true");
  const std::vector<int32_t> if_false = links("false");
  const Integers features = sized_list(attributes, "nodes_featureids", modes.size());
  const Integers passes_nan = sized_list(attributes, "nodes_missing_value_tracks_true", modes.size(), true);

  ForestBuilder forest;
  const std::vector<double> members = real_list(attributes, "membership_values");
  auto next = members.begin();
  for (size_t index = 0; index < modes.size(); ++index) {
    const auto mode = static_cast<Mode>(to_word(modes[index]));
    std::vector<double> values = {splits[index]};
    if (mode == Mode::kMember) {
      const auto end = std::find_if(next, members.end(), [](double member) { return std::isnan(member); });
      values.assign(next, end);
      next = end == members.end() ? end : end + 1;
    }
    forest.add_branch(features[index], mode, std::move(values), if_true[index], if_false[index],
                      passes_nan[index] != 0);
  }
  for (const int64_t root : attributes.integers("tree_roots")) forest.add_root(to_word(root));
  const std::vector<double> weights = real_list(attributes, "leaf_weights");
  const Integers targets = sized_list(attributes, "leaf_targetids", weights.size());
  for (size_t leaf = 0; leaf < weights.size(); ++leaf) {
    forest.add_weight(targets[leaf], weights[leaf]);
    forest.end_leaf();
  }

  const Term scores =
      forest.apply_to(rows_to_compare(builder, node), positive_attribute(attributes, "n_targets", 1),
                      attributes.integer("aggregate_function", 1));
  return {transform(scores, static_cast<Transform>(to_word(attributes.integer("post_transform", 0))))
              .cast_like(node.input(0))};
}

void infer_forest(Inference& node) {
  const Dims& x = node.shape(Forest::kX, 2);
  const int64_t features = node.attributes().integer("features");
  if (x[1].is_known() && x[1].value() < features)
    reject("the trees read {} features, but a row has {}", features, x[1].value());
  node.set_shape({x[0], positive_attribute(node.attributes(), "targets")});
}

constexpr Schema kForestSchemas[] = {
    {.name = "ai.onnx.ml.TreeEnsemble", .expand = expand_tree_ensemble},
    {.name = "ai.onnx.ml.TreeEnsembleClassifier", .outputs = {1, 2}, .expand = expand_tree_classifier},
    {.name = "ai.onnx.ml.TreeEnsembleRegressor", .expand = expand_tree_regressor},
    {.name = "doppio.Forest", .inputs = {Forest::kInputCount}, .shapes = infer_forest},
};

}  // namespace
}  // namespace operators::ml

operators::Family operators::forest() { return ml::kForestSchemas; }

}  // namespace doppio
