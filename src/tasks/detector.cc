#include "tasks/detector.h"

namespace doppio::tasks {
namespace {

constexpr const char* kPixelMask = "pixel_mask";

// YOLO's exports come without a config, and all want the same.
std::shared_ptr<const media::Preprocessor> preprocess_as_yolo(const std::string& path, const Port& input,
                                                              media::Preprocessor::Options options) {
  constexpr media::Extent kYoloSize = {640, 640};
  const bool is_size_open = input.facts.rank() == 4 && !input.facts.dim(2).is_known();
  media::ImageChoices choices = {.sizing = {is_size_open ? kYoloSize : media::Extent(), media::Fit::kPad},
                                 .mean = media::PerColor{0, 0, 0},
                                 .deviation = media::PerColor{1, 1, 1}};
  choices.override_with(options.choices);
  options.choices = choices;
  return std::make_shared<media::Preprocessor>(path, std::move(options));
}

// DETR's says which pixels are no padding: here, all.
Tensor mask_for(const Port& port, media::Extent pixels) {
  Shape shape = {1, pixels.height, pixels.width};
  for (int axis = 0; axis < std::min(port.facts.rank(), 3); ++axis) {
    if (port.facts.dim(axis).is_known()) shape[axis] = port.facts.dim(axis).value();
  }
  return Tensor::from(std::vector<uint8_t>(element_count(shape), 1), shape);
}

}  // namespace

Detector::Detector(const Loader& loader, const hub::Resolved& model, std::vector<std::string> labels)
    : graph_(loader.open(model, models::Part::kWhole)),
      preprocessor_(loader.load_preprocessor(model.path)),
      are_labels_given_(!labels.empty()),
      labels_(std::move(labels)) {
  if (!are_labels_given_) labels_ = preprocessor_->labels();
  if (graph_.outputs().size() == 1 && !preprocessor_->has_image_config())
    preprocessor_ = preprocess_as_yolo(model.path, image_input(), preprocessor_->options());
}

const Port& Detector::image_input() const {
  for (const Port& port : graph_.inputs()) {
    if (port.name != kPixelMask && (port.facts.rank() < 0 || port.facts.rank() >= 3)) return port;
  }
  fail(Fault::kUnsupported, "it takes no image");
}

Detections Detector::detect(const Tensor& image, double min_score, const RunOptions& options) const {
  const Port& port = image_input();
  const auto [pixels, window] = preprocessor_->prepare_image(image, input_of(port, preprocessor_->limit()));
  NamedTensors inputs = {{port.name, pixels}};
  if (const Port* mask = graph_.input(kPixelMask)) inputs[kPixelMask] = mask_for(*mask, window.extent);
  return decode(graph_.session().run(graph_.arrange(inputs), options),
                {media::placement_of(window), media::extent_of(image), min_score});
}

Detections Detector::decode(std::span<const Tensor> outputs, const DetectionQuery& query) const {
  const std::vector<Port>& ports = graph_.outputs();
  if (outputs.size() != ports.size())
    reject("it has {} outputs, but {} are given", ports.size(), outputs.size());
  if (!(query.min_score >= 0)) reject("the lowest score must be 0 or more, not {}", query.min_score);

  Detections found = decode_detections(outputs, labels_.size(), query);
  if (found.class_count == 0) {
    std::string list;
    for (size_t index = 0; index < ports.size(); ++index)
      list += text("{}\"{}\" {}", index > 0 ? ", " : "", ports[index].name, describe(outputs[index]));
    fail(Fault::kUnsupported,
         "boxes need DETR's outputs (logits [1,queries,classes] and boxes [1,queries,4]) or YOLO's one, but "
         "the "
         "model gives {}",
         list);
  }
  if (are_labels_given_ && labels_.size() != found.class_count)
    reject("{} labels are given, but output \"{}\" has {} classes", labels_.size(), ports[0].name,
           found.class_count);
  return found;
}

}  // namespace doppio::tasks
