// The forms that a model's files take.
#pragma once

namespace doppio::hub {

// The numbers are doppio_format's.
enum class Format {
  kOther,  // A folder with no model: an adapter, or a tokeniser.
  kOnnx,   // Or any file that is neither of the next two: the importer says what is wrong with it.
  kEngine,
  kGguf,         // The first file, if it is split.
  kSafetensors,  // A folder, as transformers saves it.
  kOnnxParts,    // A folder with several graphs: Optimum's export of Whisper, or Stable Audio 3.
};

// What the caller can use, which decides between the forms that one folder holds. The numbers are
// doppio_need's.
enum class Need {
  kAnyModel,
  kOnnxFile,
  kCheckpoint,  // Safetensors or GGUF.
  kAdapter,
  kSettings,  // The tokeniser and the preprocessing: no weights, unless they are inside the model's file.
  kGraph,     // As kAnyModel, but an ONNX file comes first.
  kFormat,    // As kAnyModel, but nothing is downloaded, so the path may not exist.
  kPipeline,  // The parts that hub/pipeline.h lists.
};

}  // namespace doppio::hub
