// Fourier transforms, windows and mel filters.
#include <cmath>
#include <numbers>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

void check_signal(const Dims& signal) {
  if (differ(signal.back(), 1) && differ(signal.back(), 2))
    reject("the last axis must be 1 (real) or 2 (complex)");
}

Dim positive_input(const Inference& node, size_t index) {
  const Dim value = single_integer(node, index);
  if (value.is_known() && value.value() < 1) reject("input {} must be positive", index);
  return value;
}

void infer_dft(Inference& node) {
  Dims shape = shape_at_least(node, 0, 2);
  check_signal(shape);
  const bool is_one_sided = node.attributes().flag("onesided");
  const bool gives_reals = is_one_sided && node.attributes().flag("inverse");
  const Dim given_axis = node.has(2) ? single_integer(node, 2) : -2;
  if (!given_axis.is_known()) return node.set_shape(unknown_dims(shape.size()));
  const int axis = normalize_axis(given_axis.value(), node.rank(0));
  if (axis == node.rank(0) - 1) reject("the last axis cannot be transformed");

  const Dim length = node.has(1)   ? positive_input(node, 1)
                     : gives_reals ? (shape[axis] - 1) * 2
                                   : shape[axis];
  if (length.is(0)) reject("the signal is empty");
  shape[axis] = is_one_sided && !gives_reals ? length / 2 + 1 : length;
  shape.back() = gives_reals ? 1 : 2;
  node.set_shape(shape);
}

// For a device, which has no FFT: a short forward transform is a product with a table of sines and cosines.
constexpr int64_t kLongestProduct = 2048;

// `signal` is [..., length, parts], `output` is [..., bins, 2], and `window` has `length` weights.
Term multiply_by_waves(const Term& signal, std::span<const float> window, const Shape& output) {
  const int64_t length = std::ssize(window);
  const int64_t parts = signal.shape().back();
  const int64_t bins = output[output.size() - 2];
  std::vector<float> table;
  for (int64_t row = 0; row < length * parts; ++row) {
    const int64_t time = row / parts;
    for (int64_t bin = 0; bin < bins; ++bin) {
      const double angle =
          2 * std::numbers::pi * static_cast<double>(time * bin % length) / static_cast<double>(length);
      const auto cosine = static_cast<float>(std::cos(angle) * window[time]);
      // The phase of a real result must not depend on the rounding of sin(pi).
      const auto sine = 2 * time * bin % length == 0 ? 0 : static_cast<float>(std::sin(angle) * window[time]);
      const bool is_real = row % parts == 0;
      table.insert(table.end(), {is_real ? cosine : sine, is_real ? -sine : cosine});
    }
  }
  const Shape matrix = {length * parts, 2 * bins};
  return signal.reshape({-1, matrix[0]})
      .op("MatMul", {signal.constant(Tensor::from(table, matrix))})
      .reshape(output);
}

Values expand_dft(Builder& builder, const Node& node) {
  const Term signal = Term(builder, node.input(0)).widened();
  const int axis = signal->rank() - 2;
  const int64_t length = signal.size(axis);
  const auto given = [&](size_t index, int64_t fallback) {
    return node.input(index) != nullptr ? node.input(index)->constant.to_integers()[0] : fallback;
  };
  if (node.attributes.flag("inverse") || length > kLongestProduct || given(1, length) != length ||
      normalize_axis(given(2, axis), signal->rank()) != axis || signal->dtype != DType::kFloat32) {
    fail(Fault::kUnsupported, "this transform is not supported");
  }
  return {multiply_by_waves(signal, std::vector<float>(length, 1), shape_of(node.outputs[0]))
              .cast_like(node.input(0))};
}

// (signal [batch,samples,1 or 2], step, window?, frame length?). Exporters also leave the last axis out.
void infer_stft(Inference& node) {
  const Dims& signal = node.rank(0) == 2 ? node.shape(0) : node.shape(0, 3);
  if (signal.size() == 3) check_signal(signal);
  Dim length = node.has(3) ? positive_input(node, 3) : node.has(2) ? node.shape(2, 1)[0] : signal[1];
  if (node.has(2)) length = unify(length, node.shape(2, 1)[0], "the lengths of frame and window");
  const Dim spare = signal[1] - length;
  if (spare.is_known() && spare.value() < 0) reject("the signal is shorter than a frame");
  node.set_shape({signal[0], spare / positive_input(node, 1) + 1,
                  node.attributes().flag("onesided", true) ? length / 2 + 1 : length, 2});
}

int64_t integer_in(const Term& input) { return input->constant.to_integers()[0]; }

