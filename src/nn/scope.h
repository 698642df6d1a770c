// A place in a model: the graph that is being built, and the weights whose names start with one path.
#pragma once

#include "core/encoding.h"
#include "graph/operators/term.h"

namespace doppio::nn {

using operators::Term;

// A new weight's elements: offset + spread * a uniform number in [-1, 1), or a standard normal one.
struct Start {
  float offset = 0;
  float spread = 0;
  bool is_normal = false;

  // PyTorch's, for the weight and the bias of a product.
  static Start for_product(int64_t fan_in);
};

// A low-rank adapter's part: it adds scale x up x down to a matrix [N,K]. Both are float32.
struct Update {
  Tensor down;  // [rank,K]
  Tensor up;    // [N,rank]
  float scale = 0;
};

// The names of an update's constants in a graph.
inline std::string down_name(const std::string& module) { return module + ".lora_a"; }
inline std::string up_name(const std::string& module) { return module + ".lora_b"; }

// Where layers get their weights: from a checkpoint, or from an initialiser. A weight of another shape is an
// error.
class Weights {
 public:
  virtual ~Weights() = default;

  virtual bool has(const std::string& name) const = 0;

  // A vector is float32. A larger weight may be narrower.
  virtual Value* floats(Builder& builder, const std::string& name, const Shape& shape, Start start) = 0;

  // A module's matrix, if its products take it as it is stored, not as floats().
  virtual std::optional<EncodedTensor> blocks(const std::string& /*module*/, const Shape& /*shape*/) {
    return {};
  }

  // A module's `count` matrices of this shape and of one type, as they are stored.
  virtual std::vector<EncodedTensor> stack(const std::string& module, int64_t /*count*/,
                                           const Shape& /*shape*/) {
    fail(Fault::kUnsupported, "{} can only come from a checkpoint", module);
  }

  // Such matrices in one tensor, whose shape this is.
  virtual EncodedTensor joined(const std::string& module, const Shape& /*shape*/) {
    fail(Fault::kUnsupported, "{} can only come from a checkpoint", module);
  }

  virtual const Update* update_of(const std::string& /*module*/) const { return nullptr; }
};

class Scope {
 public:
  Scope(Builder& builder, Weights& weights, std::string path = {})
      : builder_(&builder), weights_(&weights), path_(std::move(path)) {}

  // scope / "layers" / 3 / "norm" is at "layers.3.norm".
  Scope operator/(std::string_view name) const { return {*builder_, *weights_, name_of(name)}; }
  Scope operator/(int64_t index) const { return *this / std::to_string(index); }

  const std::string& path() const { return path_; }
  Weights& weights() const { return *weights_; }

  // The nodes that it adds from now on have this scope's name.
  Builder& enter() const;

  bool has(std::string_view part = "weight") const { return weights_->has(name_of(part)); }

  // As float32.
  Term parameter(std::string_view part, const Shape& shape, Start start = {}) const;

  // As it is stored, for what reads only a part of it.
  Term stored(std::string_view part, const Shape& shape, Start start = {}) const;

  // Null if there is none.
  Term bias(int64_t size, Start start = {}) const;

 private:
  std::string name_of(std::string_view part) const;

  Builder* builder_;
  Weights* weights_;
  std::string path_;
};

}  // namespace doppio::nn
