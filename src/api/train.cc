// doppio_train().
#include "api/train.h"

#include <cmath>

#include "api/hub.h"
#include "api/model.h"
#include "api/options.h"
#include "api/preprocessor.h"
#include "formats/utf8.h"

namespace doppio::api {
namespace {

using train::History;

int64_t count_of(uint64_t given, const char* what, int64_t fallback = 0) {
  if (given > INT32_MAX) reject("{} is too many for {}", given, what);
  return given != 0 ? static_cast<int64_t>(given) : fallback;
}

double number_of(double given, const char* what, double limit = HUGE_VAL) {
  if (!(given >= 0 && given < limit))
    reject("{} must be at least 0{}, but is {}", what, limit == 1 ? " and under 1" : " and finite", given);
  return given;
}

template <typename Choice>
Choice choice_of(int given, Choice last, const char* what) {
  if (given < 0 || given > static_cast<int>(last)) reject("there is no {} {}", what, given);
  return static_cast<Choice>(given);
}

train::Settings settings_of(const doppio_train_options& given) {
  train::Settings settings = {
      .loss = choice_of(given.loss, train::Loss::kSquaredError, "loss"),
      .optimizer = choice_of(given.optimizer, train::Optimizer::kSgd, "optimizer"),
      .schedule = choice_of(given.schedule, train::Schedule::kCosine, "schedule"),
      .rate = number_of(given.learning_rate, "the learning rate"),
      .momentum = number_of(given.momentum, "the momentum", 1),
      .decay = number_of(given.weight_decay, "the weight decay"),
      .clip = number_of(given.clip_norm, "the norm to clip to"),
      .warmup = count_of(given.warmup_steps, "the warm-up"),
      .epochs = count_of(given.epochs, "the epochs", 1),
      .batch = count_of(given.batch_size, "a batch"),
      .accumulate = count_of(given.accumulate, "a step's batches", 1),
      .validation = number_of(given.validation_share, "the validation share", 1),
      .shuffles = given.in_order == 0,
      .seed = given.seed,
      .trains_head_only = given.head_only != 0,
      .classes = count_of(given.new_classes, "the classes"),
      .checkpoint = given.checkpoint != nullptr ? given.checkpoint : "",
      .checkpoint_every = count_of(given.checkpoint_steps, "the steps between checkpoints"),
      .resumes = given.resume != 0};
  const bool is_adam = settings.optimizer == train::Optimizer::kAdamW;
  if (settings.rate == 0) settings.rate = is_adam ? 1e-3 : 1e-2;
  if (settings.momentum == 0 && is_adam) settings.momentum = 0.9;
  if (settings.checkpoint.empty() && (settings.resumes || settings.checkpoint_every > 0))
    reject("the checkpoint's path is missing");
  for (size_t index = 0; index < given.frozen_count; ++index)
    settings.frozen.emplace_back(&required((&required(given.frozen, "list of patterns"))[index], "pattern"));
  return settings;
}

train::Column column_of(const doppio_column& given) {
  train::Column column = {&required(given.name, "input's name")};
  column.origin = given.array != nullptr && !given.array->origin.empty() ? given.array->origin
                                                                         : text("\"{}\"", column.name);
  if (given.array != nullptr) {
    add_to_ledger(given.array);
    column.array = given.array->value;
    return column;
  }
  if (given.load == nullptr) reject("input \"{}\" has neither an array nor a loader", column.name);
  column.load = [given](int64_t sample) {
    const char* message = "it cannot be loaded";
    const std::unique_ptr<doppio_tensor> tensor(given.load(given.user, sample, &message));
    if (!tensor) reject("sample {}: {}", sample, message);
    return tensor->value;
  };
  return column;
}

void choose_carried_files(train::Job& job, const doppio_train_options& given) {
  std::vector<std::string> labels;
  for (size_t index = 0; index < given.label_count; ++index) {
    labels.emplace_back(&required((&required(given.labels, "list of labels"))[index], "label"));
    expect_utf8(labels.back(), text("label {}", index));
  }
  job.carried_files = [files = given.preprocessor != nullptr ? given.preprocessor->value->carried_files()
                                                             : hub::Companions(job.model_path).collect(),
                       labels, has_new_head = given.new_classes != 0](int64_t classes) mutable {
    if (!labels.empty() && std::ssize(labels) < classes) labels.resize(classes);
    if (!labels.empty() || has_new_head) hub::replace_labels(files, labels);
    return files;
  };
}

// Keeps what a doppio_train_report points to.
class Report {
 public:
  const doppio_train_report& update(const train::Progress& progress) {
    const History& history = progress.history;
    for (int64_t step = std::ssize(losses_); step < history.step_count(); ++step)
      losses_.push_back(history.steps[step * History::kStepFigures]);
    for (size_t first = epochs_.size() * History::kEpochFigures; first < history.epochs.size();
         first += History::kEpochFigures) {
      const float* figures = &history.epochs[first];
      epochs_.push_back({figures[0], figures[1], figures[2], figures[3]});
    }
    return report_ = {losses_.size(),
                      static_cast<uint64_t>(progress.step_count),
                      static_cast<uint64_t>(progress.steps_per_epoch),
                      losses_.data(),
                      epochs_.data(),
                      progress.accuracy,
                      progress.rate,
                      static_cast<uint64_t>(progress.trained_size)};
  }

