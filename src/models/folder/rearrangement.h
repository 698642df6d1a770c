// Changing a folder's tensors into the shapes and orders that GGUF has. The work is done when one is read.
#pragma once

#include "models/checkpoint_index.h"

namespace doppio::models {

// So many runs of `length` numbers, which start `stride` apart.
Integers runs(int64_t first, int64_t count, int64_t stride, int64_t length);

// `order` has the source of each row, column or element of a vector.
PendingTensor select_rows(const PendingTensor& tensor, Integers order);
PendingTensor select_columns(const PendingTensor& tensor, Integers order);

// The same from the rows of any tensor to those of `count` matrices.
PendingTensor select_stack(const PendingTensor& tensor, int64_t count, const Integers& order);

PendingTensor transposed(const PendingTensor& tensor);

// As float32, with as many elements.
PendingTensor reshaped(const PendingTensor& tensor, Shape shape);

// A recurrence's rates, from their logarithms.
PendingTensor negated_exponential(const PendingTensor& tensor);

// Replaces each layer's tensor of this name, such as "ssm_a".
void change_in_layers(CheckpointIndex& index, std::string_view name,
                      const std::function<PendingTensor(const PendingTensor&)>& change);

// A model runs on its experts' matrices, and its tables' shards, wherever they lie. For a GGUF file, this
// gives each role one tensor.
void stack_experts(CheckpointIndex& index);

}  // namespace doppio::models
