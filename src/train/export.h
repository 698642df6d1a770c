// Writing a graph that no pass has changed as an ONNX model.
#pragma once

#include "train/weights.h"

namespace doppio::train {

// The outputs of `model` are its graph's last ones, and `weights` become its listed parameters. Fails on an
// operator that ONNX does not have.
std::string export_onnx(const ModelFile& model, const Weights& weights);

}  // namespace doppio::train
