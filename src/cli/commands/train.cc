// doppio train

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gflags/gflags.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "cli/commands.h"
#include "cli/commands/measurement.h"
#include "cli/commands/profile.h"
#include "cli/flags/flags.h"
#include "cli/flags/media_flags.h"
#include "cli/flags/model_flags.h"
#include "cli/inputs/text.h"
#include "cli/inputs/train_data.h"
#include "cli/interruption.h"
#include "cli/output/display.h"
#include "cli/output/download.h"
#include "cli/output/loss_curve.h"
#include "cli/output/progress_bar.h"
#include "cli/usage_error.h"
#include "core/file_ledger.h"

DEFINE_string(targets, "", "FILE: each sample's class, or the values wanted for it");
DEFINE_uint32(epochs, 1, "N: passes over the samples");
DEFINE_uint32(accumulate, 1, "N: batches whose gradients make one step");
DEFINE_string(loss, "auto",
              "LOSS (auto cross-entropy binary-cross-entropy squared-error): auto, cross-entropy, "
              "binary-cross-entropy or squared-error");
DEFINE_string(optimizer, "adamw", "NAME (adamw sgd): adamw or sgd");
DEFINE_double(learning_rate, 0,
              "X: by default, 0.01 for sgd and 0.001 for adamw, or 0.00005 on all of a trained text model");
DEFINE_double(momentum, 0, "X: by default, none for sgd; for adamw it is beta1, by default 0.9");
DEFINE_double(weight_decay, 0, "X: how strongly every trained weight is drawn to zero");
DEFINE_double(clip, 0, "X: the most that the gradients' norm may be");
DEFINE_string(schedule, "constant",
              "NAME (constant cosine): the learning rate after the warm-up, constant or cosine");
DEFINE_uint32(warmup, 0, "N: steps over which the learning rate rises");
DEFINE_double(validation, 0, "X: the share of the samples that is held back, and measured after each epoch");
DEFINE_bool(no_shuffle, false, "take the samples in order, and hold the last ones back");
DEFINE_string(freeze, "", "PATTERN: keep the weights whose names match; may be given several times");
DEFINE_bool(head_only, false, "train only the last layer");
DEFINE_uint32(classes, 0, "N: start the last layer afresh, with N outputs");
DEFINE_string(checkpoint, "",
              "FILE: where to save the run; by default OUT.checkpoint, which is removed at the end");
DEFINE_uint32(checkpoint_every, 0, "N: steps between checkpoints; by default, an epoch or a minute");
DEFINE_bool(resume, false, "go on from the checkpoint, if there is one");
DEFINE_string(curve, "", "FILE: draw the losses as SVG");
DEFINE_uint32(rank, 8, "N: the rank of a new adapter");
DEFINE_double(alpha, 0, "X: a new adapter's updates are multiplied by X / rank; by default, X is the rank");
DEFINE_string(modules, "",
              "NAMES: the matrices to adapt, such as q_proj,v_proj; by default, all in the layers");
DEFINE_bool(full, false, "train all of a language model's weights, and write a GGUF file");
DEFINE_bool(ternary, false, "the same, with ternary matrices in its layers");
DEFINE_string(text_column, "", "NAME: the table's column of texts; by default one with a usual name");
DEFINE_string(label_column, "", "NAME: the table's column of labels; by default one with a usual name");

