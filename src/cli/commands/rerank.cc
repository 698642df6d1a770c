// doppio rerank

#include <gflags/gflags.h>

#include <numeric>

#include "cli/flags/flags.h"
#include "cli/flags/task_flags.h"
#include "cli/inputs/task_inputs.h"
#include "cli/output/display.h"
#include "cli/usage_error.h"

DEFINE_string(query, "", "TEXT: what the texts should answer");

namespace doppio::cli {
namespace {

int rank_texts(Operands operands, const TaskRequest& request, const std::string& query, size_t top) {
  const Classifier classifier = Classifier::load(operands[0], request.task);
  if (classifier.info().takes_text == 0)
    throw std::runtime_error(operands[0] + ": it takes images, not text");
  TaskInputs inputs(classifier.info(), operands.subspan(1), request.file, 0);
  std::vector<std::string> texts;
  std::vector<float> scores;
  while (const std::optional<InputPart> part = inputs.next()) {
    const TextResults results = classifier.rerank(query, part->texts, inputs.shown(request.batch));
    inputs.find_cut(results.lengths, request.max_tokens(classifier.info()));
    scores.insert(scores.end(), results.rows.data<float>(), results.rows.data<float>() + results.rows.size());
    if (!request.is_json) texts.insert(texts.end(), part->texts.begin(), part->texts.end());
  }
  inputs.wipe_bar();
  const std::vector<size_t> cut = inputs.report_cut();

  std::vector<size_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t index) { return scores[index]; });
  if (top != 0) order.resize(std::min(top, order.size()));
  if (request.is_json) {
    print_json(Json::object(
        {{"scores", Json::numbers(scores.data(), scores.size())}, {"ranking", order}, {"truncated", cut}}));
  } else {
    for (const size_t index : order) display("{:8.4f}  {}\n", scores[index], texts[index]);
  }
  return kExitDone;
}

int rerank(Operands operands) {
  if (!was_given("query")) throw UsageError("rerank needs --query");
  refuse_zero("top", FLAGS_top);
  return rank_texts(operands, task_request_from_flags(operands), FLAGS_query, FLAGS_top);
}

}  // namespace

Command rerank_command() {
  return {
      .name = "rerank",
      .run = rerank,
      .operands = "MODEL [TEXT]...",
      .fewest_operands = 1,
      .most_operands = SIZE_MAX,
      .summary = "rank texts by how well they answer a query",
      .description =
          "Scores each text with --query, as sentence-transformers' CrossEncoder does, and prints the best "
          "first. With --json, the scores are in the texts' order.",
      .example =
          "doppio rerank cross-encoder/ms-marco-MiniLM-L6-v2 --query \"Who wrote Emma?\" --file passages.txt "
          "--top 3",
      .flags = with_task_flags({"query", "top"})};
}

}  // namespace doppio::cli
