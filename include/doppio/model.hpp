// Loading and running a model. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_MODEL_HPP_
#define DOPPIO_MODEL_HPP_

#include <doppio/operator.hpp>
#include <doppio/tensor.hpp>

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace doppio {
inline namespace v1 {

using Precision = doppio_precision;
using OperatorUse = doppio_operator_use;
using Step = doppio_step;
using Download = doppio_download;

// See doppio_model_options. An exception from a callback fails the call that caused it.
struct ModelOptions {
  std::string device = {};
  int threads = 0;
  Precision precision = DOPPIO_PRECISION_MODEL;
  bool reference = false;
  bool allow_unsupported = false;
  std::uint64_t memory_limit = 0;
  std::uint32_t nesting_limit = 0;
  std::function<void(const char* message)> notice = nullptr;
  std::vector<Operator> operators = {};
  std::string engine_dir = {};
  bool ignore_engines = false;
  bool check_weights = false;
  std::function<bool(const Download&)> download = nullptr;  // True cancels.
};

// See doppio_run_options.
struct RunOptions {
  std::function<bool()> cancelled = nullptr;
  std::function<void(const Step&)> observe = nullptr;
  void* stream = nullptr;
  bool outputs_on_device = false;
  std::vector<std::string> outputs = {};  // The only ones to compute, in this order. Empty: all.
};

// See doppio_source. The bytes need only last until the model is loaded.
struct Source {
  std::string path = {};
  std::string_view data = {};
  std::map<std::string, std::string_view> files = {};
  std::string folder = {};
  Tensors weights = {};
};

// See doppio_metadata.
struct Metadata {
  std::string producer_name;
  std::string producer_version;
  std::string domain;
  std::string description;
  std::string graph_name;
  std::string graph_description;
  std::int64_t version;
  std::map<std::string, std::string> properties;
};

namespace detail {

// An array that is on the stack at usual sizes, so that a run into the caller's tensors allocates nothing.
template <typename T>
class CallArray {
 public:
  explicit CallArray(std::size_t size) : large_(size > kSmall ? size : 0) {}

  T* data() { return large_.empty() ? small_.data() : large_.data(); }

 private:
  static constexpr std::size_t kSmall = 128;
  std::array<T, kSmall> small_{};
  std::vector<T> large_;
};

// The result points to `options`.
inline doppio_run_options to_c(const RunOptions& options) {
  doppio_run_options raw{};
  raw.struct_size = sizeof raw;
  raw.user = const_cast<RunOptions*>(&options);
  raw.stream = options.stream;
  raw.outputs_on_device = options.outputs_on_device ? 1 : 0;
  if (options.cancelled) {
    raw.cancelled = [](void* user) { return static_cast<const RunOptions*>(user)->cancelled() ? 1 : 0; };
  }
  if (options.observe) {
    raw.observe = [](void* user, const Step* step) { static_cast<const RunOptions*>(user)->observe(*step); };
  }
  return raw;
}

// The result points into `tensors`.
inline std::vector<doppio_input> to_c(const Tensors& tensors) {
  std::vector<doppio_input> raw;
  for (const Tensors::Entry& entry : tensors) raw.push_back({entry.name.c_str(), entry.tensor.handle()});
  return raw;
}

// A copy of a model's options, and the C struct that points into it.
class RawModelOptions {
 public:
  explicit RawModelOptions(ModelOptions options) : options_(std::move(options)) {
    raw_.struct_size = sizeof raw_;
    raw_.device = options_.device.empty() ? nullptr : options_.device.c_str();
    raw_.threads = options_.threads;
    raw_.precision = options_.precision;
    raw_.reference = options_.reference ? 1 : 0;
    raw_.allow_unsupported = options_.allow_unsupported ? 1 : 0;
    raw_.memory_limit = options_.memory_limit;
    raw_.nesting_limit = options_.nesting_limit;
    raw_.engine_dir = options_.engine_dir.empty() ? nullptr : options_.engine_dir.c_str();
    raw_.ignore_engines = options_.ignore_engines ? 1 : 0;
    raw_.check_weights = options_.check_weights ? 1 : 0;
    raw_.user = &options_;
    if (options_.notice) {
      raw_.notice = [](void* user, const char* message) {
        static_cast<ModelOptions*>(user)->notice(message);
      };
    }
    if (options_.download) {
      raw_.download = [](void* user, const Download* download) {
        return static_cast<ModelOptions*>(user)->download(*download) ? 1 : 0;
      };
    }

    for (Operator& source : options_.operators) operators_.push_back(to_c(source));
    for (const doppio_operator& converted : operators_) pointers_.push_back(&converted);
    raw_.operators = pointers_.data();
    raw_.operator_count = pointers_.size();
  }
  RawModelOptions(const RawModelOptions&) = delete;
  RawModelOptions& operator=(const RawModelOptions&) = delete;

  const doppio_model_options* get() const { return &raw_; }

 private:
  ModelOptions options_;
  std::vector<doppio_operator> operators_;
  std::vector<const doppio_operator*> pointers_;
  doppio_model_options raw_{};
};

// C structs that point into `samples`.
class RawSamples {
 public:
  explicit RawSamples(const std::vector<Tensors>& samples) {
    for (const Tensors& sample : samples) {
      const std::vector<doppio_input>& list = inputs_.emplace_back(to_c(sample));
      samples_.push_back({list.data(), list.size()});
    }
  }
  RawSamples(const RawSamples&) = delete;
  RawSamples& operator=(const RawSamples&) = delete;

  const doppio_sample* data() const { return samples_.data(); }

 private:
  std::vector<std::vector<doppio_input>> inputs_;
  std::vector<doppio_sample> samples_;
};

}  // namespace detail

// A loaded model. Copies share it, and any number of threads may run it at once.
class Model {
 public:
  // An ONNX file or an engine; see doppio_model_load().
  static Model load(const std::string& path, const ModelOptions& options = {}) {
    return open(doppio_model_load, path.c_str(), options);
  }

  // An ONNX model with parts in memory; see doppio_model_load_from().
  static Model load_from(const Source& source, const ModelOptions& options = {}) {
    std::vector<doppio_data_file> files;
    for (const auto& [location, bytes] : source.files)
      files.push_back({location.c_str(), bytes.data(), bytes.size()});
    const std::vector<doppio_input> weights = detail::to_c(source.weights);
    const auto or_null = [](const std::string& text) { return text.empty() ? nullptr : text.c_str(); };
    const doppio_source raw = {
        sizeof raw,   or_null(source.path),   source.data.data(), source.data.size(), files.data(),
        files.size(), or_null(source.folder), weights.data(),     weights.size()};
    return open(doppio_model_load_from, &raw, options);
  }

  // The entries of these lists live as long as the model.
  std::vector<const Port*> inputs() const { return list(doppio_model_input); }
  std::vector<const Port*> outputs() const { return list(doppio_model_output); }
  std::vector<const OperatorUse*> operators() const { return list(doppio_model_operator); }

  // The inputs that have an initialiser; see doppio_model_default().
  std::vector<const Port*> defaults() const { return list(doppio_model_default); }

  Metadata metadata() const {
    const doppio_metadata& raw = *doppio_model_metadata(handle());
    const auto copy = [](const doppio_string& text) { return std::string(text.data, text.size); };
    Metadata result = {
        copy(raw.producer_name), copy(raw.producer_version),  copy(raw.domain), copy(raw.description),
        copy(raw.graph_name),    copy(raw.graph_description), raw.version,      {}};
    for (std::size_t index = 0; index < raw.property_count; ++index)
      result.properties[copy(raw.properties[index].key)] = copy(raw.properties[index].value);
    return result;
  }

  int threads() const { return doppio_model_threads(handle()); }
  std::string device() const { return doppio_model_device(handle()); }
  doppio_model* handle() const { return handle_.get(); }

  // The path of the engine whose plan it runs; empty if it made its own.
  std::string engine() const {
    const char* path = doppio_model_engine(handle());
    return path != nullptr ? path : "";
  }

  // The arrays of a .npz file, under the names of their inputs. See doppio_model_load_inputs().
  Tensors load_inputs(const std::string& path, std::uint64_t memory_limit = 0) const {
    const std::size_t count = doppio_model_input_count(handle());
    detail::CallArray<doppio_tensor*> handles(count);
    detail::check(doppio_model_load_inputs(handle(), path.c_str(), memory_limit, handles.data()));

    Tensors inputs;
    for (std::size_t index = 0; index < count; ++index) {
      if (doppio_tensor* tensor = handles.data()[index])
        inputs.add(doppio_model_input(handle(), index)->name, Tensor(tensor));
    }
    return inputs;
  }

  // Returns new tensors, which outlive the model.
  Tensors run(const Tensors& inputs, const RunOptions& options = {}) const {
    const std::size_t count = output_count(options);
    detail::CallArray<doppio_tensor*> handles(count);
    call(inputs, handles.data(), count, options);

    Tensors results;
    for (std::size_t index = 0; index < count; ++index) {
      results.add(output_name(options, index), Tensor(handles.data()[index]));
    }
    return results;
  }

  // Writes into `outputs`, which holds a tensor of the right type and shape for each one that is computed.
  void run_into(const Tensors& inputs, const Tensors& outputs, const RunOptions& options = {}) const {
    const std::size_t count = output_count(options);
    detail::CallArray<doppio_tensor*> handles(count);
    for (std::size_t index = 0; index < count; ++index) {
      const char* name = output_name(options, index);
      handles.data()[index] = outputs[name].handle();
      if (handles.data()[index] == nullptr) {
        throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, std::string("output \"") + name + "\" has no tensor");
      }
    }
    call(inputs, handles.data(), count, options);
  }

  // Throws unless the rows of such inputs are proved independent; see doppio_model_check_rows().
  void check_rows(const Tensors& inputs) const {
    const std::vector<doppio_input> raw = detail::to_c(inputs);
    detail::check(doppio_model_check_rows(handle(), raw.data(), raw.size()));
  }

 private:
  Model() = default;

  template <typename Origin>
  static Model open(doppio_status (*load)(const Origin*, const doppio_model_options*, doppio_model**),
                    const Origin* origin, const ModelOptions& options) {
    Model model;
    model.options_ = std::make_shared<detail::RawModelOptions>(options);

    doppio_model* handle = nullptr;
    detail::check(load(origin, model.options_->get(), &handle));
    model.handle_.reset(handle, doppio_model_release);
    return model;
  }

  std::size_t output_count(const RunOptions& options) const {
    return options.outputs.empty() ? doppio_model_output_count(handle()) : options.outputs.size();
  }

  const char* output_name(const RunOptions& options, std::size_t index) const {
    return options.outputs.empty() ? doppio_model_output(handle(), index)->name
                                   : options.outputs[index].c_str();
  }

  template <typename Entry>
  std::vector<const Entry*> list(const Entry* (*entry_at)(const doppio_model*, std::size_t)) const {
    std::vector<const Entry*> entries;
    while (const Entry* entry = entry_at(handle(), entries.size())) entries.push_back(entry);
    return entries;
  }

  void call(const Tensors& inputs, doppio_tensor** outputs, std::size_t count,
            const RunOptions& options) const {
    detail::CallArray<doppio_input> raw_inputs(inputs.size());
    doppio_input* next = raw_inputs.data();
    for (const Tensors::Entry& entry : inputs) *next++ = {entry.name.c_str(), entry.tensor.handle()};

    detail::CallArray<const char*> names(options.outputs.size());
    for (std::size_t index = 0; index < options.outputs.size(); ++index)
      names.data()[index] = options.outputs[index].c_str();

    doppio_run_options raw = detail::to_c(options);
    raw.output_names = names.data();
    raw.output_name_count = options.outputs.size();
    detail::check(doppio_model_run(handle(), raw_inputs.data(), inputs.size(), outputs, count, &raw));
  }

  std::shared_ptr<detail::RawModelOptions> options_;  // Keeps the callbacks alive.
  std::shared_ptr<doppio_model> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_MODEL_HPP_
