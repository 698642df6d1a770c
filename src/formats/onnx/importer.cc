// From a ModelProto to a graph: functions are inlined, captures made explicit, and old opsets lifted.
#include <google/protobuf/io/coded_stream.h>

#include <climits>

#include "formats/onnx/protos.h"
#include "formats/onnx/scope.h"
#include "formats/onnx/tensor_reader.h"
#include "formats/onnx/upgrade.h"
#include "formats/onnx/wire.h"
#include "formats/signature.h"
#include "graph/schema.h"
#include "graph/subgraph.h"

namespace doppio {
namespace onnx_format {
namespace {

// Roughly what a node costs in a graph and its plan.
constexpr uint64_t kBytesPerNode = 2048;

// What the nodes of the main graph, or of one call of a function, are read with.
struct Body {
  Opsets opsets;
  std::map<std::string, const onnx::AttributeProto*> arguments = {};
  uint32_t depth = 0;
};

// Null if it refers to an attribute that the function's caller did not give.
const onnx::AttributeProto* resolve(const onnx::AttributeProto& attribute, const Body& body) {
  if (attribute.ref_attr_name().empty()) return &attribute;
  const auto match = body.arguments.find(attribute.ref_attr_name());
  return match != body.arguments.end() ? match->second : nullptr;
}

Tensor constant_of(const Attributes& attributes) {
  if (attributes.has("value")) return attributes.tensor("value");
  if (attributes.has("sparse_value")) return attributes.tensor("sparse_value");
  if (attributes.has("value_float")) return Tensor::from(std::vector{attributes.real("value_float")}, {});
  if (attributes.has("value_floats")) return Tensor::from(attributes.reals("value_floats"));
  if (attributes.has("value_int")) return Tensor::from(Integers{attributes.integer("value_int")}, {});
  if (attributes.has("value_ints")) return Tensor::from(attributes.integers("value_ints"));
  if (attributes.has("value_string")) return Tensor::from_strings({attributes.string("value_string")}, {});
  if (!attributes.has("value_strings")) reject("it has no value");
  const Attribute::Strings strings = attributes.strings("value_strings");
  return Tensor::from_strings(strings, {std::ssize(strings)});
}

void keep_declared_shapes(const onnx::GraphProto& body, Attributes& attributes) {
  for (int index = 0; index < body.output_size(); ++index) {
    const Facts declared = read_type(body.output(index).type());
    if (!declared.shape) continue;
    Integers sizes;
    for (const Dim& dim : *declared.shape) sizes.push_back(dim.is_known() ? dim.value() : -1);
    attributes.set({declared_shape_key(index), sizes});
  }
}

class Importer {
 public:
  Importer(const onnx::ModelProto& model, TensorReader tensors, const ImportOptions& options)
      : model_(model),
        tensors_(std::move(tensors)),
        options_(options),
        functions_(model, options.nesting_limit),
        nodes_left_(options.memory_limit / kBytesPerNode) {}

  ModelFile import() {
    const onnx::GraphProto& proto = model_.graph();
    if (functions_.count_inlined(proto.node()) > nodes_left_) fail_too_many_nodes();

    ModelFile file;
    file.graph = std::make_shared<Graph>();
    Scope scope(*file.graph);
    import_inputs(proto, scope, file);
    import_body(proto, scope, {read_opsets(model_.opset_import(), {})});

    for (const std::string& name : options_.extra_outputs) file.graph->add_output(scope.find(name));
    for (const onnx::ValueInfoProto& output : proto.output()) file.outputs.push_back(read_port(output));
    for (auto& [name, use] : uses_) file.operators.push_back({name, use.count, use.is_supported});
    file.files = tensors_.files();
    file.metadata = read_metadata(model_);
    return file;
  }

 private:
  [[noreturn]] void fail_too_many_nodes() const {
    fail(Fault::kLimit, "the graph has more nodes than the memory limit of {} allows", options_.memory_limit);
  }

