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

// ONNX Runtime takes the statistics of the whole batch, as the later versions do.
void mean_variance_norm(NodeDraft& draft, Graph& /*graph*/) {
  draft.attributes.set(
      {"axes", draft.attributes.flag("across_channels") ? Integers{0, 1, 2, 3} : Integers{0, 2, 3}});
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

// Scans the first `length` steps, and pads the stacked outputs with zeros to the inputs' whole length.
Values scan_prefix(Graph& body, const NodeDraft& draft, Values inputs, int64_t first_scanned, Value* length) {
  const auto add = [&](const char* op, const Values& operands, const Attributes& attributes = {}) {
    return body.insert(body.nodes().end(), *find_schema(op), operands, attributes, 1).outputs[0];
  };
  Value* zero = body.add_constant(Tensor::from(Integers{0}));
  Value* end = add("Unsqueeze", {length, zero});
  Value* missing = add("Sub", {add("Shape", {inputs[first_scanned]}, {{"end", 1}}), end});
  Value* pads = add("Concat", {zero, missing}, {{"axis", 0}});
  for (Value*& input : std::span(inputs).subspan(first_scanned, draft.attributes.integer("num_scan_inputs")))
    input = add("Slice", {input, zero, end});

  Values outputs =
      body.insert(body.nodes().end(), *find_schema("Scan"), inputs, draft.attributes, draft.output_count)
          .outputs;
  for (size_t index = first_scanned; index < outputs.size(); ++index)
    outputs[index] = add("Pad", {outputs[index], pads, nullptr, zero});
  return outputs;
}

// In opset 8 every input and output has a batch axis, so the node goes inside a Scan over that axis. The
// sequences' lengths, which come first, become the last thing that is scanned.
void scan(NodeDraft& draft, Graph& /*graph*/) {
  const int64_t captures = draft.attributes.integer("captures", 0);
  const int64_t own = std::ssize(draft.inputs) - captures - 1;
  const int64_t scanned = draft.attributes.integer("num_scan_inputs");
  if (scanned < 1 || scanned > own) reject("num_scan_inputs cannot be {}", scanned);
  Value* lengths = draft.inputs[0];
  draft.inputs.erase(draft.inputs.begin());
  if (lengths != nullptr) draft.inputs.insert(draft.inputs.begin() + own, lengths);
  if (const Attribute* directions = draft.attributes.find("directions")) {
    draft.attributes.set(directions->renamed("scan_input_directions"));
  }

  const auto body = std::make_shared<Graph>();
  while (body->inputs().size() < draft.inputs.size()) body->add_input({}, {});
  Values inputs = body->inputs();
  if (lengths != nullptr) inputs.erase(inputs.begin() + own);
  const Values outputs = lengths != nullptr
                             ? scan_prefix(*body, draft, inputs, own - scanned, body->inputs()[own])
                             : body->insert(body->nodes().end(), *find_schema("Scan"), inputs,
                                            draft.attributes, draft.output_count)
                                   .outputs;
  for (Value* output : outputs) body->add_output(output);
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
    {"MeanVarianceNormalization", 9, mean_variance_norm},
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
    {"com.microsoft.GridSample", kDeprecated, grid_sample},
};

}  // namespace

void upgrade(NodeDraft& draft, int64_t opset, Graph& graph) {
  if (draft.op.starts_with("com.microsoft.nchwc.")) {
    fail(Fault::kUnsupported,
         "ONNX Runtime optimised this file for one CPU, in blocks of 8 or 16 channels (com.microsoft.nchwc), "
         "and "
         "the file does not record which: use the original model, or save it at ORT_ENABLE_EXTENDED");
  }
  for (const Change& change : kChanges) {
    if (opset < change.changed_in && change.op == draft.op) return change.lift(draft, graph);
  }
}

}  // namespace doppio::onnx_format
