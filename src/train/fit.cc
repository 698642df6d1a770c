#include "train/fit.h"

#include <xxhash.h>

#include <chrono>
#include <cmath>
#include <filesystem>
#include <numbers>

#include "core/file_ledger.h"
#include "core/pending_file.h"
#include "core/random.h"
#include "train/trainer.h"

namespace doppio::train {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kInputsKey = "hash of the inputs";
constexpr const char* kArraysKey = "hash of the input arrays";

std::string hexadecimal(uint64_t hash) { return text("{:016x}", hash); }

template <typename Body>
auto about(const std::string& path, Body body) {
  try {
    return body();
  } catch (const Error& error) {
    error.rethrow_in(path);
  }
}

// A model with a fixed batch size reaches a larger one in several passes.
void settle_batch(Settings& settings, int64_t fixed, int64_t samples) {
  constexpr int64_t kUsualBatch = 32;
  if (fixed == 0) {
    settings.batch =
        std::min(settings.batch != 0 ? settings.batch : kUsualBatch, ceil_div(samples, settings.ranks));
    return;
  }
  if (settings.batch % fixed != 0)
    reject("it takes batches of {}, which do not add up to one of {}", fixed, settings.batch);
  settings.accumulate = checked_multiply(settings.accumulate, std::max<int64_t>(settings.batch / fixed, 1));
  settings.batch = fixed;
}

class Run {
 public:
  Run(Job& job, Environment& environment, parallel::Ranks& ranks)
      : job_(job),
        settings_(job.settings),
        environment_(environment),
        ranks_(ranks),
        subject_(job.open(job)),
        data_(subject_.inputs, std::move(job.inputs), std::move(job.targets)),
        order_(data_.size(), settings_) {
    settle_batch(job.settings, data_.fixed_batch(), order_.training_size());
    progress_.steps_per_epoch =
        ceil_div(order_.training_size(),
                 checked_multiply(settings_.batch, checked_multiply(settings_.accumulate, settings_.ranks)));
    progress_.step_count = checked_multiply(progress_.steps_per_epoch, settings_.epochs);
    if (settings_.checkpoint.empty() && ranks.count() == 1) return;
    identity_ = identify(subject_.fingerprint());
    arrays_hash_ = data_.hash_arrays();
  }

  Progress run() {
    about(job_.model_path, [&] {
      trainer_ = std::make_unique<Trainer>(
          std::ref(subject_.graph),
          Recipe{subject_.weights, settings_, data_.describe_batch(settings_.batch), job_.uses_bfloat16},
          environment_);
    });
    progress_.trained_size = trainer_->trained_size();
    data_.check_targets(trainer_->objective());
    expect_same_job();
    if (ranks_.leads()) start();
    if (settings_.resumes) share_state();
    trainer_->join(ranks_);
    while (history_.step_count() < progress_.step_count) advance();
    if (ranks_.leads()) finish();
    return std::move(progress_);
  }

 private:
  safetensors::Metadata identify(const std::string& model) const {
    const Settings& given = settings_;
    std::string trained;
    for (const Weight& weight : subject_.weights.list)
      trained += weight.name + describe(weight.initial.shape());
    const bool is_cosine = given.schedule == Schedule::kCosine;
    return {{"model", model},
            {"data", data_.fingerprint()},
            {"choice of weights", hexadecimal(XXH3_64bits(trained.data(), trained.size()))},
            {"loss", std::array{"automatic", "cross-entropy", "binary cross-entropy",
                                "squared error"}[static_cast<int>(given.loss)]},
            {"optimizer", given.optimizer == Optimizer::kAdamW
                              ? text("AdamW({}, {}, {})", given.momentum, given.beta2, given.epsilon)
                              : text("SGD({})", given.momentum)},
            {"schedule",
             text("{} after {} steps",
                  is_cosine ? text("cosine to step {}", progress_.step_count) : "constant", given.warmup)},
            {"batch", text("{} x {}", given.passes(), given.batch)},
            {"validation share", text("{}", given.validation)},
            {"seed", text("{}{}", given.seed, given.shuffles ? "" : ", unshuffled")}};
  }

  // Ranks that differed would sum gradients that have nothing in common, or wait for each other for ever.
  void expect_same_job() const {
    safetensors::Metadata own = identity_;
    own["learning rate, decay and clipping"] =
        text("{}, {}, {}", settings_.rate, settings_.decay, settings_.clip);
    own[kArraysKey] = hexadecimal(arrays_hash_);
    own["number of epochs"] = text("{}", settings_.epochs);
    own["start"] = settings_.resumes ? "resumed" : "afresh";
    for (const auto& [key, value] : own) {
      std::string first = value;
      ranks_.share_all(first);
      if (first != value) reject("its {} is {}, but rank 0's is {}", key, value, first);
    }
  }

