// doppio._native: the C API's models, as plainly as can be. The package around it makes them Python's.
#include <doppio/engine.h>
#include <doppio/hub.h>
#include <doppio/language.h>
#include <doppio/quantize.h>
#include <pybind11/stl.h>

#include "arrays.h"
#include "composition.h"
#include "language.h"
#include "options.h"
#include "tasks.h"
#include "tensor.h"
#include "training.h"
#include "transcription.h"
#include "voice.h"

namespace doppio::python {
namespace {

// ---- ONNX models and engines ----

class Model {
 public:
  Model(const std::string& path, const py::dict& settings) {
    const doppio_model_options options = read_model_options(settings);
    handle_.create([&](doppio_model** model) { return doppio_model_load(path.c_str(), &options, model); });
  }

  // `parts` has the members of doppio_source, with dicts for its two lists.
  Model(const py::dict& parts, const py::dict& settings) {
    const doppio_model_options options = read_model_options(settings);
    const std::vector<doppio_input> weights = view_named<doppio_input>(parts["weights"]);
    std::vector<doppio_data_file> files;
    for (const auto [location, contents] : parts["files"].cast<py::dict>()) {
      const doppio_tensor* bytes = contents.cast<const Tensor&>().get();
      files.push_back({text_of(location), doppio_tensor_data(bytes), doppio_tensor_byte_count(bytes)});
    }
    const char* data = find_text(parts, "data");
    const doppio_source source = {sizeof source,
                                  find_text(parts, "path"),
                                  data,
                                  data != nullptr ? py::len(parts["data"]) : 0,
                                  files.data(),
                                  files.size(),
                                  find_text(parts, "folder"),
                                  weights.data(),
                                  weights.size()};
    handle_.create([&](doppio_model** model) { return doppio_model_load_from(&source, &options, model); });
  }

  py::tuple metadata() const {
    const doppio_metadata& found = *doppio_model_metadata(handle_.get());
    const auto str_of = [](const doppio_string& text) { return to_str(text.data, text.size); };
    const py::dict properties;
    for (size_t index = 0; index < found.property_count; ++index)
      properties[str_of(found.properties[index].key)] = str_of(found.properties[index].value);
    return py::make_tuple(str_of(found.producer_name), str_of(found.producer_version), str_of(found.domain),
                          str_of(found.description), str_of(found.graph_name),
                          str_of(found.graph_description), found.version, properties);
  }

  py::tuple describe() const {
    const char* engine = doppio_model_engine(handle_.get());
    return py::make_tuple(list_ports(doppio_model_input), list_ports(doppio_model_output),
                          list_ports(doppio_model_default), doppio_model_device(handle_.get()),
                          doppio_model_threads(handle_.get()),
                          engine != nullptr ? py::object(py::bytes(engine)) : py::none());
  }

  // A tensor, or None, for each input.
  py::list load_inputs(const std::string& path, uint64_t memory_limit) const {
    std::vector<doppio_tensor*> tensors(doppio_model_input_count(handle_.get()));
    Call()(
        [&] { return doppio_model_load_inputs(handle_.get(), path.c_str(), memory_limit, tensors.data()); });
    py::list inputs;
    for (doppio_tensor* tensor : tensors)
      inputs.append(tensor != nullptr ? py::cast(Tensor(tensor)) : py::none());
    return inputs;
  }