  // An input that has an initialiser is a weight, as exporters mean it, until a caller gives it a value.
  // Before version 4 of the format every weight had to be an input, so none counts as one.
  void import_inputs(const onnx::GraphProto& proto, Scope& scope, ModelFile& file) {
    constexpr int64_t kFirstWithDefaults = 4;
    const auto add = [&](const onnx::ValueInfoProto& input) {
      const Port& port = file.inputs.emplace_back(read_port(input));
      scope.define(port.name, file.graph->add_input(port.name, port.facts));
    };
    std::set<std::string_view> initialized;
    for (const auto& initializer : proto.initializer()) initialized.insert(initializer.name());
    for (const auto& initializer : proto.sparse_initializer())
      initialized.insert(initializer.values().name());
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (!initialized.contains(input.name())) add(input);
    }
    for (const onnx::ValueInfoProto& input : proto.input()) {
      if (options_.overridden.contains(input.name())) {
        add(input);
      } else if (initialized.contains(input.name()) && model_.ir_version() >= kFirstWithDefaults) {
        file.defaults.push_back(read_port(input));
      }
    }
    replace_weights(proto, scope);
    import_initializers(proto, scope);
  }

  void replace_weights(const onnx::GraphProto& proto, Scope& scope) const {
    for (const onnx::TensorProto& initializer : proto.initializer()) {
      const auto given = options_.weights.find(initializer.name());
      if (given == options_.weights.end() || scope.defines(given->first)) continue;
      const DType dtype = dtype_from_onnx(initializer.data_type());
      const Shape shape(initializer.dims().begin(), initializer.dims().end());
      if (given->second.dtype() != dtype || given->second.shape() != shape)
        reject("weight \"{}\" must be {}, not {}", given->first, describe(dtype, shape),
               describe(given->second));
      scope.define(given->first, scope.graph().add_constant(given->second));
    }
    for (const auto& [name, tensor] : options_.weights) {
      if (!scope.defines(name) || (!scope.find(name)->constant && !options_.overridden.contains(name)))
        reject("the model has no weight \"{}\"", name);
    }
  }

  void import_initializers(const onnx::GraphProto& proto, Scope& scope) {
    for (const onnx::TensorProto& initializer : proto.initializer()) {
      if (!scope.defines(initializer.name())) {
        scope.define(initializer.name(), scope.graph().add_constant(tensors_.read(initializer)));
      }
    }
    for (const onnx::SparseTensorProto& initializer : proto.sparse_initializer()) {
      if (!scope.defines(initializer.values().name()))
        scope.define(initializer.values().name(), scope.graph().add_constant(tensors_.read(initializer)));
    }
  }

  void import_body(const onnx::GraphProto& proto, Scope& scope, const Body& body) {
    import_nodes(proto.node(), scope, body);
    for (const onnx::ValueInfoProto& output : proto.output()) {
      Value* value = scope.find(output.name());
      if (value == nullptr) fail(Fault::kInvalidFile, "output \"{}\" has no value", output.name());
      scope.graph().add_output(value);
    }
  }

  void import_nodes(const NodeProtos& nodes, Scope& scope, const Body& body) {
    if (body.depth > options_.nesting_limit) {
      fail(Fault::kLimit, "subgraphs and functions nest deeper than the nesting limit of {}",
           options_.nesting_limit);
    }
    for (const onnx::NodeProto* node : sort_nodes(nodes)) {
      if (nodes_left_-- == 0) fail_too_many_nodes();
      const std::string& name =
          node->name().empty() && node->output_size() > 0 ? node->output(0) : node->name();
      try {
        Values inputs;
        for (const std::string& input : node->input()) inputs.push_back(scope.find(input));
        const Functions::Function* function = functions_.find(*node);
        const Values outputs = function != nullptr ? inline_call(*node, *function, inputs, scope, body)
                                                   : import_operator(*node, name, inputs, scope, body);
        for (int index = 0; index < node->output_size(); ++index) {
          if (index < std::ssize(outputs)) scope.define(node->output(index), outputs[index]);
        }
      } catch (const Error& error) {
        if (error.fault() == Fault::kLimit) throw;
        error.rethrow_in(text("node \"{}\" ({})", name, node->op_type()));
      }
    }
  }

