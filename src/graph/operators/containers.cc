// Sequences, optionals, strings and image files: values that own memory, and so have dynamic kernels.
#include "graph/operators/families.h"
#include "graph/operators/rules.h"

namespace doppio::operators {
namespace {

void type_sequence_of(Inference& node, DType item_dtype) {
  node.set_dtype(DType::kSequence);
  node.output().item_dtype = item_dtype;
}

void type_collected(Inference& node) { type_sequence_of(node, node.dtype(0)); }
void type_inserted(Inference& node) { type_sequence_of(node, node.dtype(1)); }
void type_empty(Inference& node) {
  type_sequence_of(node, dtype_attribute(node.attributes(), "dtype", DType::kFloat32));
}

void type_item(Inference& node) {
  node.set_dtype(node.input(0).item_dtype);
  node.output().item_dtype = DType::kUndefined;
}

void type_optional(Inference& node) { node.output().is_optional = true; }

void type_string_split(Inference& node) { node.set_dtype(DType::kInt64, 1); }

void infer_scalar(Inference& node) { node.set_shape({}); }

void infer_image(Inference& node) {
  const bool is_grey = node.attributes().string("pixel_format", "RGB") == "Grayscale";
  node.set_shape({Dim::unknown(), Dim::unknown(), is_grey ? 1 : 3});
}

void type_hash(Inference& node) {
  node.set_dtype(node.attributes().flag("positive", true) ? DType::kUint32 : DType::kInt32);
}

constexpr unsigned kOnAnyValue = kDynamic | kAcceptsUnranked;

constexpr Schema kContainersSchemas[] = {
    {.name = "ConcatFromSequence", .traits = kDynamic, .types = type_item},
    {.name = "ImageDecoder", .traits = kOnAnyValue, .shapes = infer_image},
    {.name = "Optional", .inputs = {0, 1}, .traits = kDynamic, .types = type_optional},
    {.name = "OptionalGetElement", .traits = kDynamic},
    {.name = "OptionalHasElement",
     .inputs = {0, 1},
     .traits = kOnAnyValue,
     .types = gives<DType::kBool>,
     .shapes = infer_scalar},
    {.name = "RegexFullMatch", .traits = kDynamic, .types = gives<DType::kBool>, .shapes = same_shape},
    {.name = "SequenceAt", .inputs = {2}, .traits = kDynamic, .types = type_item},
    {.name = "SequenceConstruct", .inputs = {1, kVariadic}, .traits = kDynamic, .types = type_collected},
    {.name = "SequenceEmpty", .inputs = {0}, .traits = kDynamic, .types = type_empty},
    {.name = "SequenceErase", .inputs = {1, 2}, .traits = kDynamic},
    {.name = "SequenceInsert", .inputs = {2, 3}, .traits = kDynamic, .types = type_inserted},
    {.name = "SequenceLength", .traits = kOnAnyValue, .types = gives<DType::kInt64>, .shapes = infer_scalar},
    {.name = "SplitToSequence", .inputs = {1, 2}, .traits = kDynamic, .types = type_collected},
    {.name = "StringConcat", .inputs = {2}, .traits = kDynamic, .shapes = broadcast_shapes},
    {.name = "StringNormalizer", .traits = kDynamic},
    {.name = "StringSplit", .outputs = {2}, .traits = kDynamic, .types = type_string_split},
    {.name = "com.microsoft.MurmurHash3", .types = type_hash, .shapes = same_shape},
    {.name = "com.microsoft.Tokenizer", .traits = kDynamic},
};

}  // namespace

Family containers() { return kContainersSchemas; }

}  // namespace doppio::operators
