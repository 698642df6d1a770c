// doppio._native: the C API's models, as plainly as can be. The package around it makes them Python's.
#include <doppio/conversation.h>
#include <doppio/engine.h>
#include <doppio/hub.h>
#include <doppio/quantize.h>
#include <pybind11/stl.h>

#include "options.h"
#include "tasks.h"
#include "tensor.h"
#include "training.h"
#include "transcription.h"

namespace doppio::python {
namespace {

using Tokens = std::vector<int32_t>;

// ---- Options ----

doppio_generation_options read_generation_options(const py::dict& settings) {
  auto options = zeroed<doppio_generation_options>();
  read(settings, "max_tokens", options.max_tokens);
  read(settings, "temperature", options.temperature);
  read(settings, "top_k", options.top_k);
  read(settings, "top_p", options.top_p);
  read(settings, "min_p", options.min_p);
  read(settings, "repeat_penalty", options.repeat_penalty);
  read(settings, "presence_penalty", options.presence_penalty);
  read(settings, "frequency_penalty", options.frequency_penalty);
  read(settings, "penalty_window", options.penalty_window);
  read(settings, "seed", options.seed);
  read(settings, "ignore_end", options.ignore_end);
  read(settings, "spares_prompt", options.spares_prompt);
  read(settings, "group", options.group);
  options.cache_key = find_text(settings, "cache_key");
  return options;
}

// ---- ONNX models and engines ----

class Model {
 public:
  Model(const std::string& path, const py::dict& settings) {
    const doppio_model_options options = read_model_options(settings);
    handle_.create([&](doppio_model** model) { return doppio_model_load(path.c_str(), &options, model); });
  }

