// What the families of vision transformers and of their text towers share.
#pragma once

#include "models/model_graph.h"

namespace doppio::models {

// By the names that config.json has for them.
struct TransformerSizes {
  explicit TransformerSizes(const Config& config);

  int64_t layers;
  int64_t width;
  int64_t heads;
  float epsilon;
  std::string activation;
};

// A size that config.json gives as one number, or as a height and a width.
Shape read_extent(const Config& config, const char* key);

// pixel_values, of the configured size, or of any.
Term add_pixels(ModelGraph& model, const Config& config, bool has_any_size = false);

// [batch,patches,width]
Term embed_patches(const nn::Scope& module, const Term& pixels, const Config& config);

// `row` [width], once for each of x [batch,length,width], as [batch,1,width].
Term for_each_image(const Term& row, const Term& x);

// Whether the graph ends with the classifier of this name. If not, its weights are left unused.
bool wants_classifier(ModelGraph& model, const std::string& module);

// Gives that classifier's logits for `features` [batch,width].
void add_classifier(ModelGraph& model, const std::string& module, const Term& features);

}  // namespace doppio::models
