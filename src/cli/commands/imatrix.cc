// doppio imatrix

#include "cli/commands.h"
#include "cli/flags/flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/text.h"
#include "cli/output/display.h"
#include "cli/output/progress_bar.h"

namespace doppio::cli {
namespace {

int imatrix(Operands operands) {
  refuse_zero("context", FLAGS_context);
  ImatrixOptions options = {model_options_from_flags(), FLAGS_context, FLAGS_chunks};
  uint64_t done = 0;
  ProgressBar bar;
  options.progress = [&](uint64_t chunks, uint64_t total_chunks) {
    done = chunks;
    bar.show(static_cast<double>(chunks) / static_cast<double>(total_chunks));
    return false;
  };
  write_imatrix(operands[0], read_document(operands[1]), operands[2], options);
  bar.wipe();
  if (FLAGS_json) {
    print_json(Json::object({{"path", operands[2]}, {"chunks", done}}));
  } else {
    display("Wrote {} from {} chunk{}\n", operands[2], done, done == 1 ? "" : "s");
  }
  return kExitDone;
}

}  // namespace

Command imatrix_command() {
  return {
      .name = "imatrix",
      .run = imatrix,
      .operands = "MODEL FILE OUT",
      .fewest_operands = 3,
      .most_operands = 3,
      .summary = "measure a language model's importance matrix, for quantize",
      .description =
          "Runs a language model on the text in FILE, in whole chunks of --context tokens, by default 512. "
          "It "
          "writes the mean squared input of each column of each matrix to OUT, in llama.cpp's GGUF format. "
          "With that, quantize --imatrix keeps the weights that matter most more exactly.",
      .example = "doppio imatrix model-f16.gguf calibration.txt imatrix.gguf --chunks 100",
      .flags = {"chunks", "context", "device", "threads", "precision", "memory-limit", "json"}};
}

}  // namespace doppio::cli
