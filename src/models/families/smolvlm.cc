// The text model of SmolVLM and Idefics 3, which is Llama. Its encoder is in projectors/idefics3.cc.
#include "models/families/llama.h"
#include "models/folder/conversion.h"

namespace doppio::models::smolvlm {
namespace {

void convert(Conversion& conversion) {
  const Config& config = conversion.config();
  if (config.given().string("model_type", "llama") != "llama") config.refuse("model_type");
  static_cast<void>(conversion.root()["scale_factor"]);  // The encoder's.
  llama::family().convert(conversion);
}

}  // namespace

Families families() {
  Family idefics3 = llama::family();
  idefics3.model_type = "idefics3";
  idefics3.config_part = "text_config";
  idefics3.names.wrappers = {"model.text_model.", "model."};
  idefics3.names.ignored.insert(idefics3.names.ignored.end(), {"vision_model.*", "connector.*"});
  idefics3.convert = convert;
  Family smolvlm = idefics3;
  smolvlm.model_type = "smolvlm";
  return {idefics3, smolvlm};
}

}  // namespace doppio::models::smolvlm
