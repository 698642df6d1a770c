// Detecting objects; detect.h has the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_DETECT_HPP_
#define DOPPIO_DETECT_HPP_

#include <doppio/detect.h>
#include <doppio/tasks.hpp>

#include <memory>
#include <string>
#include <vector>

namespace doppio {
inline namespace v1 {

struct Detection {
  std::uint32_t index = 0;
  std::string label;
  double score = 0;
  Box box = {};
};

// Copies share it, and any number of threads may use it at once.
class Detector {
 public:
  static Detector load(const std::string& path, const TaskOptions& options = {}) {
    return Detector(detail::load_task(doppio_detector_load, doppio_detector_release, path, options));
  }

  const doppio_task_info& info() const { return *doppio_detector_get_info(handle()); }
  doppio_detector* handle() const { return handle_.get(); }

  std::vector<Detection> detect(const Tensor& image, double min_score = 0.5,
                                const RunOptions& options = {}) const {
    const doppio_run_options raw = detail::to_c(options);
    return collect(doppio_detect, image.handle(), min_score, &raw);
  }

  // It keeps the detector alive.
  Preprocessor preprocessor() const {
    Preprocessor result;
    result.handle_ = {handle_, const_cast<doppio_preprocessor*>(doppio_detector_get_preprocessor(handle()))};
    return result;
  }

  std::vector<Detection> decode(const Tensors& outputs, const Placement& placement, std::uint32_t height,
                                std::uint32_t width, double min_score = 0.5) const {
    std::vector<const doppio_tensor*> handles;
    handles.reserve(outputs.size());
    for (const Tensors::Entry& output : outputs) handles.push_back(output.tensor.handle());
    return collect(doppio_detector_decode, handles.data(), handles.size(), &placement, height, width,
                   min_score);
  }

 private:
  explicit Detector(std::shared_ptr<doppio_detector> handle) : handle_(std::move(handle)) {}

  template <typename Function, typename... Arguments>
  std::vector<Detection> collect(Function function, Arguments... arguments) const {
    const doppio_detection* found = nullptr;
    std::size_t count = 0;
    detail::check(function(handle(), arguments..., &found, &count));
    std::vector<Detection> detections;
    detections.reserve(count);
    for (const doppio_detection* one = found; one != found + count; ++one)
      detections.push_back({one->index, one->label, one->score, one->box});
    return detections;
  }

  std::shared_ptr<doppio_detector> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_DETECT_HPP_