  py::tuple describe() const {
    const char* engine = doppio_model_engine(handle_.get());
    return py::make_tuple(list_ports(doppio_model_input), list_ports(doppio_model_output),
                          doppio_model_device(handle_.get()), doppio_model_threads(handle_.get()),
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

  // `outputs` has a tensor to write to, or None, for each output. The new tensors replace the Nones.
  void run(const py::dict& inputs, const py::list& outputs, uintptr_t stream, bool on_device,
           py::handle cancelled) const {
    const std::vector<doppio_input> given = view_named<doppio_input>(inputs);
    std::vector<doppio_tensor*> results;
    for (const py::handle output : outputs) {
      results.push_back(output.is_none() ? nullptr : output.cast<const Tensor&>().get());
    }

    Call call(cancelled);
    doppio_run_options options = call.run_options();
    options.stream = reinterpret_cast<void*>(stream);
    options.outputs_on_device = on_device ? 1 : 0;
    call([&] {
      return doppio_model_run(handle_.get(), given.data(), given.size(), results.data(), results.size(),
                              &options);
    });
    for (size_t index = 0; index < results.size(); ++index) {
      if (outputs[index].is_none()) outputs[index] = Tensor(results[index]);
    }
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

// ---- Language models ----

class Generation {
 public:
  // `start` takes the options and the place for the result.
  template <typename Start>
  Generation(py::object model, const py::dict& settings, const py::list& stops, Start start)
      : model_(std::move(model)) {
    const std::vector<doppio_string> views = view_strings(stops);
    doppio_generation_options options = read_generation_options(settings);
    options.stops = views.data();
    options.stop_count = views.size();
    handle_.create([&](doppio_generation** generation) { return start(&options, generation); });
  }

  // Python's signal handlers may raise as soon as this returns, so the piece goes where it cannot be lost.
  void advance(py::list& pieces) const {
    const doppio_piece* piece = nullptr;
    Call call;
    const doppio_run_options options = call.run_options();
    call([&] { return doppio_generation_next(handle_.get(), &options, &piece); });
    if (piece == nullptr) throw py::stop_iteration();
    pieces.append(py::make_tuple(piece->token, to_str(piece->text.data, piece->text.size),
                                 static_cast<int>(piece->finish)));
  }

 private:
  py::object model_;  // It is released after the generation.
  Handle<doppio_generation, doppio_generation_release> handle_;
};

class LanguageModel {
 public:
  LanguageModel(const std::string& path, const py::dict& settings) {
    const doppio_model_options model = read_model_options(settings);
    auto options = zeroed<doppio_language_options>();
    read(settings, "cache_dtype", options.cache_dtype);
    options.adapter = find_text(settings, "adapter");
    options.projector = find_text(settings, "projector");
    read(settings, "context", options.context);
    read(settings, "batch", options.batch);
    read(settings, "memory_share", options.memory_share);
    options.model = &model;
    handle_.create([&](doppio_language_model** result) {
      return doppio_language_model_load(path.c_str(), &options, result);
    });
  }

  py::tuple describe() const {
    const doppio_language_info& info = *doppio_language_model_get_info(handle_.get());
    return py::make_tuple(to_str(info.architecture), info.parameter_count, info.weight_bytes,
                          info.vocabulary_size, info.trained_context, info.context, info.cache_bytes,
                          info.has_chat_template != 0, info.threads, info.takes_images != 0);
  }

  Tensor encode(std::string_view text) const {
    return compute(Call(), doppio_language_model_encode, doppio_string{text.data(), text.size()});
  }

  Tensor decode(const Tokens& tokens) const {
    return compute(Call(), doppio_language_model_decode, tokens.data(), tokens.size());
  }

  Tensor logits(const Tokens& tokens, size_t first) const {
    Call call;
    const doppio_run_options options = call.run_options();
    return compute(call, doppio_language_model_logits, tokens.data(), tokens.size(), first, &options);
  }

  py::tuple perplexity(const Tokens& tokens, const py::dict& settings, py::handle progress) const {
    const auto fields = [](const doppio_perplexity& figures) {
      return py::make_tuple(figures.perplexity, figures.chunks, figures.total_chunks, figures.scored_tokens);
    };
    Call call;
    auto report = [&](const doppio_perplexity& now) {
      return call.call_back([&] { call_python(progress, fields(now)); });
    };
    const doppio_run_options run = call.run_options();
    auto options = zeroed<doppio_perplexity_options>();
    options.run = &run;
    read(settings, "chunk_length", options.chunk_length);
    read(settings, "max_chunks", options.max_chunks);
    options.progress = [](void* user, const doppio_perplexity* now) {
      return (*static_cast<decltype(report)*>(user))(*now);
    };
    options.user = &report;

    const doppio_perplexity* result = nullptr;
    call([&] {
      return doppio_language_model_perplexity(handle_.get(), tokens.data(), tokens.size(), &options, &result);
    });
    return fields(*result);
  }

  static Generation start(const py::object& self, const Tokens& prompt, const py::dict& settings,
                          const py::list& stops) {
    const doppio_language_model* model = self.cast<const LanguageModel&>().handle();
    return {self, settings, stops, [&](const doppio_generation_options* options, doppio_generation** result) {
              return doppio_generation_start(model, prompt.data(), prompt.size(), options, result);
            }};
  }

  const doppio_language_model* handle() const { return handle_.get(); }

 private:
  template <typename Caller, typename Function, typename... Arguments>
  Tensor compute(Caller&& call, Function function, Arguments... arguments) const {
    doppio_tensor* result = nullptr;
    call([&] { return function(handle_.get(), arguments..., &result); });
    return Tensor(result);
  }

  Handle<doppio_language_model, doppio_language_model_release> handle_;
};

class Prompt {
 public:
  // A part is a bytes object or an image.
  Prompt(py::object model, const std::vector<std::pair<std::string, py::list>>& turns,
         const std::string& cache_key)
      : model_(std::move(model)) {
    Handle<doppio_conversation, doppio_conversation_release> conversation;
    conversation.create(doppio_conversation_create);
    for (const auto& [role, parts] : turns) {
      check(doppio_conversation_add_message(conversation.get(), role.c_str()));
      for (const py::handle part : parts) add_part(conversation.get(), part);
    }

    Call call;
    const doppio_run_options run = call.run_options();
    auto options = zeroed<doppio_prompt_options>();
    options.run = &run;
    options.cache_key = cache_key.c_str();
    const doppio_language_model* language = model_.cast<const LanguageModel&>().handle();
    handle_.create(
        [&](doppio_prompt** result) {
          return doppio_prompt_create(language, conversation.get(), &options, result);
        },
        call);
  }

  Tensor tokens() const { return Tensor::make(doppio_prompt_tokens, handle_.get()); }

  Tensor logits(size_t first) const {
    Call call;
    const doppio_run_options options = call.run_options();
    doppio_tensor* result = nullptr;
    call([&] { return doppio_prompt_logits(handle_.get(), first, &options, &result); });
    return Tensor(result);
  }

  Generation start(const py::dict& settings, const py::list& stops) const {
    return {model_, settings, stops,
            [&](const doppio_generation_options* options, doppio_generation** result) {
              return doppio_prompt_generate(handle_.get(), options, result);
            }};
  }

 private:
  static void add_part(doppio_conversation* conversation, py::handle part) {
    if (!py::isinstance<py::bytes>(part))
      return check(doppio_conversation_add_image(conversation, part.cast<const Tensor&>().get()));
    const auto words = part.cast<std::string_view>();
    check(doppio_conversation_add_text(conversation, {words.data(), words.size()}));
  }

  py::object model_;  // It is released after the prompt.
  Handle<doppio_prompt, doppio_prompt_release> handle_;
};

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
  std::vector<std::tuple<std::string, std::string, bool>> devices;
  const auto visit = [](void* user, const doppio_device* device) {
    static_cast<decltype(devices)*>(user)->emplace_back(device->name, device->description,
                                                        device->is_available != 0);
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
  bind_media(module);
  bind_tasks(module);
  bind_training(module);
  bind_transcription(module);
  py::class_<Model>(module, "Model", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def("describe", &Model::describe)
      .def("load_inputs", &Model::load_inputs)
      .def("run", &Model::run)
      .def("check_rows", &Model::check_rows);
  py::class_<Generation>(module, "Generation", py::module_local()).def("advance", &Generation::advance);
  py::class_<LanguageModel>(module, "LanguageModel", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def("describe", &LanguageModel::describe)
      .def("encode", &LanguageModel::encode)
      .def("decode", &LanguageModel::decode)
      .def("logits", &LanguageModel::logits)
      .def("perplexity", &LanguageModel::perplexity)
      .def("start", &LanguageModel::start);
  py::class_<Prompt>(module, "Prompt", py::module_local())
      .def(py::init<py::object, const std::vector<std::pair<std::string, py::list>>&, const std::string&>())
      .def("tokens", &Prompt::tokens)
      .def("logits", &Prompt::logits)
      .def("start", &Prompt::start);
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
