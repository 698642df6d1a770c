#include "tasks/compose/sampler.h"

#include <cmath>
#include <utility>

#include "tasks/compose/noise.h"

namespace doppio::tasks::compose {
namespace {

// Even steps from 1 towards 0, shifted towards noise, and the more so the longer the sound is.
double time_of_step(int64_t step, int64_t steps, int64_t length) {
  constexpr double kShortest = 256;
  constexpr double kLongest = 4096;
  const double share =
      std::clamp((static_cast<double>(length) - kShortest) / (kLongest - kShortest), 0.0, 1.0);
  const double shift = std::lerp(0.5, 1.15, share);
  const double even = 1 - static_cast<double>(step) / static_cast<double>(steps);
  return even / (even + std::exp(-shift) * (1 - even));
}

int64_t channels_of(const Port& x) {
  if (x.facts.rank() != 3 || !x.facts.dim(1).is_known() || !is_floating(x.facts.dtype))
    fail(Fault::kUnsupported, "\"x\" must be floats [1,channels,length], but is {}", describe(x));
  return x.facts.dim(1).value();
}

}  // namespace

Sampler::Sampler(const Runner& denoiser)
    : denoiser_(denoiser),
      channels_(channels_of(denoiser.inputs()[position_of(denoiser.inputs(), "x")])),
      prelude_(denoiser),
      step_(denoiser) {
  const Graph& source = denoiser.session().graph();
  Value* source_x = source.inputs()[position_of(denoiser.inputs(), "x")];
  Value* source_t = source.inputs()[position_of(denoiser.inputs(), "t")];
  Value* source_velocity = source.outputs()[position_of(denoiser.outputs(), "velocity")];
  const Values invariants = find_invariants(source, {source_x, source_t});
  prelude_.finish(prelude_.append(prelude_.add_source_inputs(), invariants));

  // The step takes the denoiser's inputs, the invariants, and then `clean`, t and a key of its own.
  Substitutes given = step_.add_source_inputs();
  for (const Value* value : invariants) given[value] = step_.add_input(value->name, *value);
  const Term clean = step_.add_input("clean", {.dtype = DType::kFloat32, .shape = source_x->shape});
  const Term t = step_.add_input("t", {.dtype = DType::kFloat32, .shape = source_t->shape});
  const Term x = (t.scalar(1) - t) * clean + t * normal_noise(clean, add_key_input(step_));
  given[source_x] = x.cast(source_x->dtype);
  given[source_t] = t.cast(source_t->dtype);
  const Term velocity = step_.term(step_.append(given, {source_velocity})[0]).cast(DType::kFloat32);
  step_.finish({x - t * velocity});
}

Tensor Sampler::sample(const Tensor& text, const Tensor& mask, int64_t length, const Request& request,
                       FunctionRef<void()> after_step) const {
  const auto one_number = [&](std::string_view name, double value) {
    const Port* port = denoiser_.input(name);
    const Tensor number = Tensor::scalar(value, DType::kFloat32);
    return port != nullptr && port->facts.rank() == 0 ? number : number.reshaped({1});
  };
  const Port* text_port = denoiser_.input("t5_hidden");
  const bool is_converted = text_port != nullptr && text_port->facts.dtype != text.dtype();
  const Tensor zeros = Tensor::zeros(DType::kFloat32, {1, channels_, length});
  // The local condition is what inpainting keeps: a mask, and the latents under it.
  Tensors inputs =
      denoiser_.arrange({{"x", zeros},
                         {"t", one_number("t", 1)},
                         {"t5_hidden", is_converted ? on_host(text) : text},
                         {"t5_mask", mask},
                         {"seconds_total", one_number("seconds_total", request.seconds)},
                         {"local_add_cond", Tensor::zeros(DType::kFloat32, {1, channels_ + 1, length})}});
  Tensors invariants;
  {
    const std::lock_guard lock(mutex_);
    invariants.swap(spare_invariants_);
  }
  prelude_.run(inputs, invariants, request.run);
  inputs.insert(inputs.end(), invariants.begin(), invariants.end());
  const size_t shared_count = inputs.size();

  Tensor clean = zeros;
  Tensors results;
  for (int64_t step = 0; step < request.steps; ++step) {
    inputs.resize(shared_count);
    inputs.insert(inputs.end(), {clean, one_number("t", time_of_step(step, request.steps, length)),
                                 noise_key(request.seed, step)});
    step_.run(inputs, results, request.run);
    if (results[0].shape() != zeros.shape()) reject("its velocity is {}, unlike x", describe(results[0]));
    std::swap(results[0], clean);
    // The zeros are on the host, where no result should go.
    if (step == 0) results.clear();
    after_step();
  }
  const std::lock_guard lock(mutex_);
  spare_invariants_ = std::move(invariants);
  return clean;
}

}  // namespace doppio::tasks::compose
