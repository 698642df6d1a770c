#include "train/trainer.h"

#include <cmath>

#include "core/memory.h"

namespace doppio::train {
namespace {

// Each weight starts where a tensor of its own would.
constexpr int64_t kWeightAlignment = 64;

Tensor wrap(const Device* device, const Shape& shape, std::byte* data, std::shared_ptr<const void> owner) {
  return device != nullptr ? Tensor::wrap_on(*device, DType::kFloat32, shape, data, std::move(owner))
                           : Tensor::wrap(DType::kFloat32, shape, data, std::move(owner));
}

Score add_up(const Tensor& sums, int64_t samples) {
  const float* rows = sums.data<float>();
  const int64_t stride = sums.shape()[1];
  Score score;
  for (int64_t sample = 0; sample < samples; ++sample)
    score += {rows[sample], rows[stride + sample], rows[2 * stride + sample]};
  return score;
}

}  // namespace

Trainer::Trainer(std::function<std::shared_ptr<Graph>()> import, Recipe recipe, Environment& environment)
    : import_(std::move(import)),
      recipe_(std::move(recipe)),
      environment_(environment),
      learning_(build_step(*import_(), recipe_, true, environment)),
      context_(environment) {
  if (learning_.gradients.empty()) reject("its first output depends on no weight that is trained");
  allocate_state();
  updating_ = build_update(recipe_.settings, states_.at(kBanks[0]).size(), environment);
  lend_state(*learning_.graph);
  lend_state(*updating_);
  learn_ = std::make_unique<Program>(environment, *learning_.graph);
  update_ = std::make_unique<Program>(environment, *updating_);
}

// The trained weights lie side by side, so that one kernel updates them all. The others follow them.
void Trainer::allocate_state() {
  const Device* device = environment_.preferred().device();
  const auto is_trained = [&](const Weight& weight) {
    return learning_.gradients.contains(state_name(0, weight.name));
  };
  int64_t sizes[2] = {};
  for (const Weight& weight : recipe_.weights.list) {
    sizes[is_trained(weight) ? 0 : 1] += round_up(weight.initial.size(), kWeightAlignment);
    trained_size_ += is_trained(weight) ? weight.initial.size() : 0;
  }
  const int64_t bank_size = round_up(sizes[0], kBankRow);

  for (size_t bank = 0; bank < count_banks(recipe_.settings); ++bank) {
    const size_t bytes = (bank_size + (bank == 0 ? sizes[1] : 0)) * sizeof(float);
    check_memory(bytes, environment_.options().memory_limit, "the weights");
    const std::shared_ptr<std::byte> memory =
        device != nullptr ? device->allocate_zeros(bytes) : allocate_zeros(bytes);
    states_[kBanks[bank]] = wrap(device, {bank_size}, memory.get(), memory);

    int64_t offsets[2] = {0, bank_size};
    for (const Weight& weight : recipe_.weights.list) {
      if (bank > 0 && !is_trained(weight)) continue;
      int64_t& offset = offsets[is_trained(weight) ? 0 : 1];
      const Tensor part = wrap(device, weight.initial.shape(), memory.get() + offset * sizeof(float), memory);
      offset += round_up(part.size(), kWeightAlignment);
      states_[state_name(bank, weight.name)] = part;
      if (bank != 1) lasting_[state_name(bank, weight.name)] = part;
      if (bank == 0) copy_elements(part, weight.initial);
      weight.initial.drop_pages();
    }
  }
}

void Trainer::lend_state(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    for (const Value* input : node.inputs) {
      if (input != nullptr && input->is_state) environment_.lend_state(*input, states_.at(input->name));
    }
  }
}

Tensors Trainer::run(const Program& program, const Tensors& inputs, const RunOptions& options) {
  Tensors outputs(program.graph().outputs().size());
  context_.begin(options);
  program.run(context_, inputs, outputs);
  context_.settle();
  return outputs;
}

void Trainer::join(parallel::Ranks& ranks) {
  if (ranks.count() > 1)
    exchange_ = std::make_unique<Exchange>(ranks, environment_, *learning_.graph, states_);
}

void Trainer::sum_gradients(FunctionRef<void()> passes) {
  passes_ = 0;
  if (exchange_) {
    exchange_->sum_during(passes);
  } else {
    passes();
  }
}

std::pair<Score, float> Trainer::learn(Tensors batch, uint32_t key, const RunOptions& options) {
  batch.push_back(Tensor::scalar(key, DType::kUint32));
  const bool exchanges = ++passes_ == recipe_.settings.accumulate && exchange_;
  const Tensors results = run(*learn_, batch, exchanges ? exchange_->last_pass(options) : options);
  return {add_up(results[0], results[0].shape()[1]), results[1].to_floats()[0]};
}

void Trainer::update(double rate, int64_t step, const RunOptions& options) {
  // The kernels have the betas as floats.
  const auto correction = [&](double beta) {
    return static_cast<float>(1 /
                              (1 - std::pow(double{static_cast<float>(beta)}, static_cast<double>(step))));
  };
  const Settings& settings = recipe_.settings;
  const std::vector<float> factors = {static_cast<float>(rate), correction(settings.momentum),
                                      correction(settings.beta2)};
  run(*update_, {Tensor::from(factors)}, options);
}

Score Trainer::evaluate(Tensors batch, int64_t samples) {
  if (!evaluate_) {
    evaluating_ = build_step(*import_(), recipe_, false, environment_).graph;
    lend_state(*evaluating_);
    evaluate_ = std::make_unique<Program>(environment_, *evaluating_);
  }
  batch.push_back(Tensor::scalar(0, DType::kUint32));
  return add_up(run(*evaluate_, batch, {})[0], samples);
}

}  // namespace doppio::train