  // `names` is empty, or has the bytes of those wanted. `targets` is empty, or has for each output a tensor
  // to write to, or None. The result has a Tensor for each output or, without `as_tensors`, Python's value;
  // but None for one that had a target.
  py::list run(const py::dict& inputs, py::handle convert, const py::tuple& names, const py::tuple& targets,
               uintptr_t stream, bool as_tensors, py::handle cancelled) const {
    const Arrays::Inputs given(arrays_, inputs, convert);
    std::vector<const char*> wanted;
    for (const py::handle name : names) wanted.push_back(text_of(name));
    std::vector<doppio_tensor*> results(wanted.empty() ? doppio_model_output_count(handle_.get())
                                                       : wanted.size());
    const auto has_target = [&](size_t index) { return index < targets.size() && !targets[index].is_none(); };
    for (size_t index = 0; index < results.size(); ++index)
      results[index] = has_target(index) ? targets[index].cast<const Tensor&>().get() : nullptr;

    Call call(cancelled);
    doppio_run_options options = call.run_options();
    options.stream = reinterpret_cast<void*>(stream);
    options.outputs_on_device = as_tensors && stream != 0 ? 1 : 0;
    options.output_names = wanted.data();
    options.output_name_count = wanted.size();
    call([&] {
      return doppio_model_run(handle_.get(), given.list().data(), given.list().size(), results.data(),
                              results.size(), &options);
    });

    std::vector<Tensor> made;
    made.reserve(results.size());
    for (size_t index = 0; index < results.size(); ++index)
      made.emplace_back(has_target(index) ? nullptr : results[index]);
    py::list values(made.size());
    for (size_t index = 0; index < made.size(); ++index) {
      values[index] = has_target(index) ? py::none()
                      : as_tensors      ? py::cast(std::move(made[index]))
                                        : arrays_.to_python(std::move(made[index]));
    }
    return values;
  }

  void check_rows(const py::dict& inputs) const {
    const std::vector<doppio_input> given = view_named<doppio_input>(inputs);
    Call()([&] { return doppio_model_check_rows(handle_.get(), given.data(), given.size()); });
  }

 private:
  py::list list_ports(const doppio_port* (*port_at)(const doppio_model*, size_t)) const {
    py::list ports;
    while (const doppio_port* port = port_at(handle_.get(), ports.size())) ports.append(describe_port(*port));
    return ports;
  }

  Arrays arrays_;
  Handle<doppio_model, doppio_model_release> handle_;
};

// C structs that point into a list of dictionaries.
struct Samples {
  explicit Samples(const py::list& samples) {
    for (const py::handle sample : samples) {
      inputs.push_back(view_named<doppio_input>(sample.cast<py::dict>()));
      views.push_back({inputs.back().data(), inputs.back().size()});
    }
  }

