// Embedding, classifying and reranking; tasks.h has the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_TASKS_HPP_
#define DOPPIO_TASKS_HPP_

#include <doppio/tasks.h>
#include <doppio/media.hpp>
#include <doppio/model.hpp>

#include <optional>
#include <string>
#include <vector>

namespace doppio {
inline namespace v1 {

// See doppio_task_options.
struct TaskOptions {
  ModelOptions model = {};
  PreprocessorOptions images = {};
  std::optional<Model> loaded = std::nullopt;
  std::vector<std::string> labels = {};
  std::optional<std::string> label_template = std::nullopt;
};

// See doppio_batch_options. An exception from a callback fails the call that caused it.
struct BatchOptions {
  RunOptions run = {};
  std::optional<std::string> prompt = std::nullopt;
  std::optional<std::string> prompt_name = std::nullopt;
  std::uint32_t max_tokens = 0;
  std::uint32_t dimensions = 0;
  bool normalizes = false;
  std::function<void(std::size_t done)> progress = nullptr;
  std::function<std::vector<Tensors>(const std::vector<Tensors>& samples)> run_model = nullptr;
};

// A row for each text, and how many tokens each had before it was cut.
struct TextResults {
  Tensor rows;
  std::vector<std::int64_t> lengths;
};

namespace detail {

inline std::vector<doppio_string> view_texts(const std::vector<std::string>& texts) {
  std::vector<doppio_string> views;
  views.reserve(texts.size());
  for (const std::string& text : texts) views.push_back({text.data(), text.size()});
  return views;
}

// One call of a task, and the C struct that points into it.
class BatchCall {
 public:
  explicit BatchCall(const BatchOptions& options) : options_(options), run_(to_c(options.run)) {
    raw_.struct_size = sizeof raw_;
    raw_.run = &run_;
    raw_.prompt = options.prompt ? options.prompt->c_str() : nullptr;
    raw_.prompt_name = options.prompt_name ? options.prompt_name->c_str() : nullptr;
    raw_.max_tokens = options.max_tokens;
    raw_.dimensions = options.dimensions;
    raw_.normalizes = options.normalizes ? 1 : 0;
    raw_.user = this;
    if (options.progress) raw_.progress = progress;
    if (options.run_model) raw_.run_model = run_model;
  }
  BatchCall(const BatchCall&) = delete;
  BatchCall& operator=(const BatchCall&) = delete;

  // `function` takes `arguments`, the options, and places for the rows and the lengths.
  template <typename Function, typename... Arguments>
  TextResults of_texts(Function function, Arguments... arguments) {
    doppio_tensor* rows = nullptr;
    doppio_tensor* lengths = nullptr;
    finish(function(arguments..., &raw_, &rows, &lengths));
    const Tensor counts(lengths);
    const std::int64_t* first = counts.data<std::int64_t>();
    return {Tensor(rows), {first, first + counts.size()}};
  }

  template <typename Function, typename... Arguments>
  Tensor result(Function function, Arguments... arguments) {
    doppio_tensor* tensor = nullptr;
    finish(function(arguments..., &raw_, &tensor));
    return Tensor(tensor);
  }

  template <typename Function, typename Task>
  Tensor of_tensors(Function function, const Task* task, const std::vector<Tensor>& tensors) {
    std::vector<const doppio_tensor*> handles;
    handles.reserve(tensors.size());
    for (const Tensor& tensor : tensors) handles.push_back(tensor.handle());
    return result(function, task, handles.data(), handles.size());
  }

 private:
  template <typename Work>
  static int attempt(void* user, Work work) {
    BatchCall& call = *static_cast<BatchCall*>(user);
    try {
      work(call.options_);
      return 0;
    } catch (...) {
      call.failure_ = std::current_exception();
      return 1;
    }
  }

  static int progress(void* user, std::size_t done) {
    return attempt(user, [&](const BatchOptions& options) { options.progress(done); });
  }

  static int run_model(void* user, const doppio_sample* samples, std::size_t count, doppio_tensor** outputs) {
    return attempt(user, [&](const BatchOptions& options) {
      std::vector<Tensors> inputs(count);
      for (std::size_t sample = 0; sample < count; ++sample) {
        for (std::size_t index = 0; index < samples[sample].input_count; ++index) {
          const doppio_input& input = samples[sample].inputs[index];
          inputs[sample].add(input.name, Tensor(share(input.tensor)));
        }
      }
      for (const Tensors& results : options.run_model(inputs)) {
        for (const Tensors::Entry& entry : results) *outputs++ = share(entry.tensor.handle());
      }
    });
  }

  static doppio_tensor* share(const doppio_tensor* tensor) {
    doppio_tensor* shared = nullptr;
    check(doppio_tensor_share(tensor, &shared));
    return shared;
  }

  void finish(doppio_status status) const {
    if (failure_) std::rethrow_exception(failure_);
    check(status);
  }

  const BatchOptions& options_;
  doppio_run_options run_;
  doppio_batch_options raw_{};
  std::exception_ptr failure_;
};

// The result keeps the callbacks of `options`, and a loaded model, alive.
template <typename Task>
std::shared_ptr<Task> load_task(doppio_status (*load)(const char*, const doppio_task_options*, Task**),
                                void (*release)(Task*), const std::string& path, const TaskOptions& options) {
  const auto kept = std::make_shared<TaskOptions>(options);
  const auto model = std::make_shared<RawModelOptions>(options.model);
  const doppio_preprocessor_options images = to_c(kept->images);
  const std::vector<doppio_string> labels = view_texts(options.labels);
  doppio_task_options raw{};
  raw.struct_size = sizeof raw;
  raw.model = model->get();
  raw.images = &images;
  raw.loaded = options.loaded ? options.loaded->handle() : nullptr;
  raw.labels = labels.data();
  raw.label_count = labels.size();
  raw.label_template = options.label_template ? options.label_template->c_str() : nullptr;

  Task* handle = nullptr;
  check(load(path.c_str(), &raw, &handle));
  return {handle, [release, kept, model](Task* task) { release(task); }};
}

}  // namespace detail

inline bool is_embedding_model(const std::string& path) {
  return doppio_is_embedding_model(path.c_str()) != 0;
}

// Copies share it, and any number of threads may use it at once.
class Embedder {
 public:
  static Embedder load(const std::string& path, const TaskOptions& options = {}) {
    return Embedder(detail::load_task(doppio_embedder_load, doppio_embedder_release, path, options));
  }

  const doppio_task_info& info() const { return *doppio_embedder_get_info(handle()); }
  doppio_embedder* handle() const { return handle_.get(); }

  TextResults embed(const std::vector<std::string>& texts, const BatchOptions& options = {}) const {
    return detail::BatchCall(options).of_texts(doppio_embed_texts, handle(), detail::view_texts(texts).data(),
                                               texts.size());
  }

  Tensor embed_images(const std::vector<Tensor>& images, const BatchOptions& options = {}) const {
    return detail::BatchCall(options).of_tensors(doppio_embed_images, handle(), images);
  }

  Tensor encode(std::string_view text, const BatchOptions& options = {}) const {
    return detail::BatchCall(options).result(doppio_embedder_encode, handle(),
                                             doppio_string{text.data(), text.size()});
  }

  Tensor embed_tokens(const std::vector<Tensor>& tokens, const BatchOptions& options = {}) const {
    return detail::BatchCall(options).of_tensors(doppio_embed_tokens, handle(), tokens);
  }

 private:
  explicit Embedder(std::shared_ptr<doppio_embedder> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<doppio_embedder> handle_;
};

// Copies share it, and any number of threads may use it at once.
class Classifier {
 public:
  static Classifier load(const std::string& path, const TaskOptions& options = {}) {
    return Classifier(detail::load_task(doppio_classifier_load, doppio_classifier_release, path, options));
  }

  const doppio_task_info& info() const { return *doppio_classifier_get_info(handle()); }
  doppio_classifier* handle() const { return handle_.get(); }

  TextResults classify(const std::vector<std::string>& texts, const BatchOptions& options = {}) const {
    return detail::BatchCall(options).of_texts(doppio_classify_texts, handle(),
                                               detail::view_texts(texts).data(), nullptr, texts.size());
  }

  TextResults classify_pairs(const std::vector<std::string>& texts, const std::vector<std::string>& seconds,
                             const BatchOptions& options = {}) const {
    if (seconds.size() != texts.size())
      throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, "each text needs one second text");
    return detail::BatchCall(options).of_texts(doppio_classify_texts, handle(),
                                               detail::view_texts(texts).data(),
                                               detail::view_texts(seconds).data(), texts.size());
  }

  Tensor classify_images(const std::vector<Tensor>& images, const BatchOptions& options = {}) const {
    return detail::BatchCall(options).of_tensors(doppio_classify_images, handle(), images);
  }

  TextResults rerank(std::string_view query, const std::vector<std::string>& texts,
                     const BatchOptions& options = {}) const {
    return detail::BatchCall(options).of_texts(doppio_rerank, handle(),
                                               doppio_string{query.data(), query.size()},
                                               detail::view_texts(texts).data(), texts.size());
  }

 private:
  explicit Classifier(std::shared_ptr<doppio_classifier> handle) : handle_(std::move(handle)) {}

  std::shared_ptr<doppio_classifier> handle_;
};

inline Tensor to_probabilities(const Tensor& scores, bool are_independent = false) {
  doppio_tensor* probabilities = nullptr;
  detail::check(doppio_to_probabilities(scores.handle(), are_independent ? 1 : 0, &probabilities));
  return Tensor(probabilities);
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_TASKS_HPP_
