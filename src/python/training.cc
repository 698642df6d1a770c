#include "training.h"

#include <doppio/language.h>
#include <doppio/network.h>
#include <doppio/train.h>
#include <pybind11/stl.h>

#include "options.h"
#include "tasks.h"

namespace doppio::python {
namespace {

// ---- Networks ----

// To Python, a value is its position in the network's list. The GIL keeps threads apart.
class Network {
 public:
  explicit Network(const py::dict& settings) {
    auto options = zeroed<doppio_network_options>();
    read(settings, "seed", options.seed);
    handle_.create([&](doppio_network** network) { return doppio_network_create(&options, network); });
  }

  size_t add_input(const std::string& name, int dtype, const std::vector<int64_t>& shape,
                   const py::list& dim_names) {
    std::vector<const char*> names(shape.size());
    for (size_t axis = 0; axis < names.size(); ++axis) names[axis] = text_of(dim_names[axis]);
    return add(doppio_network_add_input, name.c_str(), static_cast<doppio_dtype>(dtype), shape.data(),
               names.data(), shape.size());
  }

  size_t add_constant(const Tensor& tensor) { return add(doppio_network_add_constant, tensor.get()); }

  size_t add_parameter(const std::string& name, const Tensor& tensor) {
    return add(doppio_network_add_parameter, name.c_str(), tensor.get());
  }

  // Gives the first of its outputs, which the others follow.
  size_t add_operator(const std::string& op, const py::list& inputs, const py::dict& attributes,
                      size_t count) {
    std::vector<const doppio_value*> operands;
    for (const py::handle input : inputs)
      operands.push_back(input.is_none() ? nullptr : values_.at(input.cast<size_t>()));
    const std::vector<doppio_attribute> views = view_named<doppio_attribute>(attributes);
    std::vector<const doppio_value*> outputs(count);
    check(doppio_network_add_operator(handle_.get(), op.c_str(), operands.data(), operands.size(),
                                      views.data(), views.size(), outputs.data(), count));
    values_.insert(values_.end(), outputs.begin(), outputs.end());
    return values_.size() - count;
  }

  size_t add_layer(const std::string& kind, size_t input, const py::dict& options) {
    const std::vector<doppio_attribute> views = view_named<doppio_attribute>(options);
    return add(doppio_network_add_layer, kind.c_str(), &values_.at(input), size_t{1}, views.data(),
               views.size());
  }

  void add_output(const std::string& name, size_t value) {
    check(doppio_network_add_output(handle_.get(), name.c_str(), values_.at(value)));
  }

  py::object describe(size_t value) const { return describe_port(*doppio_value_port(values_.at(value))); }
  void save(const std::string& path) const { check(doppio_network_save(handle_.get(), path.c_str())); }

 private:
  template <typename Function, typename... Arguments>
  size_t add(Function function, Arguments... arguments) {
    const doppio_value* value = nullptr;
    check(function(handle_.get(), arguments..., &value));
    values_.push_back(value);
    return values_.size() - 1;
  }

  Handle<doppio_network, doppio_network_release> handle_;
  std::vector<const doppio_value*> values_;
};

// ---- Training ----

class Ranks {
 public:
  Ranks() { handle_.create(doppio_ranks_join); }

  doppio_ranks* get() const { return handle_.get(); }
  py::tuple describe() const { return py::make_tuple(doppio_ranks_count(get()), doppio_ranks_index(get())); }

