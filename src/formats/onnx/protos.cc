#include "formats/onnx/protos.h"

#include <unordered_map>
#include <unordered_set>

#include "core/error.h"
#include "formats/onnx/wire.h"

namespace doppio::onnx_format {
namespace {

// Fields that ONNX 1.12's classes do not have.
constexpr uint32_t kNodeOverload = 8;
constexpr uint32_t kFunctionDefaults = 11;
constexpr uint32_t kFunctionOverload = 13;

std::string string_field(const std::string& message, uint32_t number) {
  const std::vector<std::string_view> found = find_fields(message, number);
  return std::string(found.empty() ? std::string_view() : found.back());
}

const onnx::TypeProto& without_optional(const onnx::TypeProto& type) {
  return type.has_optional_type() ? type.optional_type().elem_type() : type;
}

DType element_type(const onnx::TypeProto& type) {
  if (type.has_map_type()) return DType::kMap;
  const int number = type.tensor_type().elem_type();
  return number == 0 ? DType::kUndefined : dtype_from_onnx(number);
}

// Adds the names that a node reads, and those that its subgraphs read from outside themselves.
void collect_reads(const onnx::NodeProto& node, std::vector<std::string_view>& reads) {
  reads.insert(reads.end(), node.input().begin(), node.input().end());
  for (const onnx::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    const onnx::GraphProto& graph = attribute.g();
    std::unordered_set<std::string_view> local;
    std::vector<std::string_view> inner;
    for (const auto& input : graph.input()) local.insert(input.name());
    for (const auto& initializer : graph.initializer()) local.insert(initializer.name());
    for (const auto& output : graph.output()) inner.emplace_back(output.name());
    for (const onnx::NodeProto& part : graph.node()) {
      local.insert(part.output().begin(), part.output().end());
      collect_reads(part, inner);
    }
    for (const std::string_view name : inner) {
      if (!local.contains(name)) reads.push_back(name);
    }
  }
}

}  // namespace

std::string domain_of(const std::string& domain) { return domain == "ai.onnx" ? std::string() : domain; }

std::string qualified_name(const std::string& domain, const std::string& name) {
  return domain_of(domain).empty() ? name : domain + '.' + name;
}

Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports,
                   Opsets inherited) {
  for (const onnx::OperatorSetIdProto& opset : imports)
    inherited[domain_of(opset.domain())] = opset.version();
  return inherited;
}

Facts read_type(const onnx::TypeProto& type) {
  const onnx::TypeProto& held = without_optional(type);
  Facts facts{.is_optional = type.has_optional_type()};
  if (held.has_sequence_type()) {
    facts.dtype = DType::kSequence;
    facts.item_dtype = element_type(held.sequence_type().elem_type());
    return facts;
  }

  facts.dtype = element_type(held);
  if (held.has_map_type()) facts.item_dtype = element_type(held.map_type().value_type());
  if (!held.tensor_type().has_shape()) return facts;
  if (held.tensor_type().shape().dim_size() > kMaxRank) {
    fail(Fault::kLimit, "a tensor is declared with more than {} dimensions", kMaxRank);
  }
  facts.shape.emplace();
  for (const auto& dim : held.tensor_type().shape().dim()) {
    facts.shape->push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? Dim(dim.dim_value())
                                                                       : Dim::unknown());
  }
  return facts;
}

Port read_port(const onnx::ValueInfoProto& proto) {
  Port port{proto.name(), read_type(proto.type()), {}};
  const onnx::TypeProto& held = without_optional(proto.type());
  for (const auto& dim : held.tensor_type().shape().dim()) port.dim_names.push_back(dim.dim_param());
  const onnx::TypeProto& item = held.has_sequence_type() ? held.sequence_type().elem_type() : held;
  if (item.has_map_type()) {
    port.key_dtype = dtype_from_onnx(item.map_type().key_type());
    port.value_dtype = element_type(item.map_type().value_type());
  }
  return port;
}

