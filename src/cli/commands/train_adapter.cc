#include "cli/commands/train_adapter.h"

#include <gflags/gflags.h>

#include "cli/flags/flags.h"
#include "cli/flags/media_flags.h"
#include "cli/inputs/text.h"
#include "cli/usage_error.h"

DEFINE_uint32(rank, 8, "N: the rank of a new adapter");
DEFINE_double(alpha, 0, "X: a new adapter's updates are multiplied by X / rank; by default, X is the rank");
DEFINE_string(modules, "",
              "NAMES: the matrices to adapt, such as q_proj,v_proj; by default, all in the layers");

namespace doppio::cli {

AdapterJob read_adapter_job(Operands files) {
  refuse_preprocessing_flags("a language model");
  refuse_flags({"targets", "loss", "freeze", "head-only", "classes", "nesting-limit"}, "a language model");
  if (was_given("adapter")) refuse_flags({"rank", "alpha", "modules"}, "--adapter, which has its own");
  refuse_zero("context", FLAGS_context);
  refuse_zero("rank", FLAGS_rank);
  refuse_zero("alpha", FLAGS_alpha);
  if (files.size() != 1) throw UsageError("train takes one text file with a language model");

  AdapterOptions options = {.context = FLAGS_context,
                            .rank = was_given("rank") ? FLAGS_rank : 0,
                            .alpha = FLAGS_alpha,
                            .start = FLAGS_adapter};
  for (const std::string& list : every_value("modules")) {
    for (const std::string& name : split(list, ',')) options.modules.push_back(name);
  }
  return {read_document(files[0]), options};
}

void refuse_adapter_flags() {
  refuse_flags({"rank", "alpha", "modules", "context", "adapter"}, "an ONNX model");
}

}  // namespace doppio::cli
