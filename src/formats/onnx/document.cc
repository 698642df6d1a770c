#include "formats/onnx/document.h"

#include <climits>
#include <set>

#include "core/error.h"
#include "core/function_ref.h"
#include "formats/onnx/carried_files.h"
#include "formats/onnx/protos.h"
#include "formats/onnx/tensor_reader.h"
#include "formats/onnx/wire.h"
#include "formats/onnx/writer.h"

namespace doppio::onnx_format {
namespace {

using Counts = std::map<std::string, int>;

// From this version on, an initialiser need not be an input too.
constexpr int64_t kFirstIrWithConstants = 4;

// Visits a graph, and every graph inside it.
void for_each_graph(onnx::GraphProto& graph, FunctionRef<void(onnx::GraphProto&)> visit) {
  visit(graph);
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) for_each_graph(*attribute.mutable_g(), visit);
    }
  }
}

void for_each_tensor(onnx::GraphProto& graph, FunctionRef<void(onnx::TensorProto&)> visit);

void for_each_tensor(NodeProtos& nodes, FunctionRef<void(onnx::TensorProto&)> visit) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) visit(*attribute.mutable_t());
      if (attribute.has_g()) for_each_tensor(*attribute.mutable_g(), visit);
    }
  }
}

void for_each_tensor(onnx::GraphProto& graph, FunctionRef<void(onnx::TensorProto&)> visit) {
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) visit(tensor);
  for (onnx::SparseTensorProto& sparse : *graph.mutable_sparse_initializer()) {
    visit(*sparse.mutable_values());
    visit(*sparse.mutable_indices());
  }
  for_each_tensor(*graph.mutable_node(), visit);
}

void for_each_external_tensor(onnx::ModelProto& model, FunctionRef<void(onnx::TensorProto&)> visit) {
  const auto visit_if_external = [&](onnx::TensorProto& tensor) {
    if (tensor.data_location() == onnx::TensorProto::EXTERNAL) visit(tensor);
  };
  for_each_tensor(*model.mutable_graph(), visit_if_external);
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    for_each_tensor(*function.mutable_node(), visit_if_external);
  }
}

Counts count_all_readers(onnx::GraphProto& main) {
  Counts readers;
  for_each_graph(main, [&](const onnx::GraphProto& graph) {
    for (const onnx::NodeProto& node : graph.node()) {
      for (const std::string& input : node.input()) ++readers[input];
    }
    for (const onnx::ValueInfoProto& output : graph.output()) ++readers[output.name()];
  });
  return readers;
}

template <typename Field, typename Predicate>
void erase_where(Field& field, Predicate predicate) {
  int kept = 0;
  for (int index = 0; index < field.size(); ++index) {
    if (!predicate(field.Get(index))) field.SwapElements(kept++, index);
  }
  field.DeleteSubrange(kept, field.size() - kept);
}

bool is(const onnx::NodeProto& node, std::string_view op) {
  const int inputs = op == "Identity" ? 1 : 0;
  return node.input_size() == inputs && node.output_size() == 1 &&
         qualified_name(node.domain(), node.op_type()) == op;
}

void erase_unread_constants(onnx::GraphProto& graph) {
  Counts readers = count_all_readers(graph);
  // Backwards, so that a chain of Identity nodes goes in one pass.
  for (auto node = graph.node().rbegin(); node != graph.node().rend(); ++node) {
    if (is(*node, "Identity") && readers[node->output(0)] == 0) --readers[node->input(0)];
  }
  erase_where(*graph.mutable_node(), [&](const onnx::NodeProto& node) {
    return (is(node, "Constant") || is(node, "Identity")) && readers[node.output(0)] == 0;
  });

  std::set<std::string> erased;
  erase_where(*graph.mutable_initializer(), [&](const onnx::TensorProto& tensor) {
    if (readers[tensor.name()] == 0) erased.insert(tensor.name());
    return erased.contains(tensor.name());
  });
  erase_where(*graph.mutable_input(),
              [&](const onnx::ValueInfoProto& input) { return erased.contains(input.name()); });
  erase_where(*graph.mutable_value_info(),
              [&](const onnx::ValueInfoProto& info) { return readers[info.name()] == 0; });
}

void set_raw_data(onnx::TensorProto& proto, const Tensor& tensor) {
  proto.mutable_raw_data()->assign(characters_of({tensor.bytes(), tensor.byte_count()}));
}