ModelMetadata read_metadata(const onnx::ModelProto& model) {
  ModelMetadata metadata = {
      model.producer_name(), model.producer_version(),   model.domain(),        model.doc_string(),
      model.graph().name(),  model.graph().doc_string(), model.model_version(), {}};
  for (const auto& entry : model.metadata_props()) metadata.properties[entry.key()] = entry.value();
  return metadata;
}

std::vector<const onnx::NodeProto*> sort_nodes(const NodeProtos& nodes) {
  std::unordered_map<std::string_view, int> producers;
  for (int index = 0; index < nodes.size(); ++index) {
    for (const std::string& name : nodes[index].output()) {
      if (!name.empty()) producers.emplace(name, index);
    }
  }

  // Depth first, with a stack of our own: a chain of nodes can be longer than a thread's stack.
  enum State : char { kUnseen, kOpen, kDone };
  struct Visit {
    int node;
    std::vector<std::string_view> reads;
  };
  std::vector<State> states(nodes.size(), kUnseen);
  std::vector<Visit> path;
  const auto enter = [&](int index) {
    if (states[index] == kOpen)
      fail(Fault::kInvalidFile, "the graph has a cycle through \"{}\"", nodes[index].output(0));
    if (states[index] == kDone) return;
    states[index] = kOpen;
    path.push_back({index, {}});
    collect_reads(nodes[index], path.back().reads);
  };

  std::vector<const onnx::NodeProto*> order;
  for (int root = 0; root < nodes.size(); ++root) {
    for (enter(root); !path.empty();) {
      Visit& visit = path.back();
      if (visit.reads.empty()) {
        states[visit.node] = kDone;
        order.push_back(&nodes[visit.node]);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(visit.reads.back());
      visit.reads.pop_back();
      if (producer != producers.end()) enter(producer->second);
    }
  }
  return order;
}

Functions::Functions(const onnx::ModelProto& model, uint32_t nesting_limit) : nesting_limit_(nesting_limit) {
  for (const onnx::FunctionProto& proto : model.functions()) {
    const std::string serialized = proto.SerializeAsString();
    Function function{&proto, {}};
    for (const std::string_view attribute : find_fields(serialized, kFunctionDefaults)) {
      if (!function.defaults.emplace_back().ParseFromArray(attribute.data(),
                                                           static_cast<int>(attribute.size()))) {
        fail(Fault::kInvalidFile, "function {} has a malformed attribute", proto.name());
      }
    }
    functions_[qualified_name(proto.domain(), proto.name())].emplace(
        string_field(serialized, kFunctionOverload), std::move(function));
  }
}

Functions::Function* Functions::find(const onnx::NodeProto& node) {
  if (functions_.empty()) return nullptr;
  const auto overloads = functions_.find(qualified_name(node.domain(), node.op_type()));
  if (overloads == functions_.end()) return nullptr;
  const auto match = overloads->second.find(string_field(node.SerializeAsString(), kNodeOverload));
  return match != overloads->second.end() ? &match->second : nullptr;
}

uint64_t Functions::count_inlined(const NodeProtos& nodes, uint32_t depth) {
  constexpr uint64_t kCountless = uint64_t{1} << 60;
  if (depth > nesting_limit_) {
    fail(Fault::kLimit, "functions call themselves, or nest deeper than the nesting limit of {}",
         nesting_limit_);
  }
  uint64_t count = 0;
  for (const onnx::NodeProto& node : nodes) {
    Function* function = find(node);
    if (function != nullptr && function->node_count == 0) {
      function->node_count = 1 + count_inlined(function->proto->node(), depth + 1);
    }
    count = std::min(count + (function != nullptr ? function->node_count : 1), kCountless);
    for (const onnx::AttributeProto& attribute : node.attribute()) {
      if (attribute.has_g())
        count = std::min(count + count_inlined(attribute.g().node(), depth + 1), kCountless);
    }
  }
  return count;
}

}  // namespace doppio::onnx_format