  // The other machines need not see the checkpoint.
  void share_state() {
    ranks_.share_all(history_.steps);
    ranks_.share_all(history_.epochs);
    for (const auto& [name, tensor] : trainer_->lasting_state()) ranks_.share(tensor);
  }

  void start() {
    if (!settings_.checkpoint.empty()) FileLedger::claim_output(settings_.checkpoint);
    subject_.check_output();
    if (settings_.checkpoint.empty()) return;
    static_cast<void>(PendingFile(settings_.checkpoint));  // A wrong folder is found out before the work.
    std::error_code failure;
    if (!std::filesystem::exists(settings_.checkpoint, failure)) {
      if (settings_.resumes)
        environment_.notice(text("{} does not exist, so training starts afresh", settings_.checkpoint));
      return;
    }
    if (!settings_.resumes) reject("{} holds an earlier run: resume it, or remove it", settings_.checkpoint);
    Checkpoint saved = load_checkpoint(settings_.checkpoint, identity_, trainer_->lasting_state());
    expect_same_samples(saved.metadata);
    history_ = std::move(saved.history);
    saved_step_ = history_.step_count();
    if (std::ssize(history_.epochs) != saved_step_ / progress_.steps_per_epoch * History::kEpochFigures)
      fail(Fault::kInvalidFile, "{}: its steps and its epochs disagree", settings_.checkpoint);
    if (saved_step_ > progress_.step_count)
      reject("{} is at step {}, but these epochs end at step {}", settings_.checkpoint, saved_step_,
             progress_.step_count);
  }

  std::string hash_inputs(bool afresh = false) {
    return hexadecimal(arrays_hash_ + data_.hash_loaded(environment_.threads(), afresh));
  }

  void expect_same_samples(safetensors::Metadata& saved) {
    if (!saved.contains(kInputsKey)) {
      environment_.notice(
          text("{} is of format 1, so damage and changed inputs may go unnoticed", settings_.checkpoint));
      return;
    }
    const std::string now = hash_inputs();
    if (now == saved[kInputsKey]) return;
    // A loader that changes its samples at random gives another hash each time.
    if (saved[kArraysKey] == hexadecimal(arrays_hash_) && now != hash_inputs(true)) return;
    reject("{}: it is of another run: its data has changed, or is prepared differently",
           settings_.checkpoint);
  }

  // `step` counts from 0.
  double rate_at(int64_t step) const {
    if (step < settings_.warmup)
      return settings_.rate * static_cast<double>(step + 1) / static_cast<double>(settings_.warmup);
    if (settings_.schedule == Schedule::kConstant) return settings_.rate;
    const double share = static_cast<double>(step - settings_.warmup) /
                         static_cast<double>(progress_.step_count - settings_.warmup);
    return settings_.rate * (1 + std::cos(std::numbers::pi * share)) / 2;
  }

  void advance() {
    const int64_t step = history_.step_count();
    take_step(step);
    const bool ends_epoch = (step + 1) % progress_.steps_per_epoch == 0;
    if (ends_epoch) end_epoch();
    const bool stops = ranks_.sum_of(job_.report && job_.report(progress_) ? 1 : 0) > 0;
    if (ranks_.leads() && (stops || is_checkpoint_due(ends_epoch))) save();
    if (!stops) return;
    await_saving();
    fail(Fault::kCancelled, "training was cancelled after step {}{}", step + 1, whereabouts());
  }

  void await_saving() { saved_step_ = ranks_.sum_of(ranks_.leads() ? saved_step_ : 0); }

  // The ranks take a step's passes in turn, with the samples and the keys that one alone would have used.
  // Gives this rank's share of the step's figures.
  parallel::Ranks::Figures learn(int64_t step) {
    Random keys(settings_.seed, Random::kDropout, step);
    Score total;
    double mean = 0;
    for (int64_t pass = 0; pass < settings_.passes(); ++pass) {
      const auto key = static_cast<uint32_t>(keys.next());
      if (pass % ranks_.count() != ranks_.index()) continue;
      const int64_t first = (step % progress_.steps_per_epoch * settings_.passes() + pass) * settings_.batch;
      const Tensors& batch = data_.gather(
          order_.take(step / progress_.steps_per_epoch, first, settings_.batch), environment_.threads());
      const auto [score, loss] =
          about(text("step {}", step + 1), [&] { return trainer_->learn(batch, key, job_.run); });
      total += score;
      mean += loss / static_cast<double>(settings_.passes());
    }
    return {mean, total.loss, total.hits, total.count};
  }

