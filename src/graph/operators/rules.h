// Type and shape rules that several families share.
#pragma once

#include "graph/schema.h"

namespace doppio::operators {

template <DType kType>
void gives(Inference& node) {
  node.set_dtype(kType);
}

template <size_t kInput>
void type_of_input(Inference& node) {
  node.set_dtype(node.dtype(kInput));
}

// The dtype that an integer attribute names, or `fallback` if it is absent or zero.
DType dtype_attribute(const Attributes& attributes, std::string_view name, DType fallback);

// An integer attribute that must be positive; without a fallback, it is required.
int64_t positive_attribute(const Attributes& attributes, std::string_view name,
                           std::optional<int64_t> fallback = {});

void same_shape(Inference& node);
void broadcast_shapes(Inference& node);

// The shapes of MatMul and Conv, from inputs 0 and 1.
void infer_matmul(Inference& node);
void infer_convolution(Inference& node);

// The shape of an input that must have at least `least` dimensions.
const Dims& shape_at_least(const Inference& node, size_t index, int least);

// Rejects an input, if it is there, that cannot have exactly one element.
void expect_one_element(const Inference& node, size_t index);

// Rejects an input, if it is there, that cannot have this shape.
void expect_shape(const Inference& node, size_t index, const Dims& wanted);

// The only element of an integer input; a symbol if it is not known.
Dim single_integer(const Inference& node, size_t index);

// Rejects `shape` unless it can be broadcast to `target`.
void expect_broadcasts_to(const Dims& shape, const Dims& target, const char* what);

// Makes axes non-negative, and rejects a repeated one.
Integers normalize_axes(Integers axes, int rank);

// The integers [begin, end).
Integers count_up(int64_t begin, int64_t end);

// The elements of an int64 input, if they are worth following because they are constant or come from shapes.
std::optional<Dims> followed_content(const Inference& node, size_t index);

// Dimensions [begin, end) of a shape, and two shapes end to end.
Dims part(const Dims& dims, size_t begin, size_t end = SIZE_MAX);
Dims join(Dims left, const Dims& right);

}  // namespace doppio::operators
