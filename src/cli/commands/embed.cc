// doppio embed

#include <gflags/gflags.h>

#include "cli/flags/flags.h"
#include "cli/flags/task_flags.h"
#include "cli/inputs/task_inputs.h"
#include "cli/output/vector_output.h"

DEFINE_uint32(dimensions, 0, "N: keep the first N numbers of each embedding");
DEFINE_bool(normalize, false, "scale each embedding to length 1, even if the model does not");

namespace doppio::cli {
namespace {

void embed_part(const Embedder& embedder, const TaskRequest& request, const InputPart& part,
                TaskInputs& inputs, VectorOutput& output) {
  const BatchOptions options = inputs.shown(request.batch);
  const TextResults results = part.images.empty()
                                  ? embedder.embed(part.texts, options)
                                  : TextResults{embedder.embed_images(part.images, options), {}};
  inputs.wipe_bar();
  const std::vector<bool> is_cut = inputs.find_cut(results.lengths, request.max_tokens(embedder.info()));
  const size_t width = results.rows.shape()[1];
  for (size_t index = 0; index < part.texts.size(); ++index) {
    Json record = Json::object();
    if (!part.images.empty()) record.set("path", part.texts[index]);
    if (part.images.empty() && is_cut[index]) record.set("truncated", true);
    output.add({results.rows.data<float>() + index * width, width}, std::move(record));
  }
}

int embed(Operands operands) {
  refuse_zero("dimensions", FLAGS_dimensions);
  TaskRequest request = task_request_from_flags(operands);
  request.batch.dimensions = FLAGS_dimensions;
  request.batch.normalizes = FLAGS_normalize;

  VectorOutput output(FLAGS_output, request.is_json);
  const Embedder embedder = Embedder::load(operands[0], request.task);
  TaskInputs inputs(embedder.info(), operands.subspan(1), request.file, request.task.model.memory_limit);
  while (const std::optional<InputPart> part = inputs.next())
    embed_part(embedder, request, *part, inputs, output);
  output.finish(inputs.report_cut());
  return kExitDone;
}

}  // namespace

Command embed_command() {
  return {
      .name = "embed",
      .run = embed,
      .operands = "MODEL [TEXT|IMAGE]...",
      .fewest_operands = 1,
      .most_operands = SIZE_MAX,
      .summary = "turn texts or images into vectors",
      .description =
          "Prints a line of JSON for each input, with its embedding as sentence-transformers or transformers "
          "gives it. --file takes a corpus of any size, and --output writes a .npy or .jsonl file. A text "
          "that "
          "is too long for the model is cut, with a note. An image may be a folder of them.",
      .example = "doppio embed sentence-transformers/all-MiniLM-L6-v2 --file corpus.txt --output vectors.npy",
      .flags = with_task_flags({"output", "dimensions", "normalize"})};
}

}  // namespace doppio::cli
