// A drawing of how a training run went.
#pragma once

#include <doppio/doppio.hpp>
#include <string>

namespace doppio::cli {

// An SVG file's text, with each step's loss and any validation losses.
std::string draw_loss_curve(const TrainResult& result);

}  // namespace doppio::cli
