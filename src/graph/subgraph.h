// How the inputs and outputs of If, Loop, Scan and SequenceMap line up with their subgraphs'.
#pragma once

#include "graph/graph.h"

namespace doppio {

// The number of a node's inputs that come before its captures.
size_t own_input_count(const Node& node);

// Tells each subgraph of `node` what is known about its inputs.
void describe_subgraph_inputs(const Node& node);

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
