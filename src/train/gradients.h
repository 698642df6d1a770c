// How an operator's gradient is spelled. Each family has a table of these rules.
#pragma once

#include <span>
#include <string_view>

#include "graph/operators/term.h"

namespace doppio::train {

using operators::Term;

// One node of the forward pass, as its rule sees it. Every size is known.
class Backward {
 public:
  virtual ~Backward() = default;

  virtual const Node& node() const = 0;
  virtual Builder& builder() const = 0;
  Term input(size_t index) const { return {builder(), node().input(index)}; }
  const Attributes& attributes() const { return node().attributes; }
  Term output(size_t index = 0) const { return input(0).with(node().outputs[index]); }

  // Zeros for an output that the loss does not depend on.
  virtual Term gradient(size_t output = 0) const = 0;

  // Whether an input depends on a trained weight.
  virtual bool wants(size_t input) const = 0;

  // Adds to an input's gradient, if it is wanted, after summing over the axes that it was broadcast along.
  virtual void give(size_t input, const Term& gradient) = 0;

  // Adds `rows` to the rows of a weight that `indices` name. False if the input is not a weight itself.
  virtual bool give_rows(size_t input, const Term& rows, const Term& indices) = 0;

  // The elements of an input that must be constant.
  Integers constant(size_t index) const;
};

// Undoes broadcasting from `shape`.
Term sum_to(const Term& gradient, const Shape& shape);

struct GradientRule {
  std::string_view op;
  void (*apply)(Backward&);

  // An expansion that is only for training. `apply` gets the nodes that it gives nothing for.
  Values (*expand)(Builder&, const Node&) = nullptr;
};

using GradientRules = std::span<const GradientRule>;

GradientRules arithmetic_gradients();
GradientRules layer_gradients();
GradientRules movement_gradients();
GradientRules recurrent_gradients();

}  // namespace doppio::train
