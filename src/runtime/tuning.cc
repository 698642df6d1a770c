#include "runtime/tuning.h"

#include <chrono>
#include <cmath>

#include "core/convert.h"
#include "core/trace.h"
#include "runtime/weight_cache.h"

namespace doppio {
namespace {

// Each variant is timed this often, in turns, and its best time counts.
constexpr int kTurns = 4;

// A turn repeats a kernel for about this long, so that the wait for a device does not count.
constexpr double kTurnSeconds = 300e-6;
constexpr int kMostRepeats = 32;

// A smaller gain over the default is taken for noise.
constexpr double kLeastGain = 1.02;

// All but the sizes of what is computed.
std::string kind_of(const Binding& binding) {
  std::string kind(binding.node().op());
  for (const Attribute& attribute : binding.attributes()) {
    kind += text(" {}=", attribute.name());
    if (const auto* string = std::get_if<std::string>(&attribute.value())) {
      kind += *string;
    } else if (attribute.graph() == nullptr && attribute.to_tensor().dtype() != DType::kString) {
      for (const double number : attribute.to_tensor().to_doubles()) kind += text("{},", number);
    }
  }
  for (const Operand& input : binding.inputs()) {
    const bool is_fixed = input.is_weight || input.rank() == 0;
    kind +=
        text(" {}", describe(input.dtype, is_fixed ? input.shape : Shape{input.rank(), input.shape.back()}));
  }
  return kind;
}

int64_t size_of(const Binding& binding) {
  int64_t size = binding.output().size();
  for (const Operand& input : binding.inputs()) size += input.is_weight ? 0 : input.size();
  return size;
}

// Operands of the right sizes for one node, and a place to run its kernels.
class Bench {
 public:
  Bench(const Backend& backend, const Binding& binding)
      : device_(backend.device()), threads_(binding.threads()) {
    for (const Operand& input : binding.inputs()) {
      const Rows& rows = input.cut_from;
      const int64_t count = rows.length == 0 ? input.size() : input.size() / rows.length * rows.pitch;
      inputs_.push_back(input.dtype == DType::kUndefined ? nullptr : add_noise(input.dtype, count));
    }
    for (const Operand& output : binding.outputs())
      outputs_.push_back(add(output.dtype, output.size()).bytes());
    if (device_ == nullptr) return;
    stream_ = device_->create_stream(threads_);
    stream_->enter();
  }
  Bench(const Bench&) = delete;
  Bench& operator=(const Bench&) = delete;

  ~Bench() {
    if (stream_) stream_->leave();
  }

  // Seconds for one run of each kernel; infinity for an empty one.
  std::vector<double> time(const std::vector<Kernel>& kernels) {
    size_t scratch_bytes = 0;
    for (const Kernel& kernel : kernels) scratch_bytes = std::max(scratch_bytes, kernel.scratch_bytes);
    const Frame frame = {inputs_, outputs_, add(DType::kUint8, static_cast<int64_t>(scratch_bytes)).bytes(),
                         threads_, stream_.get()};

    std::vector<Trial> trials;
    trials.reserve(kernels.size());
    for (const Kernel& kernel : kernels) trials.push_back(kernel.run ? prepare(kernel, frame) : Trial());
    std::vector<double> best(kernels.size(), HUGE_VAL);
    for (int turn = 0; turn < kTurns; ++turn) {
      for (size_t index = 0; index < trials.size(); ++index) {
        const Trial& trial = trials[index];
        if (trial.run) best[index] = std::min(best[index], seconds_for(trial.run) / trial.repeats);
      }
    }
    return best;
  }

 private:
  struct Trial {
    std::function<void()> run = nullptr;
    int repeats = 1;
  };

  Trial prepare(const Kernel& kernel, const Frame& frame) {
    const auto once = [&] { kernel.run(frame); };
    seconds_for(once);
    const auto repeats =
        static_cast<int>(std::clamp<double>(kTurnSeconds / seconds_for(once), 1, kMostRepeats));
    const auto repeated = [&kernel, &frame, repeats] {
      for (int count = 0; count < repeats; ++count) kernel.run(frame);
    };
    const std::shared_ptr<Recording> recording = stream_ ? stream_->record(repeated) : nullptr;
    if (!recording) return {repeated, repeats};
    return {[recording] { recording->replay(); }, repeats};
  }

