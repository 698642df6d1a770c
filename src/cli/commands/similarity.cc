#include "cli/commands/similarity.h"

#include <numeric>

#include "cli/inputs/task_inputs.h"
#include "cli/output/classes.h"
#include "cli/output/display.h"

namespace doppio::cli {

void print_similarities(const std::string& path, const ModelOptions& options,
                        const std::vector<std::string>& texts, bool is_json) {
  const Embedder embedder = Embedder::load(path, {options});
  const TextResults results = embedder.embed(texts, {.normalizes = true});
  CutTexts cut;
  cut.add(results.lengths, embedder.info().max_tokens, 0);
  cut.report();

  const size_t width = results.rows.shape()[1];
  const float* first = results.rows.data<float>();
  std::vector<double> cosines;
  for (size_t row = 1; row < texts.size(); ++row)
    cosines.push_back(std::inner_product(first, first + width, first + row * width, 0.0));

  if (!is_json) display("{}\n", texts[0]);
  Json list = Json::array();
  for (const size_t other : best_indices(cosines, cosines.size())) {
    list.append(Json::object({{"index", other + 1}, {"text", texts[other + 1]}, {"cosine", cosines[other]}}));
    if (!is_json) display("{:6.2f}  {}\n", cosines[other], texts[other + 1]);
  }
  if (is_json) print_json(Json::object({{"similarity", list}}));
}

}  // namespace doppio::cli
