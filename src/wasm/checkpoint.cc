// The module has no tokenisers, and so none of the families.
#include "api/checkpoint.h"
#include "core/error.h"

namespace doppio::api {

ModelFile import_checkpoint(const std::string&, models::Part) {
  fail(Fault::kUnsupported, "the WebAssembly build reads only ONNX models");
}

}  // namespace doppio::api
