// Lifts operators of older opsets to the newest, so that nothing after the importer knows a version.
#pragma once

#include <string>

#include "graph/graph.h"

namespace doppio::onnx_format {

// A node as the file has it. Only its constant inputs have facts yet.
struct NodeDraft {
  std::string op;  // With its domain, unless that is the default.
  Values inputs;
  Attributes attributes;
  size_t output_count = 0;
};

// Rewrites `draft`, which follows version `opset` of its domain, adding any constants to `graph`. An
// attribute that became an input moves there; where the old meaning depends on shapes, the draft is renamed
// to an operator of ours that expands to it.
void upgrade(NodeDraft& draft, int64_t opset, Graph& graph);

}  // namespace doppio::onnx_format
