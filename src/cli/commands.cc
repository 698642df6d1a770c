#include "cli/commands.h"

#include <cstdint>

#include "cli/flags/language_flags.h"

namespace doppio::cli {
namespace {

constexpr size_t kAnyNumber = SIZE_MAX;

std::vector<std::string_view> with_model_flags(std::vector<std::string_view> flags) {
  flags.insert(flags.end(), {"device", "threads", "precision", "reference", "memory-limit", "nesting-limit",
                             "engine-dir", "no-engine", "json"});
  return flags;
}

}  // namespace

std::string Command::synopsis() const {
  return "doppio " + std::string(name) + (operands.empty() ? "" : " ") + std::string(operands) + " [FLAG]...";
}

const std::vector<Command>& commands() {
  static const std::vector<Command> table = {
      {.name = "info",
       .run = info,
       .operands = "",
       .fewest_operands = 0,
       .most_operands = 0,
       .summary = "show this build's switches, the CPU's features and the devices",
       .description =
           "Prints the version, the switches that this build has, the CPU kernels in use, and each "
           "device or why it cannot be used.",
       .example = "doppio info --json",
       .flags = {"json"}},
      pull_command(),
      {.name = "inspect",
       .run = inspect,
       .operands = "MODEL",
       .fewest_operands = 1,
       .most_operands = 1,
       .summary = "list a model's inputs, outputs and operators",
       .description =
           "Prints what a model takes and gives, and how often it uses each operator. A model with "
           "unsupported operators can be inspected too; they are all listed. For a language model with "
           "--device, it says what would go where, without reading the weights.",
       .example = "doppio inspect resnet50.onnx --dot | dot -Tsvg -o plan.svg",
       .flags = with_model_flags(
           {"dot", "shape", "context", "cache", "adapter", "draft", "gpu-memory", "cpu-layers", "no-ttt"})},
      {.name = "run",
       .run = run,
       .operands = "MODEL [[NAME=]FILE]...",
       .fewest_operands = 1,
       .most_operands = kAnyNumber,
       .summary = "run a model on tensors, images, text, audio or video",
       .description =
           "Runs a model on NumPy .npy or .npz or ONNX .pb files, images, audio, video or --text, and prints "
           "the "
           "start "
           "of each output. Files without a NAME go to the remaining inputs in order. Images and sound are "
           "prepared as the preprocessor_config.json beside the model says, unless flags say otherwise. A "
           "folder of images gives a result for each, and a video a line of JSON for each frame. "
           "A float64 or int32 file, or one of "
           "the right kind but another width, is converted to the model's type if no value changes "
           "by more than rounding. A language model takes one file of token ids, and gives their logits.",
       .example = "doppio run resnet50.onnx photo.jpg --top 5",
       .flags = with_model_flags({"output-dir", "top",     "labels", "text",   "text-pair", "similarity",
                                  "size",       "fit",     "crop",   "filter", "rescale",   "mean",
                                  "std",        "bgr",     "batch",  "draw",   "min-score", "sample-rate",
                                  "wav",        "adapter", "no-ttt"})},
      generate_command(),
      chat_command(),
      embed_command(),
      rerank_command(),
      classify_command(),
      compose_command(),
      transcribe_command(),
      speak_command(),
      {.name = "tokenize",
       .run = tokenize,
       .operands = "MODEL [FILE]",
       .fewest_operands = 1,
       .most_operands = 2,
       .summary = "print a text's token ids",
       .description =
           "Prints the ids that a model's tokeniser gives for FILE or standard input, with any that "
           "the model wants around a text. MODEL may be a tokenizer.json, or have one beside it.",
       .example = "doppio tokenize model.gguf story.txt | wc -w",
       .flags = {"json"}},
      {.name = "perplexity",
       .run = perplexity,
       .operands = "MODEL FILE",
       .fewest_operands = 2,
       .most_operands = 2,
       .summary = "measure how well a language model predicts a text",
       .description = "Cuts FILE into whole chunks of --context tokens, by default 512, and scores the "
                      "second half of each, as llama.cpp does. Lower is better.",
       .example = "doppio perplexity model.gguf wiki.test.raw --chunks 20",
       .flags = with_language_flags({"chunks"})},
      {.name = "bench",
       .run = bench,
       .operands = "MODEL [[NAME=]FILE]...",
       .fewest_operands = 1,
       .most_operands = kAnyNumber,
       .summary = "time a model",
       .description =
           "Prints a model's load time, its latency once warm, and the process's peak memory. An "
           "input without a file is generated: seeded noise if it is floating-point, otherwise ones. "
           "A dynamic dimension that no file or --shape settles is 1. For a language model, it prints the "
           "tokens a second over random prompts, and over the tokens generated after them.",
       .example = "doppio bench bert.onnx --shape input_ids=1x128 --threads 2 --profile trace.json",
       .flags =
           with_model_flags({"shape", "runs", "resident", "profile", "prompt-tokens", "gen-tokens", "batch",
                             "context", "cache", "adapter", "gpu-memory", "cpu-layers", "no-ttt"})},
      build_command(),
      serve_command(),
      train_command(),
      {.name = "verify",
       .run = verify,
       .operands = "DIR...",
       .fewest_operands = 1,
       .most_operands = kAnyNumber,
       .summary = "check results against ONNX test-data folders",
       .description =
           "Runs DIR/model.onnx on each DIR/test_data_set_N, and compares its outputs with the stored "
           "ones. A floating-point value passes within atol + rtol * |expected|, and NaN matches "
           "NaN; everything else must be equal. It goes on after a failure, and says why each "
           "folder failed.",
       .example = "doppio verify models/* --scaled-tol 1e-4",
       .flags = with_model_flags({"rtol", "atol", "scaled-tol"})},
      {.name = "quantize",
       .run = quantize,
       .operands = "MODEL OUT [SAMPLE]...",
       .fewest_operands = 2,
       .most_operands = kAnyNumber,
       .summary = "write a copy of a model with smaller weights",
       .description =
           "A language model, which is a GGUF file or a Hugging Face folder, becomes a GGUF file of the "
           "given type, such as q4_k_m, with any --adapter merged into it; it prints each type's size and "
           "error. An ONNX model becomes one that "
           "computes in 8 bits; "
           "it prints how far the outputs are from the original's. With samples, Conv, MatMul "
           "and Gemm get ranges that are calibrated on them. With none, MatMul and Gemm find their ranges "
           "on each run. A sample is a folder with NAME.npy or input_N.pb for each input, or a file for a "
           "model with one input, or [NAME=]FILE for each of several.",
       .example = "doppio quantize resnet50.onnx resnet50-int8.onnx images/*.npy --type int8",
       .flags = {"type", "imatrix", "adapter", "bits", "max-error", "dynamic", "shape", "threads",
                 "memory-limit", "nesting-limit", "json"}},
      imatrix_command(),
  };
  return table;
}

}  // namespace doppio::cli
