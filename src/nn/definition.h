// An ONNX model that a user defines, one operator or layer at a time.
#pragma once

#include <map>
#include <set>

#include "core/function_ref.h"
#include "formats/onnx/writer.h"
#include "graph/builder.h"

namespace doppio::nn {

// The file gets the operators as they were given. A graph beside them, which never runs, infers their types.
// A value has its name in the file, and lives as long as the definition does.
class Definition {
 public:
  explicit Definition(uint64_t seed) : seed_(seed) {}

  uint64_t seed() const { return seed_; }

  // Its operators go to add_operator().
  Builder& builder() { return recorder_; }

  // A size of -1 is dynamic. Those that have one name are taken to be equal.
  Value* add_input(const std::string& name, DType dtype, const Shape& shape,
                   std::vector<std::string> dim_names);

  // These keep the tensor, which must not change.
  Value* add_constant(const Tensor& tensor);
  Value* add_parameter(const std::string& name, const Tensor& tensor);

  // Null if there is none of that name.
  Value* find_parameter(const std::string& name) const;

  // An omitted input is null.
  Values add_operator(const std::string& op, Values inputs, const Attributes& attributes,
                      size_t output_count);
  void add_output(const std::string& name, Value* value);

  Port port_of(const Value* value) const;

  // `kind` and a number, such that no layer has that name yet.
  std::string name_layer(std::string_view kind) const;

  // Runs `define`, which adds the layer's parts. If that fails, none of them stays.
  Value* add_layer(const std::string& name, FunctionRef<Value*()> define);

  // An ONNX file, without what no output depends on.
  std::string serialize() const;

 private:
  class Recorder : public Builder {
   public:
    explicit Recorder(Definition& definition)
        : Builder(definition.graph_, definition.graph_.nodes().end(), definition.no_folding_),
          definition_(definition) {}

    using Builder::op;
    Values op(std::string_view op, Values inputs, Attributes attributes, size_t output_count) override;

   private:
    Definition& definition_;
  };

  void expect_free(const std::string& name) const;
  std::string fresh_name(std::string_view stem) const;
  Value* add_value(const std::string& name, const Facts& facts);

  uint64_t seed_;
  Graph graph_;
  Folding no_folding_;
  Recorder recorder_{*this};
  Values values_;
  std::map<std::string, Value*> names_;
  std::map<std::string, Dim> named_dims_;
  std::map<std::string, std::string> output_names_;  // By their values' names.
  std::set<std::string> layers_;
  onnx_format::ModelDraft draft_;
};

}  // namespace doppio::nn
