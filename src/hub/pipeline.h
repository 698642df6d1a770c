// The files of Stable Audio 3's ONNX pipeline, which lie in folders side by side:
//   [onnx/]t5gemma/encoder.onnx, [onnx/]sa3-*/dit*.onnx, [onnx/]same-*/dec*.onnx, and a tokenizer.json.
#pragma once

#include "hub/choice.h"
#include "hub/resolve.h"

namespace doppio::hub {

// Positions in the files of its choice, and so in Resolved::parts.
enum PipelinePart : size_t { kTextEncoderPart, kDenoiserPart, kDecoderPart, kTokenizerPart };

bool has_pipeline(const FileNames& files);

// `type` is empty, or names a denoiser, a decoder or, with a + between them, both. Fails if a part is
// missing.
Choice choose_pipeline(const FileNames& files, std::string_view type);

// `path` is the folder that has the parts' folders or onnx/, or else a denoiser's folder or file.
Resolved resolve_local_pipeline(const std::string& path, std::string_view type);

}  // namespace doppio::hub