 private:
  Handle<doppio_ranks, doppio_ranks_release> handle_;
};

// One call of a function that trains. `observer` takes the report's figures, with the losses and the epochs
// that are new to it: after each step if `follows`, and at the end.
class Training {
 public:
  Training(const py::dict& settings, py::handle observer, bool follows)
      : model_(read_model_options(settings)),
        frozen_(find_texts(settings, "frozen")),
        labels_(find_texts(settings, "labels")),
        observer_(observer),
        follows_(follows) {
    options_.model = &model_;
    options_.frozen = frozen_.data();
    options_.frozen_count = frozen_.size();
    options_.labels = labels_.data();
    options_.label_count = labels_.size();
    options_.checkpoint = find_text(settings, "checkpoint");
    options_.progress = on_step;
    options_.user = this;
    if (settings.contains("preprocessor")) options_.preprocessor = preprocessor_of(settings["preprocessor"]);
    if (settings.contains("ranks")) options_.ranks = settings["ranks"].cast<const Ranks&>().get();
    read(settings, "epochs", options_.epochs);
    read(settings, "batch_size", options_.batch_size);
    read(settings, "accumulate", options_.accumulate);
    read(settings, "loss", options_.loss);
    read(settings, "optimizer", options_.optimizer);
    read(settings, "schedule", options_.schedule);
    read(settings, "in_order", options_.in_order);
    read(settings, "learning_rate", options_.learning_rate);
    read(settings, "momentum", options_.momentum);
    read(settings, "weight_decay", options_.weight_decay);
    read(settings, "clip_norm", options_.clip_norm);
    read(settings, "warmup_steps", options_.warmup_steps);
    read(settings, "validation_share", options_.validation_share);
    read(settings, "seed", options_.seed);
    read(settings, "new_classes", options_.new_classes);
    read(settings, "head_only", options_.head_only);
    read(settings, "resume", options_.resume);
    read(settings, "checkpoint_steps", options_.checkpoint_steps);
  }

  Call& call() { return call_; }

  // Calls a function of the C API whose last parameters are the options and the report.
  template <typename Function, typename... Arguments>
  void run(Function function, Arguments... arguments) {
    const doppio_train_report* report = nullptr;
    call_([&] { return function(arguments..., &options_, &report); });
    tell(*report, true);
  }

 private:
  static int on_step(void* user, const doppio_train_report* report) {
    Training& self = *static_cast<Training*>(user);
    if (self.follows_) return self.call_.call_back([&] { self.tell(*report, false); });
    return self.call_.run_options().cancelled(&self.call_);
  }

  void tell(const doppio_train_report& report, bool is_last) {
    py::list losses;
    for (; told_steps_ < report.steps; ++told_steps_) losses.append(report.losses[told_steps_]);
    py::list epochs;
    for (; told_epochs_ < report.steps / report.steps_per_epoch; ++told_epochs_) {
      const doppio_epoch& epoch = report.epochs[told_epochs_];
      epochs.append(
          py::make_tuple(epoch.loss, epoch.accuracy, epoch.validation_loss, epoch.validation_accuracy));
    }
    call_python(observer_, is_last, losses, epochs,
                py::make_tuple(report.steps, report.total_steps, report.steps_per_epoch, report.accuracy,
                               report.learning_rate, report.trained_weights));
  }

  doppio_model_options model_;
  std::vector<const char*> frozen_;
  std::vector<const char*> labels_;
  doppio_train_options options_ = zeroed<doppio_train_options>();
  py::handle observer_;
  bool follows_;
  Call call_;
  uint64_t told_steps_ = 0;
  uint64_t told_epochs_ = 0;
};

// A Python function that makes samples. The library calls it on any of its threads.
struct Loader {
  py::handle function;
  Call* call;

  static doppio_tensor* load(void* user, uint64_t sample, const char** message) {
    const Loader& self = *static_cast<const Loader*>(user);
    doppio_tensor* tensor = nullptr;
    if (Py_IsInitialized() != 0)
      tensor = self.call->call_back_from_any_thread([&] { return self.make(sample); });
    if (tensor == nullptr) *message = "its function raised an exception";
    return tensor;
  }

