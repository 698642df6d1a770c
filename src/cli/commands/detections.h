// The objects in a detector's outputs.
#pragma once

#include <doppio/doppio.hpp>
#include <string>
#include <vector>

#include "cli/inputs/labels.h"

namespace doppio::cli {

struct Detection {
  size_t index;  // Its class.
  double score;
  Box box;
  std::string label = {};
};

// Whether the outputs are YOLO's, and not DETR's.
bool has_yolo_outputs(const Model& model);

// Those that reach --min-score, best first. `outputs` are for one image, whose shape is `image`.
std::vector<Detection> find_detections(const Tensors& outputs, const Labels& labels,
                                       const Placement& placement, const Shape& image);

void draw_detections(const Tensor& image, const std::vector<Detection>& detections);

}  // namespace doppio::cli
