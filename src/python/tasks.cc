#include "tasks.h"

#include <doppio/detect.h>
#include <doppio/tasks.h>
#include <doppio/tokenizer.h>
#include <pybind11/stl.h>

namespace doppio::python {
namespace {

// One call of a task. `function` takes the arguments, and then the options and places for its results.
class BatchCall {
 public:
  BatchCall(const py::dict& settings, py::handle progress) : progress_(progress) {
    options_.run = &run_;
    options_.prompt = find_text(settings, "prompt");
    options_.prompt_name = find_text(settings, "prompt_name");
    read(settings, "max_tokens", options_.max_tokens);
    read(settings, "dimensions", options_.dimensions);
    read(settings, "normalize", options_.normalizes);
    options_.user = this;
    if (!progress.is_none()) options_.progress = report;
  }

  template <typename Function, typename... Arguments>
  py::tuple of_texts(Function function, Arguments... arguments) {
    doppio_tensor* rows = nullptr;
    doppio_tensor* lengths = nullptr;
    call_([&] { return function(arguments..., &options_, &rows, &lengths); });
    return py::make_tuple(Tensor(rows), Tensor(lengths));
  }

  template <typename Function, typename Task>
  Tensor of_images(Function function, const Task* task, const py::list& images) {
    std::vector<const doppio_tensor*> handles;
    for (const py::handle image : images) handles.push_back(image.cast<const Tensor&>().get());
    doppio_tensor* rows = nullptr;
    call_([&] { return function(task, handles.data(), handles.size(), &options_, &rows); });
    return Tensor(rows);
  }

 private:
  static int report(void* user, size_t done) {
    BatchCall& self = *static_cast<BatchCall*>(user);
    return self.call_.call_back([&] { call_python(self.progress_, done); });
  }

  py::handle progress_;
  Call call_;
  doppio_run_options run_ = call_.run_options();
  doppio_batch_options options_ = zeroed<doppio_batch_options>();
};

template <typename Object, auto kLoad, auto kRelease, auto kGetInfo>
struct Task {
  Task(const std::string& path, const py::dict& settings, const py::list& labels) {
    const doppio_model_options model = read_model_options(settings);
    auto images = zeroed<doppio_preprocessor_options>();
    images.notice = Notices::post;
    images.memory_limit = model.memory_limit;
    const std::vector<doppio_string> views = view_strings(labels);
    auto options = zeroed<doppio_task_options>();
    options.model = &model;
    options.images = &images;
    options.labels = views.data();
    options.label_count = views.size();
    options.label_template = find_text(settings, "label_template");
    handle.create([&](Object** result) { return kLoad(path.c_str(), &options, result); });
  }

  py::tuple describe() const {
    const doppio_task_info& info = *kGetInfo(handle.get());
    py::list labels;
    for (size_t index = 0; index < info.label_count; ++index) labels.append(to_str(info.labels[index]));
    return py::make_tuple(info.takes_text != 0, info.takes_images != 0, info.max_tokens, labels);
  }

