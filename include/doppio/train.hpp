// Training an ONNX model's weights. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_TRAIN_HPP_
#define DOPPIO_TRAIN_HPP_

#include <doppio/train.h>

#include <doppio/media.hpp>
#include <doppio/model.hpp>

namespace doppio {
inline namespace v1 {

using Epoch = doppio_epoch;
using TrainReport = doppio_train_report;

// See doppio_ranks. Copies share it, and a default-constructed one is this process alone.
class Ranks {
 public:
  static Ranks join() {
    doppio_ranks* handle = nullptr;
    detail::check(doppio_ranks_join(&handle));
    Ranks ranks;
    ranks.handle_.reset(handle, doppio_ranks_release);
    return ranks;
  }

  int count() const { return doppio_ranks_count(handle()); }
  int index() const { return doppio_ranks_index(handle()); }
  doppio_ranks* handle() const { return handle_.get(); }

 private:
  std::shared_ptr<doppio_ranks> handle_;
};

struct Dataset {
  // Makes one sample, whose first size is 1. Several threads may call it at once.
  using Loader = std::function<Tensor(std::uint64_t sample)>;

  Tensors inputs;  // Each with a row for each sample.
  Tensor targets;
  std::vector<std::pair<std::string, Loader>> loaders = {};  // For the other inputs, by name.
};

// See doppio_train_options.
struct TrainOptions {
  ModelOptions model = {};
  std::uint64_t epochs = 0;
  std::uint64_t batch_size = 0;
  std::uint64_t accumulate = 0;
  doppio_loss loss = DOPPIO_LOSS_AUTOMATIC;
  doppio_optimizer optimizer = DOPPIO_OPTIMIZER_ADAMW;
  doppio_schedule schedule = DOPPIO_SCHEDULE_CONSTANT;
  bool in_order = false;
  double learning_rate = 0;
  double momentum = 0;
  double weight_decay = 0;
  double clip_norm = 0;
  std::uint64_t warmup_steps = 0;
  double validation_share = 0;
  std::uint64_t seed = 0;
  std::vector<std::string> frozen = {};
  std::uint64_t new_classes = 0;
  bool head_only = false;
  bool resume = false;
  std::string checkpoint = {};
  std::uint64_t checkpoint_steps = 0;
  std::function<bool(const TrainReport&)> progress = nullptr;  // True cancels.
  RunOptions run = {};
  Ranks ranks = {};
  std::vector<std::string> labels = {};
  std::optional<Preprocessor> preprocessor = std::nullopt;
};

struct TrainResult {
  std::vector<float> losses;  // One for each step.
  std::vector<Epoch> epochs;
  std::uint64_t trained_weights = 0;
};

namespace detail {

inline doppio_tensor* load_sample(void* user, std::uint64_t sample, const char** message) {
  thread_local std::string cause;
  try {
    const Tensor tensor = (*static_cast<const Dataset::Loader*>(user))(sample);
    doppio_tensor* copy = nullptr;
    check(doppio_tensor_convert(tensor.handle(), tensor.dtype(), &copy));
    return copy;
  } catch (const std::exception& error) {
    cause = error.what();
    *message = cause.c_str();
    return nullptr;
  }
}

// It refers to `options`.
class RawTrainOptions {
 public:
  explicit RawTrainOptions(const TrainOptions& options) : model_(options.model), run_(to_c(options.run)) {
    for (const std::string& pattern : options.frozen) frozen_.push_back(pattern.c_str());
    for (const std::string& label : options.labels) labels_.push_back(label.c_str());
    raw_.struct_size = sizeof raw_;
    raw_.model = model_.get();
    raw_.epochs = options.epochs;
    raw_.batch_size = options.batch_size;
    raw_.accumulate = options.accumulate;
    raw_.loss = options.loss;
    raw_.optimizer = options.optimizer;
    raw_.schedule = options.schedule;
    raw_.in_order = options.in_order ? 1 : 0;
    raw_.learning_rate = options.learning_rate;
    raw_.momentum = options.momentum;
    raw_.weight_decay = options.weight_decay;
    raw_.clip_norm = options.clip_norm;
    raw_.warmup_steps = options.warmup_steps;
    raw_.validation_share = options.validation_share;
    raw_.seed = options.seed;
    raw_.frozen = frozen_.data();
    raw_.frozen_count = frozen_.size();
    raw_.new_classes = options.new_classes;
    raw_.head_only = options.head_only ? 1 : 0;
    raw_.resume = options.resume ? 1 : 0;
    raw_.checkpoint = options.checkpoint.empty() ? nullptr : options.checkpoint.c_str();
    raw_.checkpoint_steps = options.checkpoint_steps;
    raw_.run = &run_;
    raw_.ranks = options.ranks.handle();
    raw_.labels = labels_.data();
    raw_.label_count = labels_.size();
    raw_.preprocessor = options.preprocessor ? options.preprocessor->handle() : nullptr;
    raw_.user = const_cast<TrainOptions*>(&options);
    if (options.progress) {
      raw_.progress = [](void* user, const TrainReport* progress) {
        return static_cast<const TrainOptions*>(user)->progress(*progress) ? 1 : 0;
      };
    }
  }
  RawTrainOptions(const RawTrainOptions&) = delete;
  RawTrainOptions& operator=(const RawTrainOptions&) = delete;

  const doppio_train_options* get() const { return &raw_; }

 private:
  RawModelOptions model_;
  doppio_run_options run_;
  std::vector<const char*> frozen_;
  std::vector<const char*> labels_;
  doppio_train_options raw_{};
};

inline TrainResult to_result(const doppio_train_report& report) {
  return {{report.losses, report.losses + report.steps},
          {report.epochs, report.epochs + report.steps / report.steps_per_epoch},
          report.trained_weights};
}

}  // namespace detail

// See doppio_train().
inline TrainResult train(const std::string& path, const std::string& output_path, const Dataset& data,
                         const TrainOptions& options = {}) {
  std::vector<doppio_column> columns;
  for (const Tensors::Entry& entry : data.inputs)
    columns.push_back({entry.name.c_str(), entry.tensor.handle(), nullptr, nullptr});
  for (const auto& [name, loader] : data.loaders)
    columns.push_back({name.c_str(), nullptr, detail::load_sample, const_cast<Dataset::Loader*>(&loader)});

  const detail::RawTrainOptions raw(options);
  const doppio_train_report* report = nullptr;
  detail::check(doppio_train(path.c_str(), output_path.c_str(), columns.data(), columns.size(),
                             data.targets.handle(), raw.get(), &report));
  return detail::to_result(*report);
}

// See doppio_classifier_data.
struct ClassifierData {
  std::string table = {};
  std::string text_column = {};
  std::string label_column = {};
  std::vector<std::string> texts = {};
  std::vector<std::string> labels = {};
  std::uint32_t max_tokens = 0;
};

// See doppio_train_classifier().
inline TrainResult train_classifier(const std::string& path, const std::string& output_path,
                                    const ClassifierData& data, const TrainOptions& options = {}) {
  if (data.texts.size() != data.labels.size())
    throw Error(DOPPIO_ERROR_INVALID_ARGUMENT, "each text needs one label");
  std::vector<doppio_string> texts;
  std::vector<const char*> labels;
  for (const std::string& text : data.texts) texts.push_back({text.data(), text.size()});
  for (const std::string& label : data.labels) labels.push_back(label.c_str());
  doppio_classifier_data raw{};
  raw.struct_size = sizeof raw;
  raw.table = data.table.empty() ? nullptr : data.table.c_str();
  raw.text_column = data.text_column.empty() ? nullptr : data.text_column.c_str();
  raw.label_column = data.label_column.empty() ? nullptr : data.label_column.c_str();
  raw.texts = texts.data();
  raw.labels = labels.data();
  raw.count = texts.size();
  raw.max_tokens = data.max_tokens;

  const detail::RawTrainOptions training(options);
  const doppio_train_report* report = nullptr;
  detail::check(doppio_train_classifier(path.c_str(), output_path.c_str(), &raw, training.get(), &report));
  return detail::to_result(*report);
}

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_TRAIN_HPP_
