// How the inputs and outputs of If, Loop, Scan and SequenceMap line up with their subgraphs'.
#pragma once

#include <span>

#include "graph/graph.h"

namespace doppio {

// The number of a node's inputs that come before its captures.
size_t own_input_count(const Node& node);

// Tells each subgraph of `node` what is known about its inputs.
void describe_subgraph_inputs(const Node& node);

// The attribute of a Loop or a Scan that keeps the shape that the file declares for an output of its body,
// with -1 for a size that is not a number.
std::string declared_shape_key(size_t output);

// What the body of a Loop or a Scan would give for these inputs, without running it. Where inference cannot
// tell, the file's declaration counts.
std::vector<Facts> infer_body(const Node& node, std::span<const Facts> inputs);

// A Scan's attributes, checked against its inputs and outputs.
struct ScanLayout {
  size_t state_count;
  Integers input_axes;
  Integers input_directions;
  Integers output_axes;
  Integers output_directions;

  static ScanLayout of(const Node& node);
};

}  // namespace doppio
