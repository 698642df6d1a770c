// doppio run

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "cli/classes.h"
#include "cli/commands.h"
#include "cli/elements.h"
#include "cli/flags.h"
#include "cli/inputs.h"
#include "cli/json.h"
#include "cli/language_flags.h"
#include "cli/model_flags.h"
#include "cli/usage_error.h"

namespace doppio::cli {
namespace {

constexpr size_t kPreviewLength = 8;
constexpr int kDefaultTop = 5;
constexpr size_t kLongestStem = 200;

using Ranking = std::vector<std::vector<RankedClass>>;

// An output's name comes from the model, so it must neither leave the folder nor replace another's file.
std::string unused_stem(std::string name, std::set<std::string>& used) {
  name.resize(std::min(name.size(), kLongestStem));
  const auto is_unsafe = [](unsigned char character) { return character == '/' || character < ' '; };
  std::replace_if(name.begin(), name.end(), is_unsafe, '_');
  if (name.starts_with('.')) name[0] = '_';

  std::string stem = name;
  for (int copy = 2; !used.insert(stem).second; ++copy) stem = fmt::format("{}-{}", name, copy);
  return stem;
}

std::string save(const std::string& stem, const Tensor& tensor) {
  try {
    save_tensor(stem + ".npy", tensor);
    return stem + ".npy";
  } catch (const Error& error) {
    if (error.status() == DOPPIO_ERROR_IO) throw;
  }
  save_tensor(stem + ".pb", tensor);
  return stem + ".pb";
}

// Returns each output's file, or empty names without --output-dir.
std::vector<std::string> save_outputs(const Tensors& outputs) {
  if (FLAGS_output_dir.empty()) return std::vector<std::string>(outputs.size());

  const std::filesystem::path folder = FLAGS_output_dir;
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) throw std::system_error(failure, FLAGS_output_dir);

  std::vector<std::string> files;
  std::set<std::string> used;
  for (const auto& [name, tensor] : outputs) files.push_back(save(folder / unused_stem(name, used), tensor));
  return files;
}

Ranking rank(const Tensors& outputs) {
  const int count = was_given("top") || FLAGS_labels.empty() ? FLAGS_top : kDefaultTop;
  if (count == 0 || outputs.size() == 0) return {};
  return best_classes(*outputs.begin(), count, FLAGS_labels);
}

void print_json(const Tensors& outputs, const std::vector<std::string>& files, const Ranking& ranking) {
  Json output_list = Json::array();
  auto file = files.begin();
  for (const auto& [name, tensor] : outputs) {
    output_list.append(Json::object({{"name", name},
                                     {"dtype", doppio_dtype_name(tensor.dtype())},
                                     {"shape", tensor.shape()},
                                     {"file", file->empty() ? Json() : Json(*file)}}));
    ++file;
  }

  Json rows = Json::array();
  for (const std::vector<RankedClass>& row : ranking) {
    Json classes = Json::array();
    for (const RankedClass& entry : row) {
      classes.append(Json::object({{"index", entry.index},
                                   {"label", FLAGS_labels.empty() ? Json() : Json(entry.label)},
                                   {"score", entry.score},
                                   {"probability", entry.probability}}));
    }
    rows.append(classes);
  }
  Json::object({{"outputs", output_list}, {"top", rows}}).print();
}

void print_outputs(const Tensors& outputs, const std::vector<std::string>& files) {
  auto file = files.begin();
  for (const auto& [name, tensor] : outputs) {
    fmt::print("{}: {}", name, format_type(tensor));
    if (!file->empty()) {
      fmt::print(" in {}", *file);
    } else if (tensor.dtype() != DOPPIO_SEQUENCE && tensor.dtype() != DOPPIO_NONE) {
      for (const std::string& element : format_elements(tensor, kPreviewLength)) fmt::print(" {}", element);
      if (tensor.size() > kPreviewLength) fmt::print(" ...");
    }
    fmt::print("\n");
    ++file;
  }
}

void print_ranking(const Ranking& ranking) {
  for (size_t row = 0; row < ranking.size(); ++row) {
    if (ranking.size() > 1) fmt::print("Row {}\n", row);
    for (const RankedClass& entry : ranking[row]) {
      const std::string name = entry.label.empty() ? fmt::format("class {}", entry.index) : entry.label;
      fmt::print("{:5.1f}%  {}\n", 100 * entry.probability, name);
    }
  }
}

Tensors run_model(Operands operands) {
  const Model model = Model::load(operands[0], model_options_from_flags());
  return model.run(read_inputs(model, operands[0], operands.subspan(1)));
}

Tensors run_language_model(Operands operands) {
  if (operands.size() != 2) throw UsageError("run takes one file of token ids with a language model");
  const Tensor ids = load_tensor(operands[1]).convert(DOPPIO_INT32);
  if (ids.size() == 0 || ids.shape().empty() || static_cast<size_t>(ids.shape().back()) != ids.size()) {
    throw std::runtime_error(
        fmt::format("{}: expected one sequence of token ids, but it is {}", operands[1], format_type(ids)));
  }
  LanguageOptions options = language_options_from_flags();
  options.context = std::min<size_t>(ids.size(), UINT32_MAX);
  const int32_t* first = ids.data<int32_t>();
  return {{"logits", LanguageModel::load(operands[0], options).logits({first, first + ids.size()})}};
}

}  // namespace

int run(Operands operands) {
  const Tensors outputs = (LanguageModel::recognizes(operands[0]) ? run_language_model : run_model)(operands);
  const std::vector<std::string> files = save_outputs(outputs);
  const Ranking ranking = rank(outputs);

  if (FLAGS_json) {
    print_json(outputs, files, ranking);
    return kExitDone;
  }
  if (ranking.empty() || !FLAGS_output_dir.empty()) print_outputs(outputs, files);
  print_ranking(ranking);
  return kExitDone;
}

}  // namespace doppio::cli