  Values inline_call(const onnx::NodeProto& call, const Functions::Function& function, const Values& inputs,
                     Scope& scope, const Body& caller) {
    const onnx::FunctionProto& proto = *function.proto;
    Body body{read_opsets(proto.opset_import(), caller.opsets), {}, caller.depth + 1};
    for (const onnx::AttributeProto& fallback : function.defaults)
      body.arguments[fallback.name()] = &fallback;
    for (const onnx::AttributeProto& attribute : call.attribute()) {
      if (const onnx::AttributeProto* value = resolve(attribute, caller))
        body.arguments[attribute.name()] = value;
    }

    Scope inner(scope.graph());
    for (int index = 0; index < proto.input_size(); ++index) {
      inner.define(proto.input(index), index < std::ssize(inputs) ? inputs[index] : nullptr);
    }
    import_nodes(proto.node(), inner, body);

    Values outputs;
    for (const std::string& name : proto.output()) outputs.push_back(inner.find(name));
    return outputs;
  }

  Values import_operator(const onnx::NodeProto& proto, const std::string& name, const Values& inputs,
                         Scope& scope, const Body& body) {
    Graph& graph = scope.graph();
    NodeDraft draft{qualified_name(proto.domain(), proto.op_type()),
                    inputs,
                    {},
                    static_cast<size_t>(proto.output_size())};
    while (draft.output_count > 1 && proto.output(static_cast<int>(draft.output_count) - 1).empty())
      --draft.output_count;
    import_attributes(proto, draft, scope, body);

    OperatorUse& use = uses_[draft.op];
    ++use.count;
    if (draft.op == "Constant") return {graph.add_constant(constant_of(draft.attributes))};

    const Schema* schema = find_operator(proto, draft, graph, body);
    if (schema == nullptr) {
      // Reading on finds the other unsupported operators too.
      use.is_supported = false;
      Values placeholders(proto.output_size());
      for (Value*& placeholder : placeholders) placeholder = graph.add_constant(Tensor::none());
      return placeholders;
    }
    Node& node = graph.insert(graph.nodes().end(), *schema, std::move(draft.inputs),
                              std::move(draft.attributes), draft.output_count);
    node.name = name;
    return node.outputs;
  }

  // Also lifts the draft to the newest opset.
  const Schema* find_operator(const onnx::NodeProto& proto, NodeDraft& draft, Graph& graph,
                              const Body& body) const {
    for (const Schema* schema : options_.custom_operators) {
      if (schema->name != draft.op) continue;
      if (draft.attributes.has("captures")) reject("a custom operator takes no subgraph");
      return schema;
    }
    // Our fused operators are no file format: they change between releases.
    if (draft.op.starts_with("doppio.")) return nullptr;

    const auto opset = body.opsets.find(domain_of(proto.domain()));
    if (opset == body.opsets.end() && domain_of(proto.domain()).empty()) {
      fail(Fault::kInvalidFile,
           "the model imports no version of the default opset; the file may be truncated");
    }
    upgrade(draft, opset != body.opsets.end() ? opset->second : 1, graph);
    return find_schema(draft.op);
  }

  void import_attributes(const onnx::NodeProto& proto, NodeDraft& draft, Scope& scope, const Body& body) {
    Captures captures;
    std::vector<std::pair<std::shared_ptr<Graph>, size_t>> subgraphs;
    for (const onnx::AttributeProto& attribute : proto.attribute()) {
      const onnx::AttributeProto* value = resolve(attribute, body);
      if (value == nullptr || attribute.name() == "captures") continue;
      if (!value->has_g()) {
        draft.attributes.set(read_attribute(attribute.name(), *value));
        continue;
      }
      subgraphs.emplace_back(import_subgraph(value->g(), scope, captures, body), value->g().input_size());
      draft.attributes.set({attribute.name(), subgraphs.back().first});
      if (attribute.name() == "body") keep_declared_shapes(value->g(), draft.attributes);
    }
    if (subgraphs.empty()) return;

    const Schema* schema = find_schema(draft.op);
    if (schema != nullptr && !schema->has(kControlFlow) && !schema->has(kInlinesSubgraphs))
      reject("it takes no subgraph");
    for (const auto& [subgraph, own_inputs] : subgraphs) captures.complete(*subgraph, own_inputs);
    draft.inputs.insert(draft.inputs.end(), captures.values().begin(), captures.values().end());
    draft.attributes.set({"captures", static_cast<int64_t>(captures.values().size())});
  }

