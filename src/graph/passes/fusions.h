// The rules of fuse_operators() and use_channels_last(), a file for each family.
#pragma once

#include "graph/passes/pattern.h"

namespace doppio::fusions {

Values fuse_activation(Builder& builder, const Node& node);
Values fuse_attention(Builder& builder, const Node& node);
Values absorb_attention_layouts(Builder& builder, const Node& node);
Values fuse_norm(Builder& builder, const Node& node);
Values fuse_log_softmax(Builder& builder, const Node& node);
Values absorb_norm_weights(Builder& builder, const Node& node);
Values lift_integer_product(Builder& builder, const Node& node);
Values lift_integer_bias(Builder& builder, const Node& node);
Values lift_integer_pool(Builder& builder, const Node& node);
Values convert_transposed_convolution(Builder& builder, const Node& node);

// Transposes `value`, which is a Reshape of a Transpose, with one transpose in all or, if `must_vanish`,
// none. Null if it cannot.
Value* transpose_through_reshape(Builder& builder, const Value* value, const Integers& permutation,
                                 bool must_vanish);

}  // namespace doppio::fusions
