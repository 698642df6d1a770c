// Images, sound and video.
#include <pybind11/stl.h>

#include "tasks.h"

namespace doppio::python {
namespace {

template <typename Function, typename... Arguments>
Tensor decoded(Function function, Arguments... arguments) {
  doppio_tensor* result = nullptr;
  Call()([&] { return function(arguments..., &result); });
  return Tensor(result);
}

doppio_stream_options stream_options(uint64_t memory_limit) {
  return {sizeof(doppio_stream_options), Notices::post, nullptr, memory_limit};
}

class Video {
 public:
  Video(const std::string& path, uint64_t memory_limit) {
    const doppio_stream_options options = stream_options(memory_limit);
    handle_.create([&](doppio_video** result) { return doppio_video_open(path.c_str(), &options, result); });
  }

  py::object next() const {
    doppio_tensor* image = nullptr;
    double seconds = 0;
    Call()([&] { return doppio_video_next(handle_.get(), &image, &seconds); });
    return image != nullptr ? py::object(py::make_tuple(Tensor(image), seconds)) : py::none();
  }

 private:
  Handle<doppio_video, doppio_video_release> handle_;
};

// A doppio.Port's name, type, sizes and description.
struct PortFields {
  explicit PortFields(const py::tuple& fields)
      : shape(fields[2].cast<std::optional<std::vector<int64_t>>>()),
        port{text_of(fields[0]),
             static_cast<doppio_dtype>(fields[1].cast<int>()),
             shape ? std::ssize(*shape) : -1,
             shape ? shape->data() : nullptr,
             nullptr,
             0,
             text_of(fields[3]),
             {},
             {},
             {}} {}

  std::optional<std::vector<int64_t>> shape;
  doppio_port port;
};

class Preprocessor {
 public:
  Preprocessor(const std::string& path, const py::dict& settings) {
    std::optional<std::array<float, 3>> mean;
    std::optional<std::array<float, 3>> deviation;
    read(settings, "mean", mean);
    read(settings, "std", deviation);
    auto options = zeroed<doppio_preprocessor_options>();
    options.mean = mean ? mean->data() : nullptr;
    options.deviation = deviation ? deviation->data() : nullptr;
    options.notice = Notices::post;
    read(settings, "height", options.height);
    read(settings, "width", options.width);
    read(settings, "fit", options.fit);
    read(settings, "filter", options.filter);
    read(settings, "crop", options.crop_fraction);
    read(settings, "rescale", options.rescale);
    read(settings, "bgr", options.is_bgr);
    read(settings, "sample_rate", options.sample_rate);
    read(settings, "memory_limit", options.memory_limit);
    handle_.create([&](doppio_preprocessor** result) {
      return doppio_preprocessor_load(path.c_str(), &options, result);
    });
  }

  const doppio_preprocessor* get() const { return handle_.get(); }

  py::tuple describe() const {
    const doppio_preprocessor_info& info = *doppio_preprocessor_get_info(get());
    py::list labels;
    for (size_t index = 0; index < info.label_count; ++index) labels.append(to_str(info.labels[index]));
    return py::make_tuple(labels, info.sample_rate);
  }

  Tensor image(const Tensor& pixels, const py::tuple& fields) const {
    const PortFields wanted(fields);
    doppio_tensor* input = nullptr;
    Call()([&] { return doppio_preprocessor_image(get(), pixels.get(), &wanted.port, &input, nullptr); });
    return Tensor(input);
  }

  Tensor audio(const std::string& path, const py::tuple& fields) const {
    const PortFields wanted(fields);
    return decoded(doppio_preprocessor_audio, get(), path.c_str(), &wanted.port);
  }

 private:
  Handle<doppio_preprocessor, doppio_preprocessor_release> handle_;
};

}  // namespace

const doppio_preprocessor* preprocessor_of(py::handle object) {
  return object.cast<const Preprocessor&>().get();
}

void bind_media(py::module_& module) {
  py::class_<Video>(module, "Video", py::module_local())
      .def(py::init<const std::string&, uint64_t>())
      .def("next", &Video::next);
  py::class_<Preprocessor>(module, "Preprocessor", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def("describe", &Preprocessor::describe)
      .def("image", &Preprocessor::image)
      .def("audio", &Preprocessor::audio);
  module
      .def("load_image",
           [](const std::string& path, uint64_t limit) {
             return decoded(doppio_image_load_within, path.c_str(), limit);
           })
      .def("save_image",
           [](const std::string& path, const Tensor& image) {
             Call()([&] { return doppio_image_save(path.c_str(), image.get()); });
           })
      .def("load_audio",
           [](const std::string& path, uint32_t rate, uint32_t channels, uint64_t limit) {
             const doppio_stream_options options = stream_options(limit);
             return decoded(doppio_audio_load, path.c_str(), rate, channels, &options);
           })
      .def("save_audio", [](const std::string& path, const Tensor& sound, uint32_t rate) {
        Call()([&] { return doppio_audio_save(path.c_str(), sound.get(), rate); });
      });
}

}  // namespace doppio::python
