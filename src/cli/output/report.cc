#include "cli/output/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/output/display.h"
#include "cli/output/elements.h"
#include "core/file_ledger.h"
#include "formats/utf8.h"

namespace doppio::cli {
namespace {

constexpr size_t kPreviewLength = 8;
constexpr size_t kLongestStem = 200;

// NumPy's strings are text.
bool fits_npy(const Tensor& tensor) {
  for (size_t index = 0; tensor.dtype() == DOPPIO_STRING && index < tensor.size(); ++index) {
    if (replace_invalid(tensor.string(index)) != tensor.string(index)) return false;
  }
  return tensor.dtype() <= DOPPIO_COMPLEX128;
}

std::vector<std::string> save_outputs(const Tensors& outputs, std::filesystem::path folder,
                                      const std::string& subfolder) {
  if (folder.empty()) return std::vector<std::string>(outputs.size());
  if (!subfolder.empty()) folder /= subfolder;
  create_folder(folder);

  std::vector<std::string> files;
  std::set<std::string> used;
  for (const auto& [name, tensor] : outputs) {
    files.push_back(folder / (unused_stem(name, used) + (fits_npy(tensor) ? ".npy" : ".pb")));
    FileLedger::check_output(files.back());
  }
  for (size_t index = 0; index < files.size(); ++index) save_tensor(files[index], outputs[index]);
  return files;
}

Json label_or_null(const std::string& label) { return label.empty() ? Json() : Json(label); }

// Null for a type that has no plain list of values.
Json values_of(const Tensor& tensor) {
  Json list = Json::array();
  if (tensor.dtype() == DOPPIO_STRING) {
    for (size_t index = 0; index < tensor.size(); ++index) list.append(tensor.string(index));
    return list;
  }
  if (is_container(tensor.dtype())) return {};
  if (tensor.dtype() == DOPPIO_INT64 || tensor.dtype() == DOPPIO_INT32) {
    const Tensor numbers = tensor.convert(DOPPIO_INT64);
    return std::vector(numbers.data<int64_t>(), numbers.data<int64_t>() + numbers.size());
  }
  const Tensor numbers = to_float64(tensor);
  return std::vector(numbers.data<double>(), numbers.data<double>() + numbers.size());
}

void preview_map(const Tensor& map) {
  const std::vector<std::string> keys = format_elements(map.keys(), kPreviewLength);
  const std::vector<std::string> values = format_elements(map.values(), kPreviewLength);
  display(" {{");
  for (size_t index = 0; index < keys.size(); ++index)
    display("{}{}: {}", index > 0 ? ", " : "", keys[index], values[index]);
  display("{}}}", map.size() > kPreviewLength ? ", ..." : "");
}

Json describe_classes(const std::vector<RankedClass>& row) {
  Json classes = Json::array();
  for (const RankedClass& entry : row) {
    classes.append(Json::object({{"index", entry.index},
                                 {"label", label_or_null(entry.label)},
                                 {"score", entry.score},
                                 {"probability", entry.probability}}));
  }
  return classes;
}

Json describe_detections(const std::vector<Detection>& detections) {
  Json list = Json::array();
  for (const auto& [index, label, score, box] : detections) {
    list.append(Json::object({{"index", index},
                              {"label", label_or_null(label)},
                              {"score", score},
                              {"box", std::vector<double>{box.left, box.top, box.right, box.bottom}}}));
  }
  return list;
}

}  // namespace

void draw_detections(const Tensor& image, const std::vector<Detection>& detections) {
  // Okabe and Ito's, which colour-blind people can tell apart.
  constexpr uint32_t kPalette[] = {0xE69F00, 0x56B4E9, 0x009E73, 0xF0E442, 0x0072B2, 0xD55E00, 0xCC79A7};
  // The best are drawn last, on top.
  for (auto entry = detections.rbegin(); entry != detections.rend(); ++entry) {
    draw_box(image, entry->box, kPalette[entry->index % std::size(kPalette)],
             fmt::format("{} {:.0f}%", name_of_class(entry->label, entry->index), 100 * entry->score));
  }
}

std::string unused_stem(std::string name, std::set<std::string>& used) {
  name.resize(std::min(name.size(), kLongestStem));
  const auto is_unsafe = [](unsigned char character) { return character == '/' || character < ' '; };
  std::replace_if(name.begin(), name.end(), is_unsafe, '_');
  if (name.starts_with('.')) name[0] = '_';

  std::string stem = name;
  for (int copy = 2; !used.insert(stem).second; ++copy) stem = fmt::format("{}-{}", name, copy);
  return stem;
}

void create_folder(const std::filesystem::path& folder) {
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) throw std::system_error(failure, folder);
}

Report::Report(Tensors outputs, const Labels& labels, const ReportOptions& options,
               const std::string& subfolder)
    : options_(options),
      outputs_(std::move(outputs)),
      files_(save_outputs(outputs_, options.output_dir, subfolder)) {
  if (options.top > 0 && outputs_.size() > 0) ranking_ = best_classes(*outputs_.begin(), options.top, labels);
}

Json Report::describe_outputs(bool with_values) const {
  Json list = Json::array();
  auto file = files_.begin();
  for (const auto& [name, tensor] : outputs_) {
    Json entry = Json::object({{"name", name},
                               {"dtype", doppio_dtype_name(tensor.dtype())},
                               {"shape", tensor.shape()},
                               {"file", file->empty() ? Json() : Json(*file)}});
    if (with_values) entry.set("values", values_of(tensor));
    list.append(entry);
    ++file;
  }
  return list;
}

void Report::print_record(Json record, bool is_one_of_many) const {
  record.set("outputs", describe_outputs(is_one_of_many && !is_digested() && options_.output_dir.empty()));
  Json rows = Json::array();
  for (const std::vector<RankedClass>& row : ranking_) rows.append(describe_classes(row));
  record.set("top", rows);
  if (detections_) record.set("detections", describe_detections(*detections_));
  print_json(record);
}

void Report::print_outputs() const {
  auto file = files_.begin();
  for (const auto& [name, tensor] : outputs_) {
    display("{}: {}", name, format_type(tensor));
    if (!file->empty()) {
      display(" in {}", *file);
    } else if (tensor.dtype() == DOPPIO_SEQUENCE && tensor.size() > 0 &&
               tensor.item(0).dtype() == DOPPIO_MAP) {
      preview_map(tensor.item(0));
      if (tensor.size() > 1) display(" ...");
    } else if (!is_container(tensor.dtype())) {
      for (const std::string& element : format_elements(tensor, kPreviewLength)) display(" {}", element);
      if (tensor.size() > kPreviewLength) display(" ...");
    }
    display("\n");
    ++file;
  }
}

void Report::print_text() const {
  if (!is_digested() || !options_.output_dir.empty()) print_outputs();
  for (size_t row = 0; row < ranking_.size(); ++row) {
    if (ranking_.size() > 1) display("Row {}\n", row);
    for (const RankedClass& entry : ranking_[row]) {
      display("{:5.1f}%  {}\n", 100 * entry.probability, name_of_class(entry.label, entry.index));
    }
  }
  if (!detections_) return;
  if (detections_->empty()) display("Nothing scores {} or more.\n", options_.min_score);
  for (const auto& [index, label, score, box] : *detections_) {
    display("{:5.1f}%  {} from ({:.0f}, {:.0f}) to ({:.0f}, {:.0f})\n", 100 * score,
            name_of_class(label, index), box.left, box.top, box.right, box.bottom);
  }
}

void Report::print() const {
  if (options_.json) {
    print_record(Json::object(), false);
  } else {
    print_text();
  }
}

}  // namespace doppio::cli
