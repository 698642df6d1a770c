// doppio pull

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/output/display.h"
#include "cli/output/download.h"

namespace doppio::cli {
namespace {

// By doppio_format.
constexpr const char* kFormatNames[] = {"other", "onnx", "engine", "gguf", "safetensors", "onnx-parts"};

int pull_model(Operands operands) {
  const LocalModel model = pull(operands[0], shown_pull());
  if (FLAGS_json) {
    print_json(Json::object({{"path", model.path}, {"format", kFormatNames[model.format]}}));
  } else {
    display("{}\n", model.path);
  }
  return kExitDone;
}

}  // namespace

Command pull_command() {
  return {
      .name = "pull",
      .run = pull_model,
      .operands = "OWNER/NAME[:TYPE]",
      .fewest_operands = 1,
      .most_operands = 1,
      .summary = "download a model from Hugging Face's hub",
      .description =
          "Downloads a model's latest files into Hugging Face's cache, and prints their path. Every other "
          "command takes the same name as its MODEL, and downloads it unless the cache has it. It takes "
          "safetensors, or else GGUF, or else ONNX; TYPE chooses a GGUF type such as Q8_0, an ONNX variant "
          "such as onnx or fp16, or a file. It obeys HF_HOME, HF_HUB_CACHE, HF_ENDPOINT, HF_HUB_OFFLINE, "
          "HF_TOKEN and the proxy variables.",
      .example = "doppio pull HuggingFaceTB/SmolLM2-135M-Instruct",
      .flags = {"json"}};
}

}  // namespace doppio::cli
