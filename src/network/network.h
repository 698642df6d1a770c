// An ONNX model that is being defined, one operator at a time.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "core/function_ref.h"
#include "formats/onnx/writer.h"

namespace doppio::network {

// A value in a network. It lives as long as that does.
struct Symbol {
  Port port;     // Its name in the file, and its type.
  Value* value;  // What stands for it in shape inference.
};

// An omitted input is null.
using Symbols = std::vector<const Symbol*>;

// The file gets the operators as they were given. A graph beside them, which never runs, infers their types.
class Network {
 public:
  explicit Network(uint64_t seed) : seed_(seed) {}

  uint64_t seed() const { return seed_; }

  // A size of -1 is dynamic. Those that have one name are taken to be equal.
  const Symbol* add_input(const std::string& name, DType dtype, const Shape& shape,
                          std::vector<std::string> dim_names);

  // These keep the tensor, which must not change.
  const Symbol* add_constant(const Tensor& tensor);
  const Symbol* add_parameter(const std::string& name, const Tensor& tensor);

  // Null if there is none of that name.
  const Symbol* find_parameter(const std::string& name) const;

  Symbols add_operator(const std::string& op, const Symbols& inputs, const Attributes& attributes,
                       size_t output_count);
  void add_output(const std::string& name, const Symbol& symbol);

  // `kind` and a number, such that no layer has that name yet.
  std::string name_layer(std::string_view kind) const;

  // Runs `define`, which adds the layer's parts. If that fails, none of them stays.
  const Symbol* add_layer(const std::string& name, FunctionRef<const Symbol*()> define);

  // An ONNX file, without what no output depends on.
  std::string serialize() const;

 private:
  void expect_free(const std::string& name) const;
  std::string fresh_name(std::string_view stem) const;
  const Symbol* add_symbol(const std::string& name, Value* value);

  uint64_t seed_;
  Graph graph_;
  std::deque<Symbol> symbols_;
  std::map<std::string, const Symbol*> names_;
  std::map<std::string, Dim> named_dims_;
  std::map<std::string, std::string> output_names_;  // By their symbols' names.
  std::set<std::string> layers_;
  onnx_format::ModelDraft draft_;
};

}  // namespace doppio::network