void write_constant(const std::string& name, const Tensor& tensor, onnx::TensorProto& proto) {
  proto.Clear();
  proto.set_name(name);
  write_tensor(tensor, proto);
}

void write_new_node(const NodeEntry& entry, onnx::NodeProto& node) {
  node.set_op_type(entry.op);
  for (const Attribute& attribute : entry.attributes) {
    onnx::AttributeProto& proto = *node.add_attribute();
    proto.set_name(attribute.name());
    proto.set_type(onnx::AttributeProto::INT);
    proto.set_i(entry.attributes.integer(attribute.name()));
  }
}

}  // namespace

struct Document::State {
  onnx::ModelProto model;
  TensorReader external;
  std::set<std::string> names;
  Counts readers;
  std::map<std::string, const onnx::TensorProto*> constants;
  std::optional<std::set<std::string>> parameters;

  void find_parameters() {
    for (const onnx::StringStringEntryProto& entry : model.metadata_props()) {
      if (entry.key() != kParametersKey) continue;
      parameters.emplace();
      const std::string& list = entry.value();
      for (size_t begin = 0, end = 0; begin < list.size(); begin = end + 1) {
        end = std::min(list.find('\n', begin), list.size());
        parameters->insert(list.substr(begin, end - begin));
      }
    }
  }

  void find_constants() {
    for (const onnx::TensorProto& tensor : model.graph().initializer())
      constants.emplace(tensor.name(), &tensor);
    for (const onnx::NodeProto* node : sort_nodes(model.graph().node())) {
      if (is(*node, "Constant") && node->attribute_size() == 1 && node->attribute(0).has_t()) {
        constants.emplace(node->output(0), &node->attribute(0).t());
      } else if (is(*node, "Identity") && constants.contains(node->input(0))) {
        constants.emplace(node->output(0), constants.at(node->input(0)));
      }
    }
  }

  void find_names() {
    for_each_graph(*model.mutable_graph(), [&](const onnx::GraphProto& graph) {
      for (const onnx::ValueInfoProto& input : graph.input()) names.insert(input.name());
      for (const onnx::ValueInfoProto& info : graph.value_info()) names.insert(info.name());
      for (const onnx::TensorProto& tensor : graph.initializer()) names.insert(tensor.name());
      for (const onnx::SparseTensorProto& sparse : graph.sparse_initializer())
        names.insert(sparse.values().name());
      for (const onnx::NodeProto& node : graph.node())
        names.insert(node.output().begin(), node.output().end());
    });
  }
};

Document::Document(const std::string& path, bool is_outline) : state_(std::make_unique<State>()) {
  const auto file = MappedFile::open(path);
  // The importer has checked the nesting.
  const std::string outline = is_outline ? strip_raw_data(characters_of(file->bytes()), UINT32_MAX) : "";
  const Bytes bytes = is_outline ? bytes_of(outline) : file->bytes();
  if (bytes.size() > INT_MAX || !state_->model.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) {
    fail(Fault::kLimit, "it is too large, or nests too deeply, to be rewritten");
  }
  state_->external = {path, {{"", file}}, 0};
  state_->readers = count_all_readers(*state_->model.mutable_graph());
  state_->find_names();
  state_->find_constants();
  state_->find_parameters();
}

Document::~Document() = default;

int64_t Document::opset() const { return read_opsets(state_->model.opset_import(), {})[""]; }

std::vector<NodeEntry> Document::nodes() const {
  const NodeProtos& protos = state_->model.graph().node();
  std::map<const onnx::NodeProto*, int> positions;
  for (int index = 0; index < protos.size(); ++index) positions[&protos.Get(index)] = index;

  std::vector<NodeEntry> entries;
  for (const onnx::NodeProto* node : sort_nodes(protos)) {
    NodeEntry& entry = entries.emplace_back();
    entry.op = qualified_name(node->domain(), node->op_type());
    entry.inputs.assign(node->input().begin(), node->input().end());
    entry.outputs.assign(node->output().begin(), node->output().end());
    entry.original = positions.at(node);
    for (const onnx::AttributeProto& attribute : node->attribute()) {
      if (attribute.has_i()) entry.attributes.set({attribute.name(), int64_t{attribute.i()}});
      if (attribute.has_f()) entry.attributes.set({attribute.name(), attribute.f()});
    }
  }
  return entries;
}