  void take_step(int64_t step) {
    await_saving();
    parallel::Ranks::Figures figures = {};
    trainer_->sum_gradients([&] { figures = ranks_.sum(learn(step)); });
    const auto [mean, loss, hits, count] = figures;
    if (!std::isfinite(mean))
      reject("the loss is {} at step {}{}", std::isnan(mean) ? "NaN" : "infinite", step + 1, whereabouts());

    progress_.rate = rate_at(step);
    progress_.accuracy = accuracy_of({loss, hits, count});
    trainer_->update(progress_.rate, step + 1, job_.run);
    for (const double figure : figures) history_.steps.push_back(static_cast<float>(figure));
  }

  float accuracy_of(const Score& score) const {
    const bool has_accuracy = score.count > 0 && trainer_->objective().loss != Loss::kSquaredError;
    return has_accuracy ? static_cast<float>(score.hits / score.count) : NAN;
  }

  Score validate() {
    const Integers& held = order_.validation();
    if (held.empty()) return {};
    // The model that is written has the first rank's running statistics.
    for (const Weight& weight : subject_.weights.list) {
      if (weight.is_statistic) ranks_.share(trainer_->lasting_state().at(state_name(0, weight.name)));
    }

    Score own;
    for (int64_t first = ranks_.index() * settings_.batch; first < std::ssize(held);
         first += ranks_.count() * settings_.batch) {
      const int64_t count = std::min(settings_.batch, std::ssize(held) - first);
      Integers samples(held.begin() + first, held.begin() + first + count);
      samples.resize(settings_.batch, samples.back());
      own += trainer_->evaluate(data_.gather(samples, environment_.threads()), count);
    }
    const parallel::Ranks::Figures sums = ranks_.sum({own.loss, own.hits, own.count});
    return {sums[0], sums[1], sums[2]};
  }

  void end_epoch() {
    Score trained;
    const auto figures = std::span(history_.steps).last(progress_.steps_per_epoch * History::kStepFigures);
    for (size_t first = 0; first < figures.size(); first += History::kStepFigures)
      trained += {figures[first + 1], figures[first + 2], figures[first + 3]};

    for (const Score& score : {trained, validate()}) {
      history_.epochs.push_back(score.count > 0 ? static_cast<float>(score.loss / score.count) : NAN);
      history_.epochs.push_back(accuracy_of(score));
    }
  }

  bool is_checkpoint_due(bool ends_epoch) const {
    if (settings_.checkpoint_every > 0) return history_.step_count() % settings_.checkpoint_every == 0;
    constexpr int kWorkForEachSave = 20;
    const Clock::duration elapsed = Clock::now() - saved_at_;
    return elapsed >= kWorkForEachSave * saving_took_ && (ends_epoch || elapsed >= std::chrono::minutes(1));
  }

  std::string whereabouts() const {
    return saved_step_ > 0 ? text("; {} holds step {}", settings_.checkpoint, saved_step_) : "";
  }

  // A gradient can overflow while the loss is still finite.
  void check_state() const {
    const std::string name = find_non_finite(trainer_->lasting_state());
    if (!name.empty())
      reject("\"{}\" is not finite after step {}{}", name, history_.step_count(), whereabouts());
  }

  void save() {
    if (settings_.checkpoint.empty()) return;
    safetensors::Metadata identity = identity_;
    identity[kArraysKey] = hexadecimal(arrays_hash_);
    identity[kInputsKey] = hash_inputs();
    const Clock::time_point start = Clock::now();
    check_state();
    save_checkpoint(settings_.checkpoint, identity, trainer_->lasting_state(), history_);
    saved_step_ = history_.step_count();
    saved_at_ = Clock::now();
    saving_took_ = saved_at_ - start;
  }

  void finish() {
    if (settings_.checkpoint.empty()) check_state();
    if (saved_step_ != history_.step_count()) save();

    // Only the weights are needed now, and the file is about to take twice their memory.
    State state = trainer_->lasting_state();
    std::erase_if(state, [](const auto& entry) { return !entry.first.starts_with(kBanks[0]); });
    const int64_t classes = trainer_->objective().classes;
    trainer_.reset();
    subject_.write([&](const Weight& weight) { return on_host(state.at(state_name(0, weight.name))); },
                   classes);
  }

  Job& job_;
  const Settings& settings_;
  Environment& environment_;
  parallel::Ranks& ranks_;
  Subject subject_;
  Data data_;
  Order order_;
  Progress progress_;
  safetensors::Metadata identity_;
  uint64_t arrays_hash_ = 0;
  std::unique_ptr<Trainer> trainer_;
  History& history_ = progress_.history;
  int64_t saved_step_ = 0;
  Clock::time_point saved_at_ = Clock::now();
  Clock::duration saving_took_ = {};
};

}  // namespace

Progress fit(Job job, Environment& environment, parallel::Ranks& ranks) {
  job.settings.ranks = ranks.count();
  return about(job.model_path, [&] { return std::make_unique<Run>(job, environment, ranks); })->run();
}

}  // namespace doppio::train
