// The image processors of transformers that doppio follows, with what each does when its file does not say.
#pragma once

#include <string>
#include <string_view>

namespace doppio::media {

struct ImageProcessor {
  enum Trait : unsigned {
    kSizeIsShortestEdge = 1U << 0,  // Otherwise a size that is one number is a square's side.
    kDetector = 1U << 1,            // Its padding only evens out a batch.
    kCropsSmallSizes = 1U << 2,     // It crops to crop_pct below 384 pixels, and stretches from there on.
    kRoundsToPatches = 1U << 3,
    kNeverNormalizes = 1U << 4,
    kHasTop = 1U << 5,  // It reads include_top and rescale_offset.
  };

  std::string_view
      names;  // Its class's, then the model types that use it: lower case, with spaces around each.
  unsigned traits;
  std::string_view defaults;  // JSON members, over those that most have.

  bool has(Trait trait) const { return (traits & trait) != 0; }
  std::string all_defaults() const;
};

// By a class, such as "ViTImageProcessorFast" or "ViTFeatureExtractor", or a model type. Null if it is
// unknown.
const ImageProcessor* find_image_processor(std::string name);

}  // namespace doppio::media