  std::shared_ptr<Graph> import_subgraph(const onnx::GraphProto& proto, Scope& outer, Captures& captures,
                                         Body body) {
    auto graph = std::make_shared<Graph>();
    Scope scope(*graph, outer, captures, proto.input_size());
    for (const onnx::ValueInfoProto& input : proto.input()) {
      // Exporters often declare the shape of the first iteration alone, so only the type is believed.
      const Facts declared = read_type(input.type());
      const Facts type = {declared.dtype, declared.item_dtype, declared.is_optional};
      scope.define(input.name(), graph->add_input(input.name(), type));
    }
    import_initializers(proto, scope);
    ++body.depth;
    import_body(proto, scope, body);
    return graph;
  }

  // The oldest files leave out an attribute's type.
  Attribute read_attribute(const std::string& name, const onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    const auto is = [&](Proto::AttributeType type, bool has_field) {
      return proto.type() == type || (proto.type() == Proto::UNDEFINED && has_field);
    };
    if (is(Proto::INT, proto.has_i())) return {name, int64_t{proto.i()}};
    if (is(Proto::FLOAT, proto.has_f())) return {name, proto.f()};
    if (is(Proto::STRING, proto.has_s())) return {name, proto.s()};
    if (is(Proto::TENSOR, proto.has_t())) return {name, tensors_.read(proto.t())};
    if (is(Proto::SPARSE_TENSOR, proto.has_sparse_tensor()))
      return {name, tensors_.read(proto.sparse_tensor())};
    if (is(Proto::FLOATS, proto.floats_size() > 0)) {
      return {name, Attribute::Floats(proto.floats().begin(), proto.floats().end())};
    }
    if (is(Proto::STRINGS, proto.strings_size() > 0)) {
      return {name, Attribute::Strings(proto.strings().begin(), proto.strings().end())};
    }
    if (is(Proto::TYPE_PROTO, proto.has_tp())) return {name, static_cast<int>(read_type(proto.tp()).dtype)};
    if (is(Proto::INTS, true)) return {name, Integers(proto.ints().begin(), proto.ints().end())};
    fail(Fault::kUnsupported, "attribute \"{}\" has a type that no supported operator takes", name);
  }

  const onnx::ModelProto& model_;
  TensorReader tensors_;
  const ImportOptions& options_;
  Functions functions_;
  uint64_t nodes_left_;
  std::map<std::string, OperatorUse> uses_;
};

void parse_model(Bytes bytes, uint32_t nesting_limit, onnx::ModelProto& model) {
  if (const std::string_view found = recognize(bytes); !found.empty()) {
    fail(Fault::kInvalidFile, "expected an ONNX model, but this is {}", found);
  }
  const std::string stripped = strip_raw_data(characters_of(bytes), nesting_limit);
  if (stripped.size() > INT_MAX)
    fail(Fault::kLimit, "the model is larger than 2 GiB even without its raw weights");

  // A subgraph is three messages deep: graph, node, attribute.
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(stripped.data()),
                                                static_cast<int>(stripped.size()));
  stream.SetRecursionLimit(3 * static_cast<int>(nesting_limit) + 16);
  if (!model.ParseFromCodedStream(&stream) || !model.has_graph()) {
    fail(Fault::kInvalidFile,
         "expected an ONNX model, but this holds no graph: it is not one, or is truncated");
  }
}

ModelFile import_files(const std::string& path, const ModelFiles& files, const ImportOptions& options) {
  const MappedFile& file = *files.at("");
  onnx::ModelProto model;
  parse_model(file.bytes(), options.nesting_limit, model);
  ModelFile result = Importer(model, {path, files, options.memory_limit}, options).import();
  file.drop_pages(file.bytes());
  return result;
}

}  // namespace
}  // namespace onnx_format

ModelFile import_onnx(const std::string& path, const ImportOptions& options) {
  return onnx_format::import_files(path, {{"", MappedFile::open(path)}}, options);
}

ModelFile import_onnx(const ModelFiles& files, const ImportOptions& options, const std::string& path) {
  return onnx_format::import_files(path, files, options);
}

}  // namespace doppio
