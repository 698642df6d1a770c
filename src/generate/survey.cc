#include "generate/survey.h"

#include <set>

#include "graph/operators/experts.h"
#include "runtime/placement.h"

namespace doppio::generate {
namespace {

std::vector<const Value*> held_by(const Node& node) {
  std::vector<const Value*> held;
  for (const Value* input : node.inputs) {
    if (input != nullptr && (input->is_state || (input->constant && input->dtype == DType::kUint8)))
      held.push_back(input);
  }
  return held;
}

Holding describe_holding(const Node& node, const std::optional<Footprint>& footprint) {
  const std::vector<const Value*> held = held_by(node);
  uint64_t bytes = 0;
  for (const Value* value : held) bytes += byte_count(value->dtype, shape_of(value));
  if (held[0]->is_state) return {held[0], Holding::kState, held[0]->name, bytes, bytes};

  Holding holding = {held[0], Holding::kOtherWeights, node.name,
                     footprint ? footprint->weights : bytes + bytes / 4, bytes};
  holding.can_stream = footprint && footprint->streaming > 0;
  const size_t module = node.name.rfind('.') + 1;
  const std::string_view name = std::string_view(node.name).substr(module);
  if (node.is("doppio.BlockRows")) {
    holding.kind = Holding::kTable;
    holding.used_share = 0;
  } else if (node.is("doppio.Experts")) {
    const Routing routing = Experts::read(node.attributes).routing;
    holding.kind = Holding::kExperts;
    holding.used_share = static_cast<double>(routing.used) / static_cast<double>(routing.count);
  } else if (name == "ffn_gate" || name == "ffn_up" || name == "ffn_down") {
    holding.kind = Holding::kFeedForward;
    holding.group.resize(module);
  }
  return holding;
}

class Surveyor {
 public:
  Surveyor(const Backend& device, const StepLimits& limits, int64_t vocabulary)
      : device_(device), limits_(limits), vocabulary_(vocabulary) {}

  Survey survey(const Graph& graph) {
    for (const Node& node : graph.nodes()) {
      const std::optional<Footprint> footprint = device_.footprint(node, rows_of(*node.outputs[0]));
      note_holdings(node, footprint);
      note_work(node, footprint);
    }
    // An arena has gaps, and grows with a margin.
    for (uint64_t* bytes : {&survey_.working_bytes, &survey_.streaming_bytes}) *bytes += *bytes / 4;
    return std::move(survey_);
  }

 private:
  int64_t rows_of(const Value& value) const {
    return value.rank() > 0 && value.dim(-1).is(vocabulary_) ? limits_.rows : limits_.tokens;
  }

  uint64_t bytes_of(const Value& value) const {
    int64_t count = 1;
    bool varies = false;
    for (const Dim& dim : value.shape.value_or(Dims())) {
      count = checked_multiply(count, dim.is_known() ? dim.value() : 1);
      varies |= !dim.is_known();
    }
    return byte_count(value.dtype, Shape{count, varies ? rows_of(value) : 1});
  }

  void note_holdings(const Node& node, const std::optional<Footprint>& footprint) {
    const std::vector<const Value*> held = held_by(node);
    for (const Value* input : node.inputs) {
      const bool is_small = input != nullptr && input->constant && input->dtype != DType::kUint8;
      if (is_small && small_.insert(Placement::key_of(*input)).second)
        survey_.small_bytes += input->constant.byte_count();
    }
    if (held.empty()) return;
    const auto [known, is_new] = numbers_.try_emplace(Placement::key_of(*held[0]), survey_.holdings.size());
    if (is_new) survey_.holdings.push_back(describe_holding(node, footprint));
    // The embeddings may be the output's weights too.
    Holding& holding = survey_.holdings[known->second];
    if (!is_new && holding.kind == Holding::kTable) holding = describe_holding(node, footprint);
  }

  void note_work(const Node& node, const std::optional<Footprint>& footprint) {
    uint64_t largest = 0;
    for (const Value* output : node.outputs) {
      live_bytes_ += bytes_of(*output);
      unread_[output] = output->reader_count;
      largest = std::max(largest, bytes_of(*output));
    }
    uint64_t ended = 0;
    for (const Value* input : node.inputs) {
      if (!unread_.contains(input)) continue;
      largest = std::max(largest, bytes_of(*input));
      if (--unread_[input] == 0) ended += bytes_of(*input);
    }
    const uint64_t bytes = live_bytes_ + (footprint ? footprint->scratch : 2 * largest);
    survey_.working_bytes = std::max(survey_.working_bytes, bytes);
    survey_.streaming_bytes =
        std::max(survey_.streaming_bytes, bytes + (footprint ? footprint->streaming : 0));
    live_bytes_ -= ended;
  }

  const Backend& device_;
  StepLimits limits_;
  int64_t vocabulary_;
  Survey survey_;
  std::map<const void*, size_t> numbers_;
  std::set<const void*> small_;
  std::map<const Value*, int> unread_;
  uint64_t live_bytes_ = 0;
};

}  // namespace

uint64_t Survey::weight_bytes() const {
  uint64_t bytes = small_bytes;
  for (const Holding& holding : holdings) bytes += holding.kind != Holding::kState ? holding.device_bytes : 0;
  return bytes;
}

Survey Survey::of(const Graph& graph, const Backend& device, const StepLimits& limits, int64_t vocabulary) {
  return Surveyor(device, limits, vocabulary).survey(graph);
}

}  // namespace doppio::generate
