// ai.onnx.ml's operators on features, and on maps.
//
// doppio.Rows(x) views a scalar or a vector as one row.
// doppio.MapItems(map) -> (keys of type "keys", values), in the order of the keys if they are numbers.
// doppio.ZipMap(values [N,K], keys [K]) -> a sequence of N maps
#include <cmath>

#include "graph/operators/families.h"
#include "graph/operators/lookup.h"
#include "graph/operators/ml/scores.h"
#include "graph/operators/rules.h"

namespace doppio::operators::ml {
namespace {

// Doubles are rounded only at the end.
Term as_reals(const Term& x) { return x->dtype == DType::kFloat64 ? x : x.cast(DType::kFloat32); }

Values expand_extractor(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  return {as_rows(in[0]).gather(in[1].reshape({-1}), -1)};
}

Values expand_binarizer(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Term reals = as_reals(x);
  return {reals.op("Greater", {reals.scalar(node.attributes.real("threshold", 0))}).cast_like(x)};
}

Values expand_scaler(Builder& builder, const Node& node) {
  Term x = as_reals({builder, node.input(0)});
  if (const Tensor offset = first_attribute(node.attributes, {"offset"}))
    x = x - x.constant(offset).cast_like(x);
  if (const Tensor scale = first_attribute(node.attributes, {"scale"}))
    x = x * x.constant(scale).cast_like(x);
  return {x.cast(DType::kFloat32)};
}

Values expand_normalizer(Builder& builder, const Node& node) {
  constexpr const char* kReductions[] = {"ReduceMax", "ReduceL1", "ReduceL2"};
  const Term x = Term(builder, node.input(0)).cast(DType::kFloat32);
  const Term norm = x.reduce(kReductions[node.attributes.choice("norm", {"MAX", "L1", "L2"})], {-1});
  return {x / norm.op("Equal", {x.scalar(0)}).where(x.scalar(1), norm)};
}

Values expand_imputer(Builder& builder, const Node& node) {
  const Term x(builder, node.input(0));
  const Tensor values = required_attribute(node.attributes, {"imputed_value_floats", "imputed_value_int64s"});
  const float real = node.attributes.real("replaced_value_float", 0);
  const Term replaced = is_floating(values.dtype())
                            ? x.scalar(real)
                            : x.integer(node.attributes.integer("replaced_value_int64", 0));
  const Term is_missing = std::isnan(real) ? x.op("IsNaN") : x.op("Equal", {replaced.cast_like(x)});
  return {is_missing.where(x.constant(values).cast_like(x), x)};
}

// Each input is cut, or padded with zeros, to its declared width.
Values expand_feature_vectorizer(Builder& builder, const Node& node) {
  const Integers& widths = node.attributes.integers("inputdimensions");
  if (widths.size() != node.inputs.size()) reject("inputdimensions must have an entry for each input");
  Values parts;
  for (size_t index = 0; index < widths.size(); ++index) {
    const Term rows = as_rows(Term(builder, node.input(index)).cast(DType::kFloat32)).op("Flatten");
    const Term pads = rows.integers({0}).concat(rows.integers({widths[index]}) - rows.dimension(1), 0);
    parts.push_back(rows.op("Pad", {pads, nullptr, rows.integers({1})}));
  }
  return {builder.op("Concat", parts, {{"axis", 1}})};
}

Term translate(const Term& x, const Tensor& keys, const Tensor& values, const Tensor& fallback) {
  if (keys.size() != values.size()) reject("there are {} keys, but {} values", keys.size(), values.size());
  const Term table = x.constant(values).concat(x.constant(fallback).cast(values.dtype()), 0);
  return table.gather(find_among(x, keys), 0);
}

Tensor default_for(const Attributes& attributes, DType dtype) {
  if (const Tensor given = first_attribute(attributes, {"default_tensor"})) return given.rows(0, 1);
  if (dtype == DType::kString)
    return Tensor::from_strings({attributes.string("default_string", "_Unused")}, {1});
  if (is_floating(dtype)) return Tensor::from(std::vector{attributes.real("default_float", -0.0F)});
  return Tensor::from(Integers{attributes.integer("default_int64", -1)});
}

// From strings to numbers or back, whichever the input is.
Values translate_either_way(const Term& x, const Node& node, const Tensor& strings, const Tensor& numbers) {
  if (x->dtype == DType::kUndefined) fail(Fault::kUnsupported, "the input's type must be known at load");
  const Tensor& values = x->dtype == DType::kString ? numbers : strings;
  return {translate(x, x->dtype == DType::kString ? strings : numbers, values,
                    default_for(node.attributes, values.dtype()))};
}

Values expand_category_mapper(Builder& builder, const Node& node) {
  return translate_either_way({builder, node.input(0)}, node,
                              required_attribute(node.attributes, {"cats_strings"}),
                              required_attribute(node.attributes, {"cats_int64s"}));
}

// The first version numbers a list of classes.
Values expand_label_encoder(Builder& builder, const Node& node) {
  const Attributes& attributes = node.attributes;
  const Term x(builder, node.input(0));
  if (const Tensor classes = first_attribute(attributes, {"classes_strings"}))
    return translate_either_way(x, node, classes, Tensor::from(count_up(0, classes.size())));
  const Tensor keys =
      required_attribute(attributes, {"keys_strings", "keys_int64s", "keys_floats", "keys_tensor"});
  const Tensor values =
      required_attribute(attributes, {"values_strings", "values_int64s", "values_floats", "values_tensor"});
  return {translate(x, keys, values, default_for(attributes, values.dtype()))};
}

Values expand_one_hot_encoder(Builder& builder, const Node& node) {
  const Tensor categories = required_attribute(node.attributes, {"cats_strings", "cats_int64s"});
  const Term positions = find_among({builder, node.input(0)}, categories);
  return {positions.op("doppio.OneHotRows", {},
                       {{"width", categories.size()}, {"may_miss", node.attributes.integer("zeros", 1)}})};
}

// doppio.OneHotRows(positions) -> float32[...,"width"]. One past the end gives zeros if it "may_miss".
void infer_one_hot_rows(Inference& node) {
  node.set_shape(join(node.shape(0), {positive_attribute(node.attributes(), "width")}));
}

// A row of `width` copies of `fill`, with the values at their positions. Those at `width` are dropped.
Term scatter_row(const Term& positions, const Term& values, const Term& fill, int64_t width) {
  return fill.expand({checked_add(width, 1)})
      .op("ScatterElements", {positions, values})
      .slice(0, 0, width)
      .unsqueeze({0});
}

Values items_of_map(Builder& builder, const Node& node, DType keys) {
  return builder.op("doppio.MapItems", {node.input(0)}, {{"keys", static_cast<int>(keys)}}, 2);
}

Term zero_like(const Term& values, const char* as_string) {
  return values->dtype == DType::kString ? values.constant(Tensor::from_strings({as_string}, {}))
                                         : values.scalar(0);
}

Values expand_dict_vectorizer(Builder& builder, const Node& node) {
  const Tensor vocabulary = required_attribute(node.attributes, {"string_vocabulary", "int64_vocabulary"});
  const Values items = items_of_map(builder, node, vocabulary.dtype());
  const Term values(builder, items[1]);
  return {scatter_row(find_among(values.with(items[0]), vocabulary), values, zero_like(values, ""),
                      vocabulary.size())};
}

Values expand_cast_map(Builder& builder, const Node& node) {
  constexpr DType kTypes[] = {DType::kFloat32, DType::kString, DType::kInt64};
  const Values items = items_of_map(builder, node, DType::kInt64);
  const Term values =
      Term(builder, items[1])
          .cast(kTypes[node.attributes.choice("cast_to", {"TO_FLOAT", "TO_STRING", "TO_INT64"})]);
  if (node.attributes.choice("map_form", {"DENSE", "SPARSE"}) == 0) return {values.unsqueeze({0})};
  const int64_t width = positive_attribute(node.attributes, "max_map", 1);
  const Term keys = values.with(items[0]);
  const Term positions =
      keys.op("Less", {keys.integer(0)}).where(keys.integer(width), keys.op("Min", {keys.integer(width)}));
  return {scatter_row(positions, values, zero_like(values, "0.f"), width)};
}

void type_map_items(Inference& node) {
  node.output(0) = {.dtype = dtype_attribute(node.attributes(), "keys", DType::kInt64),
                    .shape = unknown_dims(1)};
  node.output(1) = {.dtype = node.input(0).item_dtype, .shape = node.output(0).shape};
}

Values expand_zip_map(Builder& builder, const Node& node) {
  const Term rows = as_rows({builder, node.input(0)});
  const Tensor keys = class_labels(node.attributes);
  expect_distinct_keys(keys);
  return {rows.op("doppio.ZipMap", {rows.constant(keys)})};
}

void type_zip_map(Inference& node) { node.output() = {DType::kSequence, DType::kMap}; }

void infer_rows(Inference& node) {
  node.set_shape(node.rank(0) >= 2 ? node.shape(0) : Dims{1, product(node.shape(0))});
}

constexpr Schema kPreprocessingSchemas[] = {
    {.name = "ai.onnx.ml.ArrayFeatureExtractor", .inputs = {2}, .expand = expand_extractor},
    {.name = "ai.onnx.ml.Binarizer", .expand = expand_binarizer},
    {.name = "ai.onnx.ml.CastMap", .expand = expand_cast_map},
    {.name = "ai.onnx.ml.CategoryMapper", .expand = expand_category_mapper},
    {.name = "ai.onnx.ml.DictVectorizer", .expand = expand_dict_vectorizer},
    {.name = "ai.onnx.ml.FeatureVectorizer", .inputs = {1, kVariadic}, .expand = expand_feature_vectorizer},
    {.name = "ai.onnx.ml.Imputer", .expand = expand_imputer},
    {.name = "ai.onnx.ml.LabelEncoder", .expand = expand_label_encoder},
    {.name = "ai.onnx.ml.Normalizer", .expand = expand_normalizer},
    {.name = "ai.onnx.ml.OneHotEncoder", .expand = expand_one_hot_encoder},
    {.name = "ai.onnx.ml.Scaler", .expand = expand_scaler},
    {.name = "ai.onnx.ml.ZipMap", .expand = expand_zip_map},
    {.name = "doppio.MapItems", .outputs = {2}, .traits = kDynamic, .types = type_map_items},
    {.name = "doppio.OneHotRows", .types = gives<DType::kFloat32>, .shapes = infer_one_hot_rows},
    {.name = "doppio.Rows", .traits = kView, .shapes = infer_rows},
    {.name = "doppio.ZipMap", .inputs = {2}, .traits = kDynamic | kMakesNewOutputs, .types = type_zip_map},
};

}  // namespace
}  // namespace doppio::operators::ml

doppio::operators::Family doppio::operators::preprocessing() { return ml::kPreprocessingSchemas; }