  Handle<Object, kRelease> handle;
};

using Embedder =
    Task<doppio_embedder, doppio_embedder_load, doppio_embedder_release, doppio_embedder_get_info>;
using Classifier =
    Task<doppio_classifier, doppio_classifier_load, doppio_classifier_release, doppio_classifier_get_info>;
using Detector =
    Task<doppio_detector, doppio_detector_load, doppio_detector_release, doppio_detector_get_info>;

py::tuple embed_texts(const Embedder& self, const py::list& texts, const py::dict& settings,
                      py::handle progress) {
  return BatchCall(settings, progress)
      .of_texts(doppio_embed_texts, self.handle.get(), view_strings(texts).data(), texts.size());
}

Tensor embed_images(const Embedder& self, const py::list& images, const py::dict& settings) {
  return BatchCall(settings, py::none()).of_images(doppio_embed_images, self.handle.get(), images);
}

// `seconds` is empty, or as long as `texts`.
py::tuple classify_texts(const Classifier& self, const py::list& texts, const py::list& seconds,
                         const py::dict& settings, py::handle progress) {
  return BatchCall(settings, progress)
      .of_texts(doppio_classify_texts, self.handle.get(), view_strings(texts).data(),
                seconds.size() == texts.size() ? view_strings(seconds).data() : nullptr, texts.size());
}

Tensor classify_images(const Classifier& self, const py::list& images) {
  return BatchCall(py::dict(), py::none()).of_images(doppio_classify_images, self.handle.get(), images);
}

py::tuple rerank(const Classifier& self, std::string_view query, const py::list& texts,
                 const py::dict& settings, py::handle progress) {
  return BatchCall(settings, progress)
      .of_texts(doppio_rerank, self.handle.get(), doppio_string{query.data(), query.size()},
                view_strings(texts).data(), texts.size());
}

py::list detect(const Detector& self, const Tensor& image, double min_score) {
  const doppio_detection* found = nullptr;
  size_t count = 0;
  Call call;
  const doppio_run_options options = call.run_options();
  call([&] { return doppio_detect(self.handle.get(), image.get(), min_score, &options, &found, &count); });
  // Making a Python object may run code that detects again on this thread.
  const std::vector<doppio_detection> kept(found, found + count);
  py::list detections;
  for (const auto& [index, label, score, box] : kept)
    detections.append(py::make_tuple(index, to_str(label), score,
                                     py::make_tuple(box.left, box.top, box.right, box.bottom)));
  return detections;
}

class Tokenizer {
 public:
  explicit Tokenizer(const std::string& path) {
    handle_.create([&](doppio_tokenizer** result) { return doppio_tokenizer_load(path.c_str(), result); });
  }

  py::tuple describe() const {
    const doppio_tokenizer_info& info = *doppio_tokenizer_get_info(handle_.get());
    return py::make_tuple(info.vocabulary_size, info.pad_token, info.max_tokens);
  }

  // One text, or a pair.
  py::tuple encode(const py::list& texts) const {
    const std::vector<doppio_string> views = view_strings(texts);
    doppio_tensor* tokens = nullptr;
    doppio_tensor* types = nullptr;
    Call()([&, first = views.at(0)] {
      return doppio_tokenizer_encode(handle_.get(), first, views.size() > 1 ? &views[1] : nullptr, &tokens,
                                     &types);
    });
    return py::make_tuple(Tensor(tokens), Tensor(types));
  }

  Tensor decode(const std::vector<int32_t>& tokens) const {
    return Tensor::make(doppio_tokenizer_decode, handle_.get(), tokens.data(), tokens.size());
  }

 private:
  Handle<doppio_tokenizer, doppio_tokenizer_release> handle_;
};

}  // namespace

void bind_tasks(py::module_& module) {
  const auto from_path = py::init<const std::string&, const py::dict&, const py::list&>();
  py::class_<Embedder>(module, "Embedder", py::module_local())
      .def(from_path)
      .def("describe", &Embedder::describe)
      .def("embed_texts", embed_texts)
      .def("embed_images", embed_images);
  py::class_<Classifier>(module, "Classifier", py::module_local())
      .def(from_path)
      .def("describe", &Classifier::describe)
      .def("classify_texts", classify_texts)
      .def("classify_images", classify_images)
      .def("rerank", rerank);
  py::class_<Detector>(module, "Detector", py::module_local())
      .def(from_path)
      .def("describe", &Detector::describe)
      .def("detect", detect);
  py::class_<Tokenizer>(module, "Tokenizer", py::module_local())
      .def(py::init<const std::string&>())
      .def("describe", &Tokenizer::describe)
      .def("encode", &Tokenizer::encode)
      .def("decode", &Tokenizer::decode);
}

}  // namespace doppio::python
