// ResNet, as transformers has it.
#include "models/vision_transformer.h"
#include "nn/activation.h"
#include "nn/convolution.h"
#include "nn/norm.h"

namespace doppio::models::resnet {
namespace {

Term convolve(const nn::Scope& module, const Term& x, int64_t channels, int64_t side, int64_t stride = 1) {
  constexpr float kEpsilon = 1e-5F;
  const nn::Window window = {{side, side}, {stride, stride}, {side / 2, side / 2}};
  return nn::batch_norm(module / "normalization",
                        nn::convolution(module / "convolution", x, channels, window), kEpsilon);
}

// Within a block the activation is ReLU, whatever the configuration says.
Term residual(const nn::Scope& layers, const Term& x, int64_t channels, int64_t stride,
              const Config& config) {
  const auto rectified = [&](int64_t index, const Term& y, int64_t width, int64_t side, int64_t step) {
    return convolve(layers / index, y, width, side, step).op("Relu");
  };
  const bool strides_first = config.flag("downsample_in_bottleneck");
  if (config.string("layer_type") == "basic")
    return convolve(layers / 1, rectified(0, x, channels, 3, stride), channels, 3);
  if (config.string("layer_type") != "bottleneck") config.refuse("layer_type");
  const Term narrow = rectified(0, x, channels / 4, 1, strides_first ? stride : 1);
  return convolve(layers / 2, rectified(1, narrow, channels / 4, 3, strides_first ? 1 : stride), channels, 1);
}

void build(ModelGraph& model) {
  const Config& config = model.config();
  const std::string& activation = config.string("hidden_act");
  const auto widths = config["hidden_sizes"].as_items("hidden_sizes");
  const auto depths = config["depths"].as_items("depths");

  Term x = convolve(model.root() / "embedder.embedder", add_pixels(model, config, true),
                    config.size("embedding_size"), 7, 2);
  x = nn::max_pool(nn::activate(x, activation), {{3, 3}, {2, 2}, {1, 1}});
  for (int64_t stage = 0; stage < std::min(std::ssize(widths), std::ssize(depths)); ++stage) {
    const int64_t channels = as_size(widths[stage], "hidden_sizes");
    for (int64_t index = 0; index < as_size(depths[stage], "depths"); ++index) {
      const nn::Scope block = model.root() / "encoder.stages" / stage / "layers" / index;
      const int64_t stride = index == 0 && (stage > 0 || config.flag("downsample_in_first_stage")) ? 2 : 1;
      const Term shortcut =
          stride == 1 && x->dim(1).is(channels) ? x : convolve(block / "shortcut", x, channels, 1, stride);
      x = nn::activate(residual(block / "layer", x, channels, stride, config) + shortcut, activation);
    }
  }

  const Term pooled = x.op("GlobalAveragePool");
  if (wants_classifier(model, "classifier.1"))
    return add_classifier(model, "classifier.1", pooled.op("Flatten"));
  model.output("last_hidden_state", x);
  model.output("pooler_output", pooled);
}

}  // namespace

Families families() {
  return {{.model_type = "resnet",
           .architecture = "resnet",
           .defaults =
               R"({"num_channels":3,"embedding_size":64,"hidden_sizes":[256,512,1024,2048],"depths":[3,4,6,3],
               "layer_type":"bottleneck","hidden_act":"relu"})",
           .names = {.wrappers = {"resnet."}, .ignored = {"*.num_batches_tracked"}},
           .whole = build}};
}

}  // namespace doppio::models::resnet
