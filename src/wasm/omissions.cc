// The module has no tokenisers, and so none of the families; nor has it image codecs.
#include "api/checkpoint.h"
#include "api/image_decoder.h"
#include "core/error.h"

namespace doppio::api {

ModelFile import_checkpoint(const std::string&, models::Part) {
  fail(Fault::kUnsupported, "the WebAssembly build reads only ONNX models");
}

Tensors run_image_decoder(const DynamicCall&) {
  fail(Fault::kUnsupported, "the WebAssembly build decodes no images");
}

}  // namespace doppio::api
