// doppio classify

#include <gflags/gflags.h>

#include "cli/flags/flags.h"
#include "cli/flags/task_flags.h"
#include "cli/inputs/labels.h"
#include "cli/inputs/task_inputs.h"
#include "cli/output/classes.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

DEFINE_string(
    label, "",
    "TEXT: one class's name, as a line of --labels; a model such as CLIP compares images with these");
DEFINE_string(label_template, "",
              "TEXT: what such a model reads for each label; by default, \"This is a photo of {}.\"");

namespace doppio::cli {
namespace {

struct ClassifyRequest : TaskRequest {
  std::vector<std::string> seconds = {};
  size_t top = 5;
};

TextResults classify_part(const Classifier& classifier, const ClassifyRequest& request, const InputPart& part,
                          const BatchOptions& options) {
  if (!part.images.empty() && !request.seconds.empty())
    throw UsageError("--text-pair is of no use with images");
  if (!part.images.empty()) return {classifier.classify_images(part.images, options), {}};
  return request.seconds.empty() ? classifier.classify(part.texts, options)
                                 : classifier.classify_pairs(part.texts, request.seconds, options);
}

// Prints one input's best classes or, for --json, gives them.
Json report_classes(const std::string& input, std::span<const float> row, const doppio_task_info& model,
                    const ClassifyRequest& request) {
  if (!request.is_json) display("{}\n", input);
  Json classes = Json::array();
  for (const size_t index : best_indices(std::vector<double>(row.begin(), row.end()), request.top)) {
    const std::string label =
        name_of_class(model.label_count == row.size() ? model.labels[index] : "", index);
    classes.append(Json::object({{"index", index}, {"label", label}, {"score", row[index]}}));
    if (!request.is_json) display("{:8.4f}  {}\n", row[index], label);
  }
  return classes;
}

int classify_inputs(Operands operands, const ClassifyRequest& request) {
  const Classifier classifier = Classifier::load(operands[0], request.task);
  TaskInputs inputs(classifier.info(), operands.subspan(1), request.file, request.task.model.memory_limit);
  Json all = Json::array();
  while (const std::optional<InputPart> part = inputs.next()) {
    const TextResults results = classify_part(classifier, request, *part, inputs.shown(request.batch));
    inputs.wipe_bar();
    inputs.find_cut(results.lengths, request.max_tokens(classifier.info()));
    const size_t width = results.rows.shape()[1];
    for (size_t index = 0; index < part->texts.size(); ++index) {
      const Json classes =
          report_classes(part->texts[index], {results.rows.data<float>() + index * width, width},
                         classifier.info(), request);
      if (request.is_json) all.append(Json::object({{"input", part->texts[index]}, {"classes", classes}}));
    }
  }
  const std::vector<size_t> cut = inputs.report_cut();
  if (request.is_json) print_json(Json::object({{"results", all}, {"truncated", cut}}));
  return kExitDone;
}

int classify(Operands operands) {
  refuse_zero("top", FLAGS_top);
  if (was_given("labels")) refuse_flags({"label"}, "--labels");
  ClassifyRequest request = {task_request_from_flags(operands), every_value("text-pair")};
  if (!request.seconds.empty() && (request.seconds.size() != operands.size() - 1 || !request.file.empty()))
    throw UsageError("--text-pair must be given once for each text, and without --file");
  if (was_given("top")) request.top = FLAGS_top;
  request.task.labels = was_given("labels") ? read_labels(FLAGS_labels) : every_value("label");
  if (was_given("label-template")) request.task.label_template = FLAGS_label_template;
  return classify_inputs(operands, request);
}

}  // namespace

Command classify_command() {
  return {
      .name = "classify",
      .run = classify,
      .operands = "MODEL [TEXT|IMAGE]...",
      .fewest_operands = 1,
      .most_operands = SIZE_MAX,
      .summary = "label texts or images",
      .description =
          "Prints each input's likeliest classes, with the scores that transformers' pipeline gives. CLIP "
          "and "
          "SigLIP take the classes as text, from --label or --labels. An image may be a folder of them.",
      .example = "doppio classify google/siglip-base-patch16-224 photos/ --label \"a cat\" --label \"a dog\"",
      .flags = with_task_flags({"top", "label", "labels", "label-template", "text-pair"})};
}

}  // namespace doppio::cli
