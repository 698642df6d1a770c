#include "cli/commands/detections.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "cli/flags/flags.h"
#include "cli/output/elements.h"

namespace doppio::cli {
namespace {

constexpr size_t kBoxNumbers = 4;

// Of two boxes of a class whose intersection is more than this much of their union, the better one stays.
constexpr float kMostOverlap = 0.45F;

// An output [1,rows,columns].
class Table {
 public:
  explicit Table(const Tensor& tensor)
      : rows(tensor.shape()[1]),
        columns(tensor.shape()[2]),
        values_(to_float64(tensor)),
        data_(values_.data<double>()),
        row_step_(columns) {}

  double at(size_t row, size_t column) const { return data_[row * row_step_ + column * column_step_]; }

  void transpose() {
    std::swap(rows, columns);
    std::swap(row_step_, column_step_);
  }

  size_t best_column(size_t row, size_t begin, size_t end) const {
    size_t best = begin;
    for (size_t column = begin; column < end; ++column)
      best = at(row, column) > at(row, best) ? column : best;
    return best;
  }

  // The first four columns as a centre and a size, which are multiplied by these.
  Box centered_box(size_t row, double width = 1, double height = 1) const {
    const auto edge = [&](size_t axis, double side) {
      return static_cast<float>((at(row, axis) + side * at(row, axis + 2)) * (axis == 0 ? width : height));
    };
    return {edge(0, -0.5), edge(1, -0.5), edge(0, 0.5), edge(1, 0.5)};
  }

  size_t rows;
  size_t columns;

 private:
  Tensor values_;
  const double* data_;
  size_t row_step_;
  size_t column_step_ = 1;
};

// Boxes in the input's pixels.
struct Candidates {
  void add(size_t index, double score, const Box& box) {
    if (score >= FLAGS_min_score) list.push_back({index, score, box});
  }

