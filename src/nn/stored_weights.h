// A checkpoint's tensors, as the weights of layers.
#pragma once

#include <map>
#include <set>

#include "nn/scope.h"

namespace doppio::nn {

using StoredTensors = std::map<std::string, EncodedTensor, std::less<>>;

// By the names of their modules, such as "blk.0.attn_q".
using Updates = std::map<std::string, Update>;

// Which products take their matrices as they are stored.
enum class Blocks {
  kQuantized,  // The others are float32, for the kernels that are fastest on many rows.
  kAll,        // A step of a few rows takes as long as reading the weights does.
};

class StoredWeights : public Weights {
 public:
  // `tensors` must outlive it.
  StoredWeights(const StoredTensors& tensors, Blocks blocks, Updates updates = {})
      : tensors_(tensors), blocks_(blocks), updates_(std::move(updates)) {}

  bool has(const std::string& name) const override { return tensors_.contains(name); }
  Value* floats(Builder& builder, const std::string& name, const Shape& shape, Start start) override;
  std::optional<EncodedTensor> blocks(const std::string& module, const Shape& shape) override;
  // They are one tensor, or each has its number after the module's name.
  std::vector<EncodedTensor> stack(const std::string& module, int64_t count, const Shape& shape) override;
  EncodedTensor joined(const std::string& module, const Shape& shape) override;
  const Update* update_of(const std::string& module) const override;

  // For a size that only the tensors state.
  int64_t rows_of(const std::string& name) const { return find(name).shape.front(); }

  std::vector<float> numbers(const std::string& name, const Shape& shape);

  // Counts the tensors whose names start so as used.
  void ignore(std::string_view prefix);

  // A tensor that no layer took would have changed the result.
  void refuse_unused(std::string_view architecture) const;

 private:
  const EncodedTensor& find(const std::string& name) const;
  std::vector<float> scales_of(const std::string& module, int64_t count);
  const EncodedTensor& take(const std::string& name, const Shape& shape);

  const StoredTensors& tensors_;
  Blocks blocks_;
  Updates updates_;
  std::set<std::string> used_;
};

}  // namespace doppio::nn
