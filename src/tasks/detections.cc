#include "tasks/detections.h"

#include <algorithm>
#include <cmath>

#include "core/convert.h"

namespace doppio::tasks {
namespace {

using media::Box;

constexpr size_t kBoxNumbers = 4;

// Of two boxes of a class whose intersection is more than this much of their union, the better one stays.
constexpr float kMostOverlap = 0.45F;

// An output [1,rows,columns].
class OutputRows {
 public:
  explicit OutputRows(const Tensor& tensor)
      : rows(tensor.shape()[1]),
        columns(tensor.shape()[2]),
        values_(convert(on_host(tensor), DType::kFloat64)),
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
  void add(size_t index, double score, const Box& box) { list.push_back({index, score, box}); }

  std::vector<Detection> list = {};
  size_t class_count = 0;
  bool has_repeats = false;
};

// Each query has logits, and a box in fractions of the input. DETR's last logit is for "no object"; its
// descendants, such as RT-DETR, have a label for every logit, and judge each by itself.
Candidates read_detr(const OutputRows& logits, const OutputRows& boxes, size_t label_count,
                     media::Extent input) {
  const bool is_independent = label_count == logits.columns;
  Candidates found = {.class_count = is_independent ? logits.columns : logits.columns - 1};
  for (size_t row = 0; row < logits.rows; ++row) {
    const Box box =
        boxes.centered_box(row, static_cast<double>(input.width), static_cast<double>(input.height));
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
bool is_final(const OutputRows& table) {
  constexpr size_t kMostRows = 1000;
  constexpr double kMostClasses = 1 << 20;
  if (table.columns != kBoxNumbers + 2 || table.rows > kMostRows) return false;
  for (size_t row = 0; row < table.rows; ++row) {
    const double index = table.at(row, kBoxNumbers + 1);
    if (index != std::floor(index) || index < 0 || index > kMostClasses) return false;
  }
  return true;
}

Candidates read_final(const OutputRows& table, size_t label_count) {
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
Candidates read_anchors(OutputRows table) {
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

bool has_rows(const Tensor& tensor) {
  return is_floating(tensor.dtype()) && tensor.rank() == 3 && tensor.shape()[0] == 1;
}

Candidates read_candidates(std::span<const Tensor> outputs, size_t label_count, media::Extent input) {
  Candidates found;
  if (outputs.size() >= 2 && has_rows(outputs[0]) && has_rows(outputs[1])) {
    const OutputRows logits(outputs[0]);
    const OutputRows boxes(outputs[1]);
    if (boxes.columns == kBoxNumbers && boxes.rows == logits.rows && logits.columns > 0) {
      found = read_detr(logits, boxes, label_count, input);
    }
  } else if (outputs.size() == 1 && has_rows(outputs[0])) {
    const OutputRows table(outputs[0]);
    found = is_final(table) ? read_final(table, label_count) : read_anchors(table);
  }
  return found;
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

Box in_image(const Box& box, const Box& edges, media::Extent image) {
  const auto map = [](float position, float begin, float end, int64_t size) {
    return std::clamp((position - begin) / (end - begin), 0.0F, 1.0F) * static_cast<float>(size);
  };
  return {map(box.left, edges.left, edges.right, image.width),
          map(box.top, edges.top, edges.bottom, image.height),
          map(box.right, edges.left, edges.right, image.width),
          map(box.bottom, edges.top, edges.bottom, image.height)};
}

}  // namespace

Detections decode_detections(std::span<const Tensor> outputs, size_t label_count,
                             const DetectionQuery& query) {
  Candidates found = read_candidates(outputs, label_count, query.placement.input);
  std::erase_if(found.list,
                [&](const Detection& candidate) { return !(candidate.score >= query.min_score); });
  std::ranges::stable_sort(found.list, std::greater(), &Detection::score);

  Detections kept = {.class_count = found.class_count};
  for (const Detection& candidate : found.list) {
    const auto is_repeated = [&](const Detection& better) { return repeats(better, candidate); };
    if (!found.has_repeats || std::ranges::none_of(kept.list, is_repeated)) kept.list.push_back(candidate);
  }
  for (Detection& detection : kept.list)
    detection.box = in_image(detection.box, query.placement.image, query.image);
  return kept;
}

}  // namespace doppio::tasks