  doppio_tensor* make(uint64_t sample) const {
    while (true) {
      try {
        const py::object made = call_python(function, sample);
        const doppio_tensor* tensor = made.cast<const Tensor&>().get();
        doppio_tensor* copy = nullptr;
        check(doppio_tensor_convert(tensor, doppio_tensor_dtype(tensor), &copy));
        return copy;
      } catch (py::error_already_set& error) {
        // Ctrl-C lets the step end, so that there is a checkpoint to save.
        const bool is_interrupt = error.matches(PyExc_KeyboardInterrupt);
        if (!call->stop_with(std::move(error)) || !is_interrupt) return nullptr;
      }
    }
  }
};

// `inputs` has a tensor or a function for each name.
void train(const std::string& path, const std::string& output_path, const py::dict& inputs,
           const Tensor& targets, const py::dict& settings, py::handle observer, bool follows) {
  Training training(settings, observer, follows);
  std::vector<Loader> loaders;
  loaders.reserve(inputs.size());
  std::vector<doppio_column> columns;
  for (const auto [name, source] : inputs) {
    if (py::isinstance<Tensor>(source)) {
      columns.push_back({text_of(name), source.cast<const Tensor&>().get(), nullptr, nullptr});
    } else {
      loaders.push_back({source, &training.call()});
      columns.push_back({text_of(name), nullptr, Loader::load, &loaders.back()});
    }
  }
  training.run(doppio_train, path.c_str(), output_path.c_str(), columns.data(), columns.size(),
               targets.get());
}

void train_adapter(const std::string& path, const std::string& output_path, std::string_view text,
                   const py::dict& settings, py::handle observer, bool follows) {
  const std::vector<const char*> modules = find_texts(settings, "modules");
  auto adapter = zeroed<doppio_adapter_options>();
  adapter.modules = modules.data();
  adapter.module_count = modules.size();
  adapter.start = find_text(settings, "start");
  read(settings, "context", adapter.context);
  read(settings, "rank", adapter.rank);
  read(settings, "alpha", adapter.alpha);
  read(settings, "has_conversations", adapter.has_conversations);
  Training(settings, observer, follows)
      .run(doppio_train_adapter, path.c_str(), output_path.c_str(), doppio_string{text.data(), text.size()},
           &adapter);
}

void train_language_model(const std::string& path, const std::string& output_path, std::string_view text,
                          const py::dict& settings, py::handle observer, bool follows) {
  auto language = zeroed<doppio_language_training_options>();
  read(settings, "context", language.context);
  read(settings, "has_conversations", language.has_conversations);
  read(settings, "ternary", language.ternary);
  Training(settings, observer, follows)
      .run(doppio_train_language_model, path.c_str(), output_path.c_str(),
           doppio_string{text.data(), text.size()}, &language);
}

void train_classifier(const std::string& path, const std::string& output_path, const py::dict& settings,
                      py::handle observer, bool follows) {
  std::vector<doppio_string> texts;
  for (const py::handle text : settings["texts"]) {
    const auto words = text.cast<std::string_view>();
    texts.push_back({words.data(), words.size()});
  }
  const std::vector<const char*> labels = find_texts(settings, "text_labels");
  auto data = zeroed<doppio_classifier_data>();
  data.table = find_text(settings, "table");
  data.text_column = find_text(settings, "text_column");
  data.label_column = find_text(settings, "label_column");
  data.texts = texts.data();
  data.labels = labels.data();
  data.count = std::min(texts.size(), labels.size());
  read(settings, "max_tokens", data.max_tokens);
  Training(settings, observer, follows)
      .run(doppio_train_classifier, path.c_str(), output_path.c_str(), &data);
}

// `name` chooses among the arrays of a .npz file.
Tensor map_tensor(const std::string& path, const std::string& name, uint64_t memory_limit) {
  doppio_port port = {};
  port.name = name.c_str();
  const doppio_tensor_options options = {sizeof options, &port, memory_limit, 1};
  doppio_tensor* tensor = nullptr;
  Call()([&] { return doppio_tensor_load_with(path.c_str(), &options, &tensor); });
  return Tensor(tensor);
}

}  // namespace

void bind_training(py::module_& module) {
  py::class_<Network>(module, "Network", py::module_local())
      .def(py::init<const py::dict&>())
      .def("add_input", &Network::add_input)
      .def("add_constant", &Network::add_constant)
      .def("add_parameter", &Network::add_parameter)
      .def("add_operator", &Network::add_operator)
      .def("add_layer", &Network::add_layer)
      .def("add_output", &Network::add_output)
      .def("describe", &Network::describe)
      .def("save", &Network::save);
  py::class_<Ranks>(module, "Ranks", py::module_local()).def(py::init()).def("describe", &Ranks::describe);
  module.def("train", train)
      .def("train_adapter", train_adapter)
      .def("train_language_model", train_language_model)
      .def("train_classifier", train_classifier)
      .def("map_tensor", map_tensor);
}

}  // namespace doppio::python
