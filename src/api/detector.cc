// doppio_detector.
#include <doppio/detect.h>

#include "api/options.h"
#include "api/preprocessor.h"
#include "api/task_loader.h"
#include "core/file_ledger.h"
#include "tasks/detector.h"

struct doppio_detector {
  doppio_detector(const std::string& path, doppio::tasks::Detector loaded,
                  const doppio_preprocessor_options& images)
      : task(std::move(loaded)),
        preprocessor(path, images, task.preprocessor()),
        labels(doppio::api::c_strings(task.labels())) {
    info.takes_images = 1;
    info.labels = labels.data();
    info.label_count = labels.size();
  }

  doppio::tasks::Detector task;
  doppio_preprocessor preprocessor;
  std::vector<const char*> labels;
  doppio_task_info info = {};
};

namespace doppio::api {
namespace {

doppio_status give_detections(const doppio_detector* detector, const doppio_detection** detections,
                              size_t* count, FunctionRef<tasks::Detections(const tasks::Detector&)> find) {
  const auto body = [&] {
    thread_local std::vector<doppio_detection> views;
    const doppio_detection*& result = required(detections, "result");
    size_t& result_count = required(count, "result's count");
    const tasks::Detector& task = required(detector, "detector").task;
    const tasks::Detections found = find(task);
    views.clear();
    for (const auto& [index, score, box] : found.list) {
      views.push_back({static_cast<uint32_t>(index),
                       task.label_of(found, index),
                       score,
                       {box.left, box.top, box.right, box.bottom}});
    }
    result = views.data();
    result_count = views.size();
  };
  return guard(body, detector != nullptr ? detector->preprocessor.path.c_str() : nullptr);
}

}  // namespace
}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

doppio_status doppio_detector_load(const char* path, const doppio_task_options* options,
                                   doppio_detector** detector) {
  const auto body = [&] {
    doppio_detector*& result = required(detector, "result");
    const doppio_task_options given = read_options(options);
    if (given.label_template != nullptr) reject("a detector has no template for its labels");
    std::vector<std::string> labels;
    for (const doppio_string& label : span_of(given.labels, given.label_count, "list of labels"))
      labels.push_back(string_of(label));

    const TaskLoader loader(given.model, given.images, given.loaded);
    tasks::Detector task(loader, loader.locate(&required(path, "path"), hub::Need::kOnnxFile),
                         std::move(labels));
    FileLedger::expect_inputs_unchanged();
    result = new doppio_detector(path, std::move(task), read_options(given.images));
  };
  return guard(body, path);
}

void doppio_detector_release(doppio_detector* detector) { delete detector; }

const doppio_task_info* doppio_detector_get_info(const doppio_detector* detector) {
  return detector != nullptr ? &detector->info : nullptr;
}

const doppio_preprocessor* doppio_detector_get_preprocessor(const doppio_detector* detector) {
  return detector != nullptr ? &detector->preprocessor : nullptr;
}

doppio_status doppio_detect(const doppio_detector* detector, const doppio_tensor* image, double min_score,
                            const doppio_run_options* options, const doppio_detection** detections,
                            size_t* count) {
  return give_detections(detector, detections, count, [&](const tasks::Detector& task) {
    const doppio_run_options given = read_options(options);
    return task.detect(on_host(required(image, "image").value), min_score, resolve(given));
  });
}

doppio_status doppio_detector_decode(const doppio_detector* detector, const doppio_tensor* const* outputs,
                                     size_t output_count, const doppio_placement* placement, uint32_t height,
                                     uint32_t width, double min_score, const doppio_detection** detections,
                                     size_t* count) {
  return give_detections(detector, detections, count, [&](const tasks::Detector& task) {
    Tensors tensors;
    for (const doppio_tensor* output : span_of(outputs, output_count, "list of outputs"))
      tensors.push_back(required(output, "output").value);
    const auto [left, top, right, bottom] = required(placement, "placement").image;
    if (!(left < right && top < bottom) || height == 0 || width == 0)
      reject("the image or its placement is empty");
    return task.decode(
        tensors,
        {{{placement->height, placement->width}, {left, top, right, bottom}}, {height, width}, min_score});
  });
}