namespace doppio::cli {
namespace {

// The position of a flag's value among its suggestions, which are in the order of the C API's enumeration.
template <typename Choice>
Choice choose(std::string_view name, const std::string& value) {
  const std::string suggestions = describe_flag(name).suggestions;
  const std::vector<std::string> choices = split(suggestions, ' ');
  const auto match = std::ranges::find(choices, value);
  if (match == choices.end())
    throw UsageError(fmt::format("--{} needs one of {}, but got \"{}\"", name, suggestions, value));
  return static_cast<Choice>(match - choices.begin());
}

std::string checkpoint_path() {
  if (!FLAGS_checkpoint.empty()) return FLAGS_checkpoint;
  return FLAGS_output.substr(0, FLAGS_output.find_last_not_of('/') + 1) + ".checkpoint";
}

TrainOptions options_from_flags() {
  if (FLAGS_output.empty()) throw UsageError("train needs --output FILE");
  refuse_zero("epochs", FLAGS_epochs);
  refuse_zero("batch", FLAGS_batch);
  refuse_zero("accumulate", FLAGS_accumulate);
  refuse_zero("classes", FLAGS_classes);
  refuse_zero("learning-rate", FLAGS_learning_rate);
  if (FLAGS_optimizer == "adamw") refuse_zero("momentum", FLAGS_momentum);
  return {.model = model_options_from_flags(),
          .epochs = FLAGS_epochs,
          .batch_size = was_given("batch") ? FLAGS_batch : 0,
          .accumulate = FLAGS_accumulate,
          .loss = choose<doppio_loss>("loss", FLAGS_loss),
          .optimizer = choose<doppio_optimizer>("optimizer", FLAGS_optimizer),
          .schedule = choose<doppio_schedule>("schedule", FLAGS_schedule),
          .in_order = FLAGS_no_shuffle,
          .learning_rate = FLAGS_learning_rate,
          .momentum = FLAGS_momentum,
          .weight_decay = FLAGS_weight_decay,
          .clip_norm = FLAGS_clip,
          .warmup_steps = FLAGS_warmup,
          .validation_share = FLAGS_validation,
          .seed = FLAGS_seed,
          .frozen = every_value("freeze"),
          .new_classes = FLAGS_classes,
          .head_only = FLAGS_head_only,
          .resume = FLAGS_resume,
          .checkpoint = checkpoint_path(),
          .checkpoint_steps = FLAGS_checkpoint_every};
}

struct TrainFlags {
  TrainOptions training;
  std::string output;
  std::string curve;
  std::string profile;
  bool keeps_checkpoint;
  bool json;
};

TrainFlags read_train_flags() {
  return {options_from_flags(),      FLAGS_output, FLAGS_curve, FLAGS_profile,
          !FLAGS_checkpoint.empty(), FLAGS_json};
}

// What a language model learns from, as the flags and the operands after the model say.
struct LanguageData {
  std::string text;
  bool has_conversations;
};

LanguageData read_language_data(Operands files) {
  refuse_preprocessing_flags("a language model");
  refuse_flags({"targets", "loss", "head-only", "classes", "nesting-limit"}, "a language model");
  refuse_zero("context", FLAGS_context);
  if (files.size() != 1) throw UsageError("train takes one text file with a language model");
  std::string contents = read_document(files[0]);
  const bool has_conversations = holds_conversations(files[0], contents);
  return {std::move(contents), has_conversations};
}

AdapterOptions read_adapter_options() {
  refuse_flags({"freeze"}, "an adapter");
  if (was_given("adapter")) refuse_flags({"rank", "alpha", "modules"}, "--adapter, which has its own");
  refuse_zero("rank", FLAGS_rank);
  refuse_zero("alpha", FLAGS_alpha);
  AdapterOptions options = {.context = FLAGS_context,
                            .rank = was_given("rank") ? FLAGS_rank : 0,
                            .alpha = FLAGS_alpha,
                            .start = FLAGS_adapter};
  for (const std::string& list : every_value("modules")) {
    for (const std::string& name : split(list, ',')) options.modules.push_back(name);
  }
  return options;
}

// The same for a text encoder.
ClassifierData read_classifier_data(Operands files) {
  refuse_preprocessing_flags("a table of texts");
  refuse_flags({"targets", "loss", "classes", "rank", "alpha", "modules", "adapter", "full", "ternary"},
               "a table of texts");
  refuse_zero("context", FLAGS_context);
  if (files.size() != 1) throw UsageError("train takes one table of texts");
  return {.table = files[0],
          .text_column = FLAGS_text_column,
          .label_column = FLAGS_label_column,
          .max_tokens = FLAGS_context};
}

// The same for an ONNX model.
TrainingData read_training_data(const std::string& path, Operands files) {
  refuse_flags({"rank", "alpha", "modules", "context", "adapter", "full", "ternary"}, "an ONNX model");
  const bool is_folder = files.size() == 1 && std::filesystem::is_directory(files[0]);
  if (is_folder != FLAGS_targets.empty()) {
    throw UsageError(is_folder ? "a folder's sub-folders are its targets, so --targets has no use"
                               : "train needs --targets FILE, or a folder of images");
  }
  if (is_folder) return read_image_folder(path, files[0], preprocessor_options_from_flags());
  refuse_preprocessing_flags("tensor files");
  return read_tensor_files(path, files, FLAGS_targets, memory_limit_from_flag());
}

// One of the library's ways to train, with its model and its data.
struct Lesson {
  std::function<TrainResult(const TrainOptions&)> run;
  std::vector<std::string> classes = {};
};

// An adapter records its base model, which others will find by its name.
Lesson read_adapter_lesson(const std::string& name, Operands files) {
  AdapterOptions adapter = read_adapter_options();
  LanguageData data = read_language_data(files);
  adapter.has_conversations = data.has_conversations;
  return {[name, adapter, output = FLAGS_output, text = std::move(data.text)](const TrainOptions& options) {
    return train_adapter(name, output, text, adapter, options);
  }};
}

Lesson read_language_lesson(const std::string& path, Operands files) {
  refuse_flags({"rank", "alpha", "modules", "adapter"}, "a model whose weights are all trained");
  LanguageData data = read_language_data(files);
  const LanguageTrainingOptions language = {FLAGS_context, data.has_conversations, FLAGS_ternary};
  return {[path, language, output = FLAGS_output, text = std::move(data.text)](const TrainOptions& options) {
    return train_language_model(path, output, text, language, options);
  }};
}

Lesson read_lesson(Operands operands, bool leads) {
  const Operands files = operands.subspan(1);
  if (operands[0].ends_with(".json")) return read_language_lesson(operands[0], files);
  const std::string path = resolve_model(operands[0], leads ? shown_pull() : PullOptions()).path;
  if (is_table(files[0]) || was_given("text-column") || was_given("label-column")) {
    return {[path, output = FLAGS_output, table = read_classifier_data(files)](const TrainOptions& options) {
      return train_classifier(path, output, table, options);
    }};
  }
  if (is_language_model(path))
    return FLAGS_full || FLAGS_ternary ? read_language_lesson(path, files)
                                       : read_adapter_lesson(operands[0], files);

  const auto data = std::make_shared<const TrainingData>(read_training_data(path, files));
  const auto run = [path, data, output = FLAGS_output](TrainOptions options) {
    options.labels = data->classes;
    options.preprocessor = data->preprocessor;
    return doppio::train(path, output, data->samples, options);
  };
  return {run, data->classes};
}

std::string describe_figures(double loss, double accuracy) {
  return fmt::format("loss {:.4f}", loss) +
         (std::isnan(accuracy) ? "" : fmt::format(", accuracy {:.1f}%", 100 * accuracy));
}

// Shows each step and epoch, and times the steps.
class Watcher {
 public:
  explicit Watcher(const TrainFlags& flags) : flags_(flags) {}