Values expand_stft(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  const Term signal = (in[0]->rank() == 2 ? in[0].unsqueeze({2}) : in[0]).widened();
  const int64_t length = in.has(3) ? integer_in(in[3]) : in.has(2) ? in[2].size(0) : signal.size(1);
  const Term starts = signal.positions(shape_of(node.outputs[0])[1]) * signal.integer(integer_in(in[1]));
  Term frames = signal.gather(starts.unsqueeze({1}) + signal.positions(length), 1);
  // With the window in the table, no windowed sample is rounded. The CPU's kernel says why that matters.
  if (in.has(2) && in[2]->constant && length <= kLongestProduct && frames->dtype == DType::kFloat32)
    return {
        multiply_by_waves(frames, in[2]->constant.to_floats(), shape_of(node.outputs[0])).cast_like(in[0])};
  if (in.has(2)) frames = frames * in[2].widened().unsqueeze({1});
  return {frames.op("DFT", {}, {{"onesided", node.attributes.integer("onesided", 1)}}).cast_like(in[0])};
}

void type_generated(Inference& node) {
  node.set_dtype(dtype_attribute(node.attributes(), "output_datatype", DType::kFloat32));
}

void infer_window(Inference& node) { node.set_shape({single_integer(node, 0)}); }

Values expand_window(Builder& builder, const Node& node) {
  const Term size(builder, node.input(0));
  const int64_t length = integer_in(size);
  const auto period = static_cast<double>(node.attributes.flag("periodic", true) ? length : length - 1);
  const Term angle = size.positions(length).cast(DType::kFloat64) * (2 * std::numbers::pi / period);
  const bool is_hamming = node.is("HammingWindow");
  const double alpha = is_hamming ? node.attributes.real("alpha", 0.54F) : node.is("HannWindow") ? 0.5 : 0.42;
  const double beta = is_hamming ? node.attributes.real("beta", 0.46F) : 0.5;
  Term window = angle.op("Cos") * -beta + alpha;
  if (node.is("BlackmanWindow")) window = window + (angle * 2).op("Cos") * 0.08;
  return {window.cast(node.outputs[0]->dtype)};
}

// (bands, DFT length, sample rate, lower hertz, upper hertz)
void infer_mel_matrix(Inference& node) {
  for (size_t index = 2; index < 5; ++index) expect_one_element(node, index);
  node.set_shape({positive_input(node, 1) / 2 + 1, single_integer(node, 0)});
}

// Each band is a triangle between three neighbouring edges, which are evenly spaced in log(1 + hertz / 700).
Values expand_mel_matrix(Builder& builder, const Node& node) {
  constexpr double kCorner = 700;
  const Terms in(builder, node);
  const Shape shape = shape_of(node.outputs[0]);
  const auto real = [&](size_t index) { return in[index].reshape({}).cast(DType::kFloat64); };
  const Term lower = (real(3) / kCorner).op("Log1p");
  const Term step = ((real(4) / kCorner).op("Log1p") - lower) / static_cast<double>(shape[1] + 2);
  const Term hertz = (lower.positions(shape[1] + 2).cast_like(lower) * step + lower).op("Expm1") * kCorner;
  const Term edges = (hertz * (real(1) + 1) / real(2)).op("Floor");

  const Term bins = lower.positions(shape[0]).cast_like(lower).unsqueeze({1});
  const Term left = edges.slice(0, 0, shape[1]);
  const Term peak = edges.slice(0, 1, shape[1] + 1);
  const Term right = edges.slice(0, 2, shape[1] + 2);
  const Term slopes =
      bins.op("Less", {peak}).where((bins - left) / (peak - left), (right - bins) / (right - peak));
  return {bins.op("Equal", {peak}).where(bins.scalar(1), slopes.op("Relu")).cast(node.outputs[0]->dtype)};
}

constexpr Schema window(std::string_view name) {
  return {.name = name,
          .shape_inputs = inputs_at(0),
          .types = type_generated,
          .shapes = infer_window,
          .expand = expand_window};
}

constexpr Schema kSignalsSchemas[] = {
    window("BlackmanWindow"),
    window("HammingWindow"),
    window("HannWindow"),
    {.name = "DFT",
     .inputs = {1, 3},
     .shape_inputs = inputs_at(1, 2),
     .shapes = infer_dft,
     .expand = expand_dft},
    {.name = "MelWeightMatrix",
     .inputs = {5},
     .shape_inputs = inputs_at(0, 1),
     .types = type_generated,
     .shapes = infer_mel_matrix,
     .expand = expand_mel_matrix},
    {.name = "STFT",
     .inputs = {2, 4},
     .shape_inputs = inputs_at(1, 3),
     .shapes = infer_stft,
     .expand = expand_stft},
};

}  // namespace

Family signals() { return kSignalsSchemas; }

}  // namespace doppio::operators
