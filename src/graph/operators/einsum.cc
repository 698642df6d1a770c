// Einsum, as transposes around matrix products. Operands are contracted from left to right.
#include <map>

#include "graph/operators/families.h"
#include "graph/operators/rules.h"
#include "graph/operators/term.h"

namespace doppio::operators {
namespace {

// A label for each axis: a letter or, for the axes under an ellipsis, their distance from its end plus one.
using Labels = std::string;

struct Equation {
  std::vector<Labels> inputs;
  Labels output;
};

bool is_letter(char label) { return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z'); }
bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

Labels parse_labels(std::string term, int64_t ellipsis_rank) {
  const size_t ellipsis = term.find("...");
  if (ellipsis != std::string::npos) term.erase(ellipsis, 3);
  if (!std::all_of(term.begin(), term.end(), is_letter)) reject("the equation has a label that is no letter");
  for (char label = 1; ellipsis != std::string::npos && label <= ellipsis_rank; ++label)
    term.insert(ellipsis, 1, label);
  return term;
}

Equation parse_equation(std::string text, const Integers& ranks) {
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::string left = text.substr(0, arrow);
  if (std::count(left.begin(), left.end(), ',') + 1 != std::ssize(ranks))
    reject("the equation needs {} operands", ranks.size());

  Equation equation;
  int64_t ellipsis_rank = 0;
  size_t start = 0;
  for (const int64_t rank : ranks) {
    const std::string term = left.substr(start, left.find(',', start) - start);
    start += term.size() + 1;
    const int64_t hidden = rank - std::count_if(term.begin(), term.end(), is_letter);
    ellipsis_rank = std::max(ellipsis_rank, hidden);
    if (std::ssize(equation.inputs.emplace_back(parse_labels(term, hidden))) != rank) {
      reject("\"{}\" does not suit an input with {} dimensions", term, rank);
    }
  }
  std::string output = arrow != std::string::npos ? text.substr(arrow + 2) : "...";
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::count(left.begin(), left.end(), label) == 1) output += label;
  }
  equation.output = parse_labels(output, ellipsis_rank);
  return equation;
}

void infer_einsum(Inference& node) {
  Integers ranks;
  for (size_t index = 0; index < node.input_count(); ++index) ranks.push_back(node.rank(index));
  const Equation equation = parse_equation(node.attributes().string("equation"), ranks);
  std::map<char, Dim> sizes;
  for (size_t index = 0; index < ranks.size(); ++index) {
    for (int axis = 0; axis < ranks[index]; ++axis) {
      Dim& size = sizes.emplace(equation.inputs[index][axis], 1).first->second;
      size = broadcast(size, node.shape(index)[axis]);
    }
  }
  Dims shape;
  for (const char label : equation.output) {
    if (!sizes.contains(label)) reject("an output label is repeated, or is in no input");
    shape.push_back(sizes.extract(label).mapped());
  }
  node.set_shape(shape);
}

struct Operand {
  Term term;
  Labels labels;

  Shape sizes_of(const Labels& wanted) const {
    Shape sizes;
    for (const char label : wanted) sizes.push_back(term.size(static_cast<int>(labels.find(label))));
    return sizes;
  }

  Term arranged(const Labels& order) const {
    Integers permutation;
    for (const char label : order) permutation.push_back(static_cast<int64_t>(labels.find(label)));
    return term.transpose(permutation);
  }
};

// Keeps the diagonal of each pair of axes that share a label.
Operand take_diagonals(Operand operand) {
  for (int64_t second = std::ssize(operand.labels); second-- > 0;) {
    const auto first = static_cast<int64_t>(operand.labels.find(operand.labels[second]));
    if (first == second) continue;
    Shape shape = operand.term.shape();
    if (shape[first] != shape[second]) reject("a repeated label has two sizes");
    shape[second] = 1;
    const Term diagonal =
        operand.term.positions(shape[first]).unsqueeze(count_up(1, std::ssize(shape) - first));
    operand.term = operand.term.op("GatherElements", {diagonal.expand(shape)}, {{"axis", second}});
    shape.erase(shape.begin() + second);
    operand.term = operand.term.reshape(shape);
    operand.labels.erase(second, 1);
  }
  return operand;
}

Operand sum_all_but(const Operand& operand, const Labels& needed) {
  Integers axes;
  Labels kept;
  for (int64_t axis = 0; axis < std::ssize(operand.labels); ++axis) {
    if (has(needed, operand.labels[axis])) {
      kept += operand.labels[axis];
    } else {
      axes.push_back(axis);
    }
  }
  return {operand.term.reduce("ReduceSum", axes).reshape(operand.sizes_of(kept)), kept};
}

Shape followed_by(Shape shape, const Shape& more) {
  shape.insert(shape.end(), more.begin(), more.end());
  return shape;
}

// Each label of one operand is in the other, or is `needed` later.
Operand contract(const Operand& left, const Operand& right, const Labels& needed) {
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const char label : left.labels)
    (!has(right.labels, label) ? rows : has(needed, label) ? batch : inner) += label;
  for (const char label : right.labels) {
    if (!has(left.labels, label)) columns += label;
  }
  const Shape depth = *to_shape(broadcast(to_dims(left.sizes_of(inner)), to_dims(right.sizes_of(inner))));
  const Shape height = left.sizes_of(rows);
  const Shape width = right.sizes_of(columns);
  const auto matrices = [&](const Operand& operand, const Labels& order, const Shape& first,
                            const Shape& second) {
    const Shape stack = operand.sizes_of(batch);
    const Term full = operand.arranged(batch + order).expand(followed_by(followed_by(stack, first), second));
    return full.reshape(followed_by(stack, {element_count(first), element_count(second)}));
  };
  const Term product = matrices(left, rows + inner, height, depth)
                           .op("MatMul", {matrices(right, inner + columns, depth, width)});
  Shape shape = product.shape();
  shape.resize(batch.size());
  return {product.reshape(followed_by(followed_by(shape, height), width)), batch + rows + columns};
}

Values expand_einsum(Builder& builder, const Node& node) {
  const Terms in(builder, node);
  Integers ranks;
  for (const Value* input : node.inputs) ranks.push_back(input->rank());
  const Equation equation = parse_equation(node.attributes.string("equation"), ranks);
  const auto operand = [&](size_t index) {
    const bool is_narrow_integer = is_integer(in[index]->dtype) && bit_count(in[index]->dtype) < 32;
    return take_diagonals(
        {is_narrow_integer ? in[index].cast(DType::kInt32) : in[index].widened(), equation.inputs[index]});
  };

  Operand result = operand(0);
  for (size_t index = 1; index < ranks.size(); ++index) {
    Labels needed = equation.output;
    for (size_t later = index + 1; later < ranks.size(); ++later) needed += equation.inputs[later];
    const Operand left = sum_all_but(result, needed + equation.inputs[index]);
    result = contract(left, sum_all_but(operand(index), needed + left.labels), needed);
  }
  return {sum_all_but(result, equation.output).arranged(equation.output).cast_like(in[0])};
}

constexpr Schema kEinsumSchemas[] = {
    {.name = "Einsum", .inputs = {1, kVariadic}, .shapes = infer_einsum, .expand = expand_einsum},
};

}  // namespace

Family einsum() { return kEinsumSchemas; }

}  // namespace doppio::operators