  std::vector<std::vector<doppio_input>> inputs;
  std::vector<doppio_sample> views;
};

py::bytes build(const std::string& path, const py::dict& settings, const py::list& given, bool force,
                py::handle progress) {
  const Samples samples(given);
  Call call;
  auto report = [&](double fraction) {
    return call.call_back([&] {
      if (!progress.is_none()) call_python(progress, fraction);
    });
  };
  const doppio_model_options model = read_model_options(settings);
  auto options = zeroed<doppio_build_options>();
  options.model = &model;
  options.samples = samples.views.data();
  options.sample_count = samples.views.size();
  options.force = force ? 1 : 0;
  options.progress = [](void* user, double fraction) {
    return (*static_cast<decltype(report)*>(user))(fraction);
  };
  options.user = &report;

  const doppio_build_result* result = nullptr;
  call([&] { return doppio_build(path.c_str(), &options, &result); });
  return result->path;
}

void quantize(const std::string& path, const std::string& output_path, const py::dict& settings,
              const py::list& given, py::handle progress) {
  const Samples samples(given);
  Call call;
  auto report = [&](const doppio_quantize_progress& now) {
    return call.call_back([&] {
      if (now.tensor == nullptr) return call_python(progress, now.fraction);
      return call_python(progress, now.fraction, to_str(now.tensor), now.type, now.weights, now.bytes,
                         now.error);
    });
  };
  const doppio_model_options model = read_model_options(settings);
  auto options = zeroed<doppio_quantize_options>();
  options.model = &model;
  options.samples = samples.views.data();
  options.sample_count = samples.views.size();
  options.type = find_text(settings, "type");
  options.imatrix = find_text(settings, "imatrix");
  options.adapter = find_text(settings, "adapter");
  read(settings, "bits_per_weight", options.bits_per_weight);
  read(settings, "max_error", options.max_error);
  options.progress = [](void* user, const doppio_quantize_progress* now) {
    return (*static_cast<decltype(report)*>(user))(*now);
  };
  options.user = &report;
  call([&] { return doppio_quantize(path.c_str(), output_path.c_str(), &options); });
}

void write_imatrix(const std::string& path, const std::string& text, const std::string& output_path,
                   const py::dict& settings, py::handle progress) {
  Call call;
  auto report = [&](uint64_t chunks, uint64_t total_chunks) {
    return call.call_back([&] { call_python(progress, chunks, total_chunks); });
  };
  const doppio_model_options model = read_model_options(settings);
  auto options = zeroed<doppio_imatrix_options>();
  options.model = &model;
  read(settings, "chunk_length", options.chunk_length);
  read(settings, "max_chunks", options.max_chunks);
  options.progress = [](void* user, uint64_t chunks, uint64_t total_chunks) {
    return (*static_cast<decltype(report)*>(user))(chunks, total_chunks);
  };
  options.user = &report;
  call([&] {
    return doppio_write_imatrix(path.c_str(), {text.data(), text.size()}, output_path.c_str(), &options);
  });
}

// `progress` says whether to stop.
py::bytes pull(const std::string& name, int need, py::handle progress) {
  Call call;
  auto report = [&](const doppio_download& now) {
    bool stops = false;
    const int has_raised = call.call_back(
        [&] { stops = is_true(call_python(progress, to_str(now.file), now.done, now.total)); });
    return stops ? 1 : has_raised;
  };
  auto options = zeroed<doppio_pull_options>();
  options.need = static_cast<doppio_need>(need);
  options.notice = Notices::post;
  options.progress = [](void* user, const doppio_download* now) {
    return (*static_cast<decltype(report)*>(user))(*now);
  };
  options.user = &report;

  const doppio_local_model* model = nullptr;
  call([&] { return doppio_pull(name.c_str(), &options, &model); });
  return model->path;
}

// Whether it has a language model's safetensors or GGUF weights, and no ONNX file.
bool is_only_a_language_model(const std::string& path) {
  auto options = zeroed<doppio_pull_options>();
  options.need = DOPPIO_NEED_ONNX_FILE;
  options.notice = Notices::post;
  options.progress = Call::watch_download;
  bool result = false;
  Call()([&] {
    const doppio_local_model* model = nullptr;
    const doppio_status status = doppio_resolve_model(path.c_str(), &options, &model);
    result = status == DOPPIO_OK && doppio_is_language_model(std::string(model->path).c_str()) != 0;
    return status;
  });
  return result;
}

// ---- This build and this machine ----

py::tuple describe_build() {
  const doppio_info* info = nullptr;
  check(doppio_get_info(&info));
  py::dict use;
  for (size_t index = 0; index < info->switch_count; ++index) {
    use[info->switches[index].use_flag] = info->switches[index].is_enabled != 0;
  }
  return py::make_tuple(info->version, use, info->cuda_archs, to_str(info->cpu_name), info->cpu_features,
                        info->cpu_isa, info->cpu_floor, info->default_threads);
}

auto list_devices() {
  std::vector<std::tuple<std::string, std::string, bool, bool>> devices;
  const auto visit = [](void* user, const doppio_device* device) {
    static_cast<decltype(devices)*>(user)->emplace_back(device->name, device->description,
                                                        device->is_available != 0, device->is_best != 0);
  };
  Call()([&] { return doppio_list_devices(visit, &devices); });
  return devices;
}

}  // namespace
}  // namespace doppio::python

PYBIND11_MODULE(_native, module) {
  using namespace doppio::python;
  Shutdown::watch();
  bind_tensor(module);
  bind_language(module);
  bind_media(module);
  bind_tasks(module);
  bind_training(module);
  bind_composition(module);
  bind_transcription(module);
  bind_voice(module);
  py::class_<Model>(module, "Model", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def(py::init<const py::dict&, const py::dict&>())
      .def("metadata", &Model::metadata)
      .def("describe", &Model::describe)
      .def("load_inputs", &Model::load_inputs)
      .def("run", &Model::run)
      .def("check_rows", &Model::check_rows);
  module.def("build", build)
      .def("pull", pull)
      .def("quantize", quantize)
      .def("write_imatrix", write_imatrix)
      .def("is_only_a_language_model", is_only_a_language_model)
      .def("info", describe_build)
      .def("devices", list_devices)
      .def("take_notices", Notices::take);
  module.attr("version") = DOPPIO_VERSION;
}
