#include "formats/onnx/upgrade.h"

#include "graph/schema.h"

namespace doppio::onnx_format {
namespace {

void set_input(NodeDraft& draft, size_t position, Value* value) {
  if (draft.inputs.size() <= position) draft.inputs.resize(position + 1);
  draft.inputs[position] = value;
}

void move_integers(NodeDraft& draft, Graph& graph, const char* name, size_t position) {
  if (!draft.attributes.has(name)) return;
  set_input(draft, position, graph.add_constant(Tensor::from(draft.attributes.integers(name))));
  draft.attributes.erase(name);
}

void move_real(NodeDraft& draft, Graph& graph, const char* name, size_t position) {
  if (!draft.attributes.has(name)) return;
  set_input(draft, position,
            graph.add_constant(Tensor::scalar(draft.attributes.real(name), DType::kFloat32)));
  draft.attributes.erase(name);
}

// Hands the node to one of the operators in graph/operators/legacy.cc.
void wrap_in(NodeDraft& draft, const char* op) {
  draft.attributes.set({"op", draft.op});
  draft.op = op;
}

void axes_to_input(NodeDraft& draft, Graph& graph) { move_integers(draft, graph, "axes", 1); }

void on_matrix(NodeDraft& draft, Graph& /*graph*/) { wrap_in(draft, "doppio.OnMatrix"); }

void aligned_broadcast(NodeDraft& draft, Graph& /*graph*/) {
  if (draft.attributes.flag("broadcast") && draft.attributes.has("axis")) wrap_in(draft, "doppio.AlignedAt");
}

void batch_norm(NodeDraft& draft, Graph& /*graph*/) {
  if (draft.output_count > 1) draft.attributes.set({"training_mode", 1});
}

void clip(NodeDraft& draft, Graph& graph) {
  move_real(draft, graph, "min", 1);
  move_real(draft, graph, "max", 2);
  wrap_in(draft, "doppio.WithTypedScalars");
}

void concat(NodeDraft& draft, Graph& /*graph*/) {
  draft.attributes.set({"axis", draft.attributes.integer("axis", 1)});
}

void dft(NodeDraft& draft, Graph& graph) {
  set_input(draft, 2, graph.add_constant(Tensor::from(Integers{draft.attributes.integer("axis", 1)}, {})));
  draft.attributes.erase("axis");
}

void grid_sample(NodeDraft& draft, Graph& /*graph*/) {
  const std::string mode = draft.attributes.string("mode", "linear");
  draft.attributes.set({"mode", mode.starts_with("bi") ? mode.substr(2) : mode});
}

void hamming_window(NodeDraft& draft, Graph& /*graph*/) {
  draft.attributes.set({"alpha", 25.0F / 46});
  draft.attributes.set({"beta", 21.0F / 46});
}

void pad(NodeDraft& draft, Graph& graph) {
  move_integers(draft, graph, "paddings", 1);
  move_integers(draft, graph, "pads", 1);
  move_real(draft, graph, "value", 2);
  wrap_in(draft, "doppio.WithTypedScalars");
}

void prelu(NodeDraft& draft, Graph& /*graph*/) {
  draft.attributes.set({"axis", 1});
  wrap_in(draft, "doppio.AlignedAt");
}

void reshape(NodeDraft& draft, Graph& graph) { move_integers(draft, graph, "shape", 1); }

// Upsample, and the first Resize: (x, scales), with corners aligned at the origin only.
void resize(NodeDraft& draft, Graph& graph) {
  if (draft.attributes.has("scales")) {
    set_input(draft, 1, graph.add_constant(Tensor::from(draft.attributes.reals("scales"))));
    draft.attributes.erase("scales");
  }
  if (draft.inputs.size() != 2) reject("it needs an input and scales");
  draft.op = "Resize";
  draft.inputs.insert(draft.inputs.begin() + 1, nullptr);
  draft.attributes.set({"coordinate_transformation_mode", "asymmetric"});
  draft.attributes.set({"nearest_mode", "opset_10"});
  if (draft.attributes.string("mode", "") == "bilinear") draft.attributes.set({"mode", "linear"});
}

void roi_align(NodeDraft& draft, Graph& /*graph*/) {
  draft.attributes.set({"coordinate_transformation_mode", "output_half_pixel"});
}

// In opset 8 every input and output has a batch axis, so the node goes inside a Scan over that axis.
void scan(NodeDraft& draft, Graph& /*graph*/) {
  const int64_t captures = draft.attributes.integer("captures", 0);
  if (std::ssize(draft.inputs) <= captures || draft.inputs[0] != nullptr) {
    fail(Fault::kUnsupported, "sequence_lens, which only opset 8 has, is not supported");
  }
  draft.inputs.erase(draft.inputs.begin());
  if (const Attribute* directions = draft.attributes.find("directions")) {
    draft.attributes.set(directions->renamed("scan_input_directions"));
  }

  const auto body = std::make_shared<Graph>();
  while (body->inputs().size() < draft.inputs.size()) body->add_input({}, {});
  Node& inner = body->insert(body->nodes().end(), *find_schema("Scan"), body->inputs(), draft.attributes,
                             draft.output_count);
  for (Value* output : inner.outputs) body->add_output(output);
  draft.attributes = {
      {"body", body}, {"captures", captures}, {"num_scan_inputs", std::ssize(draft.inputs) - captures}};
}

void scatter(NodeDraft& draft, Graph& /*graph*/) { draft.op = "ScatterElements"; }

void slice(NodeDraft& draft, Graph& graph) {
  move_integers(draft, graph, "starts", 1);
  move_integers(draft, graph, "ends", 2);
  move_integers(draft, graph, "axes", 3);
}

void split(NodeDraft& draft, Graph& graph) { move_integers(draft, graph, "split", 1); }

void top_k(NodeDraft& draft, Graph& graph) {
  set_input(draft, 1, graph.add_constant(Tensor::from(Integers{draft.attributes.integer("k")})));
  draft.attributes.erase("k");
}

// How to lift `op` from any opset before `changed_in`.
struct Change {
  std::string_view op;
  int64_t changed_in;
  void (*lift)(NodeDraft&, Graph&);
};

constexpr int64_t kDeprecated = INT64_MAX;

constexpr Change kChanges[] = {
    {"Add", 7, aligned_broadcast},
    {"And", 7, aligned_broadcast},
    {"BatchNormalization", 14, batch_norm},
    {"Clip", 11, clip},
    {"Concat", 4, concat},
    {"DFT", 20, dft},
    {"Div", 7, aligned_broadcast},
    {"Equal", 7, aligned_broadcast},
    {"Greater", 7, aligned_broadcast},
    {"GridSample", 20, grid_sample},
    {"HammingWindow", 29, hamming_window},
    {"Hardmax", 13, on_matrix},
    {"Less", 7, aligned_broadcast},
    {"LogSoftmax", 13, on_matrix},
    {"Mul", 7, aligned_broadcast},
    {"Or", 7, aligned_broadcast},
    {"PRelu", 7, prelu},
    {"Pad", 11, pad},
    {"Pow", 7, aligned_broadcast},
    {"ReduceL1", 18, axes_to_input},
    {"ReduceL2", 18, axes_to_input},
    {"ReduceLogSum", 18, axes_to_input},
    {"ReduceLogSumExp", 18, axes_to_input},
    {"ReduceMax", 18, axes_to_input},
    {"ReduceMean", 18, axes_to_input},
    {"ReduceMin", 18, axes_to_input},
    {"ReduceProd", 18, axes_to_input},
    {"ReduceSum", 13, axes_to_input},
    {"ReduceSumSquare", 18, axes_to_input},
    {"Reshape", 5, reshape},
    {"Resize", 11, resize},
    {"RoiAlign", 16, roi_align},
    {"Scan", 9, scan},
    {"Scatter", kDeprecated, scatter},
    {"Slice", 10, slice},
    {"Softmax", 13, on_matrix},
    {"Split", 13, split},
    {"Squeeze", 13, axes_to_input},
    {"Sub", 7, aligned_broadcast},
    {"TopK", 10, top_k},
    {"Unsqueeze", 13, axes_to_input},
    {"Upsample", kDeprecated, resize},
    {"Xor", 7, aligned_broadcast},
};

}  // namespace

void upgrade(NodeDraft& draft, int64_t opset, Graph& graph) {
  for (const Change& change : kChanges) {
    if (opset < change.changed_in && change.op == draft.op) return change.lift(draft, graph);
  }
}

}  // namespace doppio::onnx_format