  double seconds_for(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    if (stream_) stream_->synchronize();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  const Tensor& add(DType dtype, int64_t count) {
    return memory_.emplace_back(allocate_on(device_, dtype, {count}));
  }

  // A GPU multiplies zeros faster than real data. Integers may be indices, so they are zeros all the same.
  void* add_noise(DType dtype, int64_t count) {
    constexpr int64_t kPeriod = 4096;
    constexpr uint32_t kMultiplier = 2654435761U;
    std::vector<float> noise(std::min(count, kPeriod));
    for (uint32_t index = 0; is_floating(dtype) && index < noise.size(); ++index) {
      noise[index] = static_cast<float>(static_cast<int32_t>(index * index * kMultiplier)) * 0x1p-31F;
    }
    const Tensor tensor = add(dtype, count);
    copy_elements(tensor, convert(Tensor::from(noise), dtype));
    for (int64_t done = kPeriod; done < count; done *= 2) {
      const int64_t more = std::min(done, count - done);
      copy_elements(tensor.rows(done, done + more), tensor.rows(0, more));
    }
    return tensor.bytes();
  }

  const Device* device_;
  const Threads& threads_;
  Tensors memory_;
  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  std::unique_ptr<Stream> stream_;
};

Tuning::Choice time_variants(const Backend& backend, const Binding& binding, const Kernel& first) {
  std::vector<Kernel> kernels = {first};
  for (int variant = 1; variant < first.variants; ++variant)
    kernels.push_back(backend.bind(binding.as_variant(variant)));

  const std::vector<double> seconds = Bench(backend, binding).time(kernels);
  auto best = static_cast<int>(std::min_element(seconds.begin(), seconds.end()) - seconds.begin());
  if (seconds[best] * kLeastGain > seconds[0]) best = 0;
  trace("{} -> {}: {} takes {:.1f} us, and variant {}, {}, {:.1f} us", kind_of(binding),
        describe(binding.output().shape), kernels[0].name, seconds[0] * 1e6, best, kernels[best].name,
        seconds[best] * 1e6);
  return {best, kernels[best].is_size_specific};
}

}  // namespace

std::optional<int> Tuning::recall(const std::string& kind, int64_t size) const {
  const std::lock_guard lock(mutex_);
  const auto sizes = findings_.choices.find(kind);
  if (sizes == findings_.choices.end()) return std::nullopt;
  const auto above = sizes->second.lower_bound(size);
  if (above == sizes->second.end()) return std::nullopt;
  if (above->first == size) return above->second.variant;

  // Between two sizes that were timed, a kernel that won at both is trusted.
  if (is_timing() || above == sizes->second.begin() || above->second.is_size_specific) return std::nullopt;
  const int variant = above->second.variant;
  return std::prev(above)->second.variant == variant ? std::optional(variant) : std::nullopt;
}

Kernel Tuning::bind(const Backend& backend, const Binding& binding) {
  if (!is_for_engine()) return backend.bind(binding);

  const std::string kind = kind_of(binding);
  const int64_t size = size_of(binding);
  std::optional<int> variant = recall(kind, size);
  // It lives to the end, so that a back end can reuse what it prepared for it.
  Kernel first;
  if (!variant && is_timing()) {
    // Weights that are packed for a loser must not stay in the model's cache.
    WeightCache weights;
    const Binding trial(binding.node(), binding.inputs(), binding.outputs(), binding.threads(), weights,
                        *this);
    first = backend.bind(trial);
    if (first.variants > 1) {
      const Choice choice = time_variants(backend, trial, first);
      const std::lock_guard lock(mutex_);
      variant = (findings_.choices[kind][size] = choice).variant;
    }
  }
  Kernel kernel = variant.value_or(0) != 0 ? backend.bind(binding.as_variant(*variant)) : Kernel();
  return kernel ? kernel : backend.bind(binding);
}

std::string Tuning::find_program(const std::string& key) const {
  const std::lock_guard lock(mutex_);
  const auto match = findings_.programs.find(key);
  return match != findings_.programs.end() ? match->second : std::string();
}

void Tuning::keep_program(const std::string& key, const std::string& program) {
  const std::lock_guard lock(mutex_);
  if (is_timing()) findings_.programs[key] = program;
}

Tuning::Findings Tuning::findings() const {
  const std::lock_guard lock(mutex_);
  return findings_;
}

void Tuning::adopt(Findings findings) {
  findings_ = std::move(findings);
  is_adopted_ = true;
}

}  // namespace doppio