  void see(const TrainReport& progress) {
    if (last_step_) step_ms_.push_back(milliseconds_since(*last_step_));
    if (!flags_.profile.empty()) profiler_.end_run();
    if (progress.steps % progress.steps_per_epoch == 0 && !flags_.json) print_epoch(progress);
    bar_.show(static_cast<double>(progress.steps) / static_cast<double>(progress.total_steps),
              describe_figures(progress.losses[progress.steps - 1], progress.accuracy));
    last_step_ = Clock::now();
  }

  Profiler& profiler() { return profiler_; }
  double step_ms() const { return step_ms_.empty() ? NAN : median(step_ms_); }
  void wipe() { bar_.wipe(); }

 private:
  void print_epoch(const TrainReport& progress) {
    const uint64_t number = progress.steps / progress.steps_per_epoch;
    const Epoch& epoch = progress.epochs[number - 1];
    bar_.wipe();
    display("Epoch {} of {}: {}{}\n", number, progress.total_steps / progress.steps_per_epoch,
            describe_figures(epoch.loss, epoch.accuracy),
            flags_.training.validation_share > 0
                ? "; validation " + describe_figures(epoch.validation_loss, epoch.validation_accuracy)
                : "");
    std::fflush(stdout);
  }

  const TrainFlags& flags_;
  ProgressBar bar_;
  Profiler profiler_;
  std::optional<Clock::time_point> last_step_;
  std::vector<double> step_ms_;
};

void report(const TrainResult& result, const std::vector<std::string>& classes, Watcher& watcher,
            const TrainFlags& flags) {
  const std::vector<KernelTime> kernels =
      flags.profile.empty() ? std::vector<KernelTime>() : watcher.profiler().result().save(flags.profile);
  if (!flags.json) {
    if (!kernels.empty()) print_kernels(kernels);
    display("Wrote {}, with {} weights trained for {} step{}\n", flags.output, result.trained_weights,
            result.losses.size(), result.losses.size() == 1 ? "" : "s");
    return;
  }
  std::vector<double> losses;
  Json epochs = Json::array();
  for (const Epoch& epoch : result.epochs) {
    losses.push_back(epoch.loss);
    epochs.append(Json::object({{"loss", epoch.loss},
                                {"accuracy", epoch.accuracy},
                                {"validation_loss", epoch.validation_loss},
                                {"validation_accuracy", epoch.validation_accuracy}}));
  }
  Json json = Json::object({{"path", flags.output},
                            {"trained_weights", result.trained_weights},
                            {"losses", losses},
                            {"step_losses", result.losses},
                            {"epochs", epochs},
                            {"step_ms", watcher.step_ms()},
                            {"peak_rss_mb", peak_rss_mb()}});
  if (!classes.empty()) json.set("classes", classes);
  if (!kernels.empty()) json.set("kernels", to_json(kernels));
  print_json(json);
}

// A failure that rank 0 has told the user of.
class Reported : public std::exception {};

void train_and_report(Operands operands, const TrainFlags& flags) {
  TrainOptions options = flags.training;
  const bool leads = options.ranks.index() == 0;
  const Lesson lesson = read_lesson(operands, leads);
  if (!flags.curve.empty()) FileLedger::claim_output(flags.curve);
  if (!lesson.classes.empty()) FileLedger::claim_output(flags.output + ".labels");

  Watcher watcher(flags);
  options.progress = [&](const TrainReport& progress) {
    if (leads) watcher.see(progress);
    return Interruption::has_happened();
  };
  if (!leads) options.model.notice = nullptr;
  if (leads && !flags.profile.empty()) options.run = watcher.profiler().options();
  TrainResult result;
  try {
    const Interruption interruption;
    result = lesson.run(options);
  } catch (const Error& error) {
    watcher.wipe();
    if (!leads) throw Reported();
    if (error.status() != DOPPIO_ERROR_CANCELLED) throw;
    print_note(std::string(error.what()) + "; go on with --resume");
    throw Reported();
  }
  if (!leads) return;

  watcher.wipe();
  if (!flags.curve.empty()) write_text(flags.curve, draw_loss_curve(result));
  if (!lesson.classes.empty())
    write_text(flags.output + ".labels", fmt::format("{}\n", fmt::join(lesson.classes, "\n")));
  if (!flags.keeps_checkpoint) std::filesystem::remove(options.checkpoint);
  report(result, lesson.classes, watcher, flags);
}

// A launcher ends every rank once one has failed. So errors are printed here, before the ranks part.
int train_with_others(Operands operands, TrainFlags flags) {
  flags.training.ranks = Ranks::join();
  try {
    train_and_report(operands, flags);
    return kExitDone;
  } catch (const Reported&) {
    return kExitFailed;
  } catch (const UsageError&) {
    throw;
  } catch (const std::exception& error) {
    const int rank = flags.training.ranks.index();
    display(stderr, "doppio: {}{}\n", rank > 0 ? fmt::format("rank {}: ", rank) : "", error.what());
    return kExitFailed;
  }
}

int train(Operands operands) {
  const int status = train_with_others(operands, read_train_flags());
  if (status != kExitDone) Interruption::deliver();
  return status;
}

}  // namespace

Command train_command() {
  return {
      .name = "train",
      .run = train,
      .operands = "MODEL [NAME=]FILE...",
      .fewest_operands = 2,
      .most_operands = SIZE_MAX,
      .summary = "train an ONNX model, a classifier of texts, a language model or its LoRA adapter",
      .description =
          "Trains a model's weights so that its first output predicts --targets, and writes it as ONNX. Each "
          "FILE has a row for each sample. In their place, a folder may hold a sub-folder of images for each "
          "class; the classes' names then go to OUT.labels. With a CSV file of texts and labels, a text "
          "encoder becomes a classifier. For a language model, FILE is a text or conversations in JSON "
          "lines, and OUT becomes a folder with a LoRA adapter, or with --full a GGUF file. If MODEL is a "
          "config that ends in .json, a new language model is trained from nothing. Ctrl-C saves a "
          "checkpoint. "
          "Under mpirun, each rank takes its own --batch samples in every step.",
      .example =
          "doppio train resnet18.onnx photos --classes 3 --epochs 5 --validation 0.1 --output tuned.onnx",
      .flags = {"targets",       "output",        "epochs",
                "batch",         "accumulate",    "loss",
                "optimizer",     "learning-rate", "momentum",
                "weight-decay",  "clip",          "schedule",
                "warmup",        "validation",    "no-shuffle",
                "seed",          "freeze",        "head-only",
                "classes",       "checkpoint",    "checkpoint-every",
                "resume",        "curve",         "size",
                "fit",           "crop",          "filter",
                "rescale",       "mean",          "std",
                "bgr",           "device",        "threads",
                "precision",     "reference",     "memory-limit",
                "nesting-limit", "profile",       "json",
                "rank",          "alpha",         "modules",
                "context",       "adapter",       "text-column",
                "label-column",  "full",          "ternary"}};
}

}  // namespace doppio::cli
