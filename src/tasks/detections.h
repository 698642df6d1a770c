// The objects in the outputs of DETR, YOLO and their relatives.
#pragma once

#include "media/input.h"

namespace doppio::tasks {

struct Detection {
  size_t index;  // Its class.
  double score;
  media::Box box;
};

struct DetectionQuery {
  media::Placement placement;
  media::Extent image;  // The boxes are in its pixels.
  double min_score;
};

struct Detections {
  std::vector<Detection> list = {};  // The best first.
  size_t class_count = 0;            // Zero if the outputs are no detector's.
};

// `outputs` are for one image, in the model's order. `label_count` tells DETR from RT-DETR.
Detections decode_detections(std::span<const Tensor> outputs, size_t label_count,
                             const DetectionQuery& query);

}  // namespace doppio::tasks
