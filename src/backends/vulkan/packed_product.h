// Products of some rows with packed weights. A few rows go to vector_product.comp. More are prepared once,
// and go to product.comp.
#pragma once

#include "backends/vulkan/product.h"

namespace doppio::vulkan {

using Weights = std::shared_ptr<const PackedWeights>;

struct InputRows {
  Pointer data;
  int64_t count;
  int64_t depth;
  DType dtype = DType::kFloat32;
  Pointer norm = {};  // The weights of an RMS norm.
  float epsilon = 0;
};

// Which matrix of a stack each row of a result is for. Several products may share them.
struct Choices {
  Pointer groups;  // int32.
  int64_t count;
  std::optional<SortedChoices> sorted = {};
};

class PackedProducts {
 public:
  // With choices, each of the input's rows makes the same number of them.
  PackedProducts(Launches& launches, const Binding& binding, InputRows input, bool may_round,
                 Choices* choices = nullptr);

  const char* name() const { return is_vector_ ? "multiply_vectors" : "multiply_tiles"; }

  void multiply(const Weights& weights, const Epilogue& epilogue);

  // The second's product multiplies the first's. Only the second may have a residual.
  void multiply_gated(const Weights& gate, const Epilogue& gate_epilogue, const Weights& up,
                      Epilogue up_epilogue);

 private:
  struct Part {
    Pointer matrix;
    int64_t first_column;
    int64_t columns;
  };

  static std::vector<Part> parts_of(const Weights& weights);
  int64_t result_rows() const { return choices_ != nullptr ? choices_->count : input_.count; }

  bool has_few_rows(const PackedWeights& weights) const;
  void pass_input(Shader& shader) const;
  void multiply_vectors(const PackedWeights& weights, const Part& part, const Epilogue& epilogue,
                        const Pointer& partner = {}, float partner_scale = 1);
  void round_rows(const PackedWeights& weights);
  void sort_choices(const Product& product);
  void multiply_tiles(const PackedWeights& weights, const Part& part, const Epilogue& epilogue);

  Launches& launches_;
  const Capabilities& can_;
  std::string name_;
  InputRows input_;
  bool may_round_;
  Choices* choices_;
  bool is_vector_ = false;
  InputRows rounded_ = {};
  Pointer factors_;
};

// About the most scratch memory that they take.
uint64_t packed_scratch_bytes(int64_t rows, int64_t depth);

}  // namespace doppio::vulkan