Tensor Document::constant(const std::string& name) const {
  const auto match = state_->constants.find(name);
  if (match == state_->constants.end()) return {};
  const onnx::TensorProto& proto = *match->second;
  return proto.data_location() == onnx::TensorProto::EXTERNAL ? state_->external.read(proto)
                                                              : TensorReader().read(proto);
}

bool Document::has_constant(const std::string& name) const { return state_->constants.contains(name); }

bool Document::is_initializer(const std::string& name) const {
  const auto match = state_->constants.find(name);
  const auto& initializers = state_->model.graph().initializer();
  return match != state_->constants.end() &&
         std::any_of(initializers.begin(), initializers.end(),
                     [&](const auto& tensor) { return &tensor == match->second; });
}

bool Document::lists_parameters() const { return state_->parameters.has_value(); }

bool Document::is_parameter(const std::string& name) const {
  return lists_parameters() && state_->parameters->contains(name);
}

int Document::count_readers(const std::string& name) const { return state_->readers[name]; }

bool Document::is_output(const std::string& name) const {
  const auto& outputs = state_->model.graph().output();
  return std::any_of(outputs.begin(), outputs.end(),
                     [&](const auto& output) { return output.name() == name; });
}

void Document::carry(const std::map<std::string, std::string>& files) {
  erase_where(*state_->model.mutable_metadata_props(),
              [](const auto& entry) { return entry.key().starts_with(kCarriedFilePrefix); });
  for (const auto& [name, contents] : files) {
    onnx::StringStringEntryProto& entry = *state_->model.add_metadata_props();
    entry.set_key(std::string(kCarriedFilePrefix) + name);
    entry.set_value(contents);
  }
}

std::string Document::fresh_name(const std::string& stem) {
  std::string name = stem;
  for (int copy = 2; !state_->names.insert(name).second; ++copy) name = text("{}_{}", stem, copy);
  return name;
}

std::string Document::add_constant(const std::string& stem, const Tensor& tensor) {
  std::string name = fresh_name(stem);
  write_constant(name, tensor, *state_->model.mutable_graph()->add_initializer());
  return name;
}

void Document::set_constant(const std::string& name, const Tensor& tensor) {
  onnx::GraphProto& graph = *state_->model.mutable_graph();
  const auto has_name = [&](const auto& entry) { return entry.name() == name; };
  const auto match =
      std::find_if(graph.mutable_initializer()->begin(), graph.mutable_initializer()->end(), has_name);
  onnx::TensorProto& proto = match != graph.mutable_initializer()->end() ? *match : *graph.add_initializer();
  write_constant(name, tensor, proto);
  state_->constants[name] = &proto;
  erase_where(*graph.mutable_input(), has_name);
}

void Document::resize_output(int64_t from, int64_t to) {
  onnx::GraphProto& graph = *state_->model.mutable_graph();
  graph.clear_value_info();
  if (!graph.output(0).type().tensor_type().has_shape()) return;
  auto& dims =
      *graph.mutable_output(0)->mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim();
  const auto match =
      std::find_if(dims.rbegin(), dims.rend(), [&](const auto& dim) { return dim.dim_value() == from; });
  if (match != dims.rend()) match->set_dim_value(to);
}

std::string Document::serialize(const std::vector<NodeEntry>& nodes) {
  onnx::ModelProto& model = state_->model;
  NodeProtos originals;
  originals.Swap(model.mutable_graph()->mutable_node());
  for (const NodeEntry& entry : nodes) {
    onnx::NodeProto& node = *model.mutable_graph()->add_node();
    if (entry.original >= 0) {
      node.Swap(originals.Mutable(entry.original));
    } else {
      write_new_node(entry, node);
    }
    *node.mutable_input() = {entry.inputs.begin(), entry.inputs.end()};
    *node.mutable_output() = {entry.outputs.begin(), entry.outputs.end()};
  }
  erase_unread_constants(*model.mutable_graph());
  model.set_ir_version(std::max<int64_t>(model.ir_version(), kFirstIrWithConstants));

  for_each_external_tensor(model, [&](onnx::TensorProto& tensor) {
    set_raw_data(tensor, state_->external.read(tensor));
    tensor.clear_external_data();
    tensor.clear_data_location();
  });
  if (model.ByteSizeLong() > INT_MAX)
    fail(Fault::kLimit, "the result would be past ONNX's 2 GiB for one file");
  return model.SerializeAsString();
}

}  // namespace doppio::onnx_format
