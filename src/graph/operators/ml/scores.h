// What the models of ai.onnx.ml share: their rows, their labels, and what follows their scores.
#pragma once

#include "graph/operators/term.h"

namespace doppio::operators::ml {

// A vector is one row.
Term as_rows(const Term& x);

// A list or a tensor attribute: the first of `names` that there is. Null if there is none.
Tensor first_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names);

// The same, but it rejects a node that has none.
Tensor required_attribute(const Attributes& attributes, std::initializer_list<std::string_view> names);

// A vector of at least one.
Tensor class_labels(const Attributes& attributes);

// A list attribute as float32[rows,columns].
Term matrix_attribute(const Term& any, const Attributes& attributes, std::string_view name, int64_t rows);

// In the order of TreeEnsemble's numbers.
enum class Transform { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

Transform named_transform(const Attributes& attributes);
Term transform(const Term& scores, Transform kind);

// The position of each row's first largest score.
Term best_class(const Term& scores);

// A classifier's outputs, from a score for each class.
Values classify(const Node& node, const Term& scores);

// The same for two classes, from the second's score alone. Its label wins above `threshold`, and the first's
// score is `total` less this one.
Values classify_binary(const Node& node, const Term& score, double threshold, double total);

}  // namespace doppio::operators::ml
