// Matrix units read a pixel's channels in units of 8 bytes or more, which an image's three do not fill. So
// they are padded to four. The padding joins the kernel that transposes the image.
#pragma once

#include "graph/operators/term.h"

namespace doppio::gpu {

// Whether that input of a convolution, or of its gradient, needs it.
bool reads_images(const Node& node, size_t input);

// With one more zero at the end of the axis.
operators::Term padded(const operators::Term& value, int64_t axis);

// A rule.
Values pad_image_channels(Builder& builder, const Node& node);

}  // namespace doppio::gpu