  std::vector<Detection> list = {};
  size_t class_count = 0;
  bool has_repeats = false;
};

// Each query has logits, and a box in fractions of the input. DETR's last logit is for "no object"; its
// descendants, such as RT-DETR, have a label for every logit, and judge each by itself.
Candidates read_detr(const Table& logits, const Table& boxes, size_t label_count,
                     const Placement& placement) {
  const bool is_independent = label_count == logits.columns;
  Candidates found = {.class_count = is_independent ? logits.columns : logits.columns - 1};
  for (size_t row = 0; row < logits.rows; ++row) {
    const Box box = boxes.centered_box(row, placement.width, placement.height);
    if (is_independent) {
      for (size_t index = 0; index < logits.columns; ++index)
        found.add(index, 1 / (1 + std::exp(-logits.at(row, index))), box);
      continue;
    }
    const size_t best = logits.best_column(row, 0, found.class_count);
    double total = 0;
    for (size_t index = 0; index < logits.columns; ++index)
      total += std::exp(logits.at(row, index) - logits.at(row, best));
    found.add(best, 1 / total, box);
  }
  return found;
}

// Since YOLOv10, a few hundred rows of left, top, right, bottom, score and class.
bool is_final(const Table& table) {
  constexpr size_t kMostRows = 1000;
  constexpr double kMostClasses = 1 << 20;
  if (table.columns != kBoxNumbers + 2 || table.rows > kMostRows) return false;
  for (size_t row = 0; row < table.rows; ++row) {
    const double index = table.at(row, kBoxNumbers + 1);
    if (index != std::floor(index) || index < 0 || index > kMostClasses) return false;
  }
  return true;
}

Candidates read_final(const Table& table, size_t label_count) {
  Candidates found = {.class_count = label_count};
  for (size_t row = 0; row < table.rows; ++row) {
    const auto edge = [&](size_t column) { return static_cast<float>(table.at(row, column)); };
    const auto index = static_cast<size_t>(table.at(row, kBoxNumbers + 1));
    found.add(index, table.at(row, kBoxNumbers), {edge(0), edge(1), edge(2), edge(3)});
    found.class_count = std::max(found.class_count, index + 1);
  }
  return found;
}

// YOLOv5 has a row for each anchor: a box, whether it holds an object, and the classes. YOLOv8 has a column
// for each, without the second part. There are more anchors than classes.
Candidates read_anchors(Table table) {
  const bool has_objectness = table.rows > table.columns;
  if (!has_objectness) table.transpose();
  const size_t first = kBoxNumbers + (has_objectness ? 1 : 0);
  if (table.columns <= first) return {};

  Candidates found = {.class_count = table.columns - first, .has_repeats = true};
  for (size_t row = 0; row < table.rows; ++row) {
    const size_t best = table.best_column(row, first, table.columns);
    const double score = table.at(row, best) * (has_objectness ? table.at(row, kBoxNumbers) : 1);
    if (score > 1) return {};  // These are no probabilities, so this is some other layout.
    found.add(best - first, score, table.centered_box(row));
  }
  return found;
}

bool is_table(const Tensor& tensor) {
  return is_floating(tensor.dtype()) && tensor.shape().size() == 3 && tensor.shape()[0] == 1;
}

Candidates read_candidates(const Tensors& outputs, size_t label_count, const Placement& placement) {
  Candidates found;
  if (outputs.size() >= 2 && is_table(outputs[0]) && is_table(outputs[1])) {
    const Table logits(outputs[0]);
    const Table boxes(outputs[1]);
    if (boxes.columns == kBoxNumbers && boxes.rows == logits.rows && logits.columns > 0) {
      found = read_detr(logits, boxes, label_count, placement);
    }
  } else if (outputs.size() == 1 && is_table(outputs[0])) {
    const Table table(outputs[0]);
    found = is_final(table) ? read_final(table, label_count) : read_anchors(table);
  }
  if (found.class_count > 0) return found;

  std::string list;
  for (const auto& [name, tensor] : outputs) list += fmt::format(", \"{}\" {}", name, format_type(tensor));
  throw std::runtime_error(
      "boxes need DETR's outputs (logits [1,queries,classes] and boxes [1,queries,4]) or YOLO's one, but the "
      "model gives" +
      list.erase(0, 1));
}

float area_of(const Box& box) {
  return std::max(box.right - box.left, 0.0F) * std::max(box.bottom - box.top, 0.0F);
}

bool repeats(const Detection& first, const Detection& second) {
  const Box& one = first.box;
  const Box& other = second.box;
  const float shared = area_of({std::max(one.left, other.left), std::max(one.top, other.top),
                                std::min(one.right, other.right), std::min(one.bottom, other.bottom)});
  return first.index == second.index && shared > kMostOverlap * (area_of(one) + area_of(other) - shared);
}

Box in_image(const Box& box, const Box& edges, const Shape& image) {
  const auto map = [](float position, float begin, float end, int64_t size) {
    return std::clamp((position - begin) / (end - begin), 0.0F, 1.0F) * static_cast<float>(size);
  };
  return {map(box.left, edges.left, edges.right, image[1]), map(box.top, edges.top, edges.bottom, image[0]),
          map(box.right, edges.left, edges.right, image[1]),
          map(box.bottom, edges.top, edges.bottom, image[0])};
}

}  // namespace

bool has_yolo_outputs(const Model& model) { return model.outputs().size() == 1; }

std::vector<Detection> find_detections(const Tensors& outputs, const Labels& labels,
                                       const Placement& placement, const Shape& image) {
  Candidates found = read_candidates(outputs, labels.size(), placement);
  const std::vector<std::string> names = labels.of_output(outputs.begin()->name, found.class_count);
  std::ranges::stable_sort(found.list, std::greater(), &Detection::score);

  std::vector<Detection> kept;
  for (const Detection& candidate : found.list) {
    const auto is_repeated = [&](const Detection& better) { return repeats(better, candidate); };
    if (!found.has_repeats || std::ranges::none_of(kept, is_repeated)) kept.push_back(candidate);
  }
  for (Detection& detection : kept) {
    detection.box = in_image(detection.box, placement.image, image);
    detection.label = names[detection.index];
  }
  return kept;
}

void draw_detections(const Tensor& image, const std::vector<Detection>& detections) {
  // Okabe and Ito's, which colour-blind people can tell apart.
  constexpr uint32_t kPalette[] = {0xE69F00, 0x56B4E9, 0x009E73, 0xF0E442, 0x0072B2, 0xD55E00, 0xCC79A7};
  // The best are drawn last, on top.
  for (auto entry = detections.rbegin(); entry != detections.rend(); ++entry) {
    draw_box(image, entry->box, kPalette[entry->index % std::size(kPalette)],
             fmt::format("{} {:.0f}%", name_of_class(entry->label, entry->index), 100 * entry->score));
  }
}

}  // namespace doppio::cli
