#include "core/trace.h"
#include "graph/passes/passes.h"
#include "graph/subgraph.h"

namespace doppio {
namespace {

class Rewriter {
 public:
  Rewriter(const Folding& folding, std::span<const Rule> rules) : folding_(folding), rules_(rules) {}

  void visit(Graph& graph, bool is_nested) {
    for (auto position = graph.nodes().begin(); position != graph.nodes().end(); ++position) {
      Node& node = *position;
      if (node.is_dead) continue;
      Graph::refresh(node);

      Builder builder(graph, position, folding_, node.name);
      Values replacements;
      try {
        visit_subgraphs(node);
        replacements = builder.complete(node);
        if (replacements.empty()) replacements = apply_rules(builder, node);
      } catch (const Error& error) {
        // A branch need only make sense for the inputs that reach it. If this one runs, it fails then.
        if (!is_nested) throw;
        trace("left for the run: {}", error.what());
        for (Value* output : node.outputs) static_cast<Facts&>(*output) = {};
      }
      if (!replacements.empty()) replace(graph, node, replacements);
    }
    graph.sweep();
  }

 private:
  void visit_subgraphs(const Node& node) {
    describe_subgraph_inputs(node);
    for (const Attribute& attribute : node.attributes) {
      if (Graph* subgraph = attribute.graph()) visit(*subgraph, true);
    }
  }

  Values apply_rules(Builder& builder, const Node& node) const {
    for (const Rule& rule : rules_) {
      try {
        Values replacements = rule(builder, node);
        if (!replacements.empty()) return replacements;
      } catch (const Error& error) {
        // If the node is at fault, planning it will say so in the file's own terms.
        trace("{} is not rewritten: {}", describe(node), error.what());
      }
    }
    return {};
  }

  static void replace(Graph& graph, Node& node, const Values& replacements) {
    for (size_t index = 0; index < node.outputs.size(); ++index) {
      Value* replacement = index < replacements.size() ? replacements[index] : nullptr;
      if (replacement != nullptr) {
        graph.replace(node.outputs[index], replacement);
      } else if (node.outputs[index]->reader_count > 0) {
        fail(Fault::kUnsupported, "{}: output {} is not supported", describe(node), index);
      }
    }
    Graph::release_if_unused(node);
    // A node that updates a state is never unused, but its replacement now does that.
    if (node.schema->updates != 0) Graph::abandon(node);
  }

  const Folding& folding_;
  std::span<const Rule> rules_;
};

}  // namespace

void rewrite(Graph& graph, const Folding& folding, std::span<const Rule> rules) {
  Rewriter(folding, rules).visit(graph, false);
}

void infer_graph(Graph& graph, const Folding& folding) {
  graph.sweep();
  rewrite(graph, folding, {});
}

}  // namespace doppio
