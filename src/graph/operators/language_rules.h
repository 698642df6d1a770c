// What the shape rules of language models' operators share.
#pragma once

#include "core/encoding.h"
#include "graph/operators/rules.h"

namespace doppio {

// Rejects a number that is no encoding's.
Encoding to_encoding(int64_t number);

namespace operators {

// Checks an input, if it is there.
void expect_input(const Inference& node, size_t index, DType dtype, const Dims& shape, const char* what);

// Checks the inputs that every SlotOperator has, and gives the count of tokens.
Dim expect_slots(const Inference& node, Dim width, Dim state_size);

// The shape of the matrix that an input encodes.
Dims decoded_shape(const Inference& node, size_t index, Encoding encoding);

}  // namespace operators
}  // namespace doppio