 private:
  std::vector<float> losses_;
  std::vector<doppio_epoch> epochs_;
  doppio_train_report report_ = {};
};

// A training step chooses its own narrow types, before it is differentiated.
bool take_bfloat16(doppio_model_options& model) {
  if (model.precision == DOPPIO_PRECISION_FP16)
    fail(Fault::kUnsupported, "gradients underflow in fp16; train in bf16");
  const std::string_view device = model.device != nullptr ? model.device : "cpu";
  if (device != "cpu" && !device.starts_with("cuda"))
    fail(Fault::kUnsupported, "training runs on cpu or cuda, not on {}", device);
  if (device == "cpu" &&
      (model.precision == DOPPIO_PRECISION_BF16 || model.precision == DOPPIO_PRECISION_TF32))
    fail(Fault::kUnsupported, "the CPU trains in fp32; the other precisions need a GPU");
  if (model.precision != DOPPIO_PRECISION_BF16) return false;
  const Loader check(model);
  model.precision = DOPPIO_PRECISION_TF32;
  return true;
}

const doppio_train_report& train_on_rank(train::Job job, const doppio_train_options& given,
                                         parallel::Ranks& ranks) {
  thread_local Report report;
  report = {};
  std::string device;
  doppio_model_options model = place_rank(read_options(given.model), ranks.seat(), device);
  const doppio_run_options run = read_options(given.run);
  job.settings = settings_of(given);
  job.uses_bfloat16 = take_bfloat16(model);
  job.run.observe = resolve(run).observe;
  if (given.progress != nullptr)
    job.report = [&](const train::Progress& progress) {
      return given.progress(given.user, &report.update(progress)) != 0;
    };

  Loader loader(model);
  job.import = loader.import;
  Environment environment(loader.options, {std::move(loader.cpu), std::move(loader.preferred)});
  return report.update(train::fit(std::move(job), environment, ranks));
}

}  // namespace

const doppio_train_report* train_model(train::Job job, const doppio_train_options& given) {
  parallel::Ranks alone;
  parallel::Ranks& ranks = given.ranks != nullptr ? given.ranks->value : alone;
  if (ranks.count() > 1) given.ranks->process.expect_own("the ranks' connections");
  const doppio_train_report* report = nullptr;
  ranks.together([&] { report = &train_on_rank(std::move(job), given, ranks); });
  return report;
}

}  // namespace doppio::api

doppio_status doppio_train(const char* path, const char* output_path, const doppio_column* inputs,
                           size_t input_count, const doppio_tensor* targets,
                           const doppio_train_options* options, const doppio_train_report** report) {
  using namespace doppio::api;
  return guard([&] {
    doppio::train::Job job = {&required(path, "path"), &required(output_path, "output's path")};
    for (size_t index = 0; index < input_count; ++index)
      job.inputs.push_back(column_of((&required(inputs, "list of inputs"))[index]));
    job.targets = column_of({"targets", &required(targets, "tensor of targets"), nullptr, nullptr});
    const doppio_train_options given = read_options(options);
    job.open = [&](doppio::train::Job& running) {
      running.model_path = locate(path, doppio::hub::Need::kOnnxFile, read_options(given.model)).path;
      doppio::train::Subject subject = doppio::train::open_onnx(running);
      choose_carried_files(running, given);
      return subject;
    };
    const doppio_train_report* result = train_model(std::move(job), given);
    if (report != nullptr) *report = result;
  });
}
