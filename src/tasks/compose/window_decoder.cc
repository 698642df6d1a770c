#include "tasks/compose/window_decoder.h"

#include <cmath>
#include <limits>

#include "tasks/compose/noise.h"

namespace doppio::tasks::compose {
namespace {

constexpr int64_t kWidestWindow = 256;
constexpr int64_t kWindowOverlap = 16;
constexpr int64_t kStereo = 2;

// From interleaved integers to a row for each channel. Saving those gives the integers back.
void unpack_frames(const int16_t* pcm, int64_t count, float* rows, int64_t row_stride,
                   const Threads& threads) {
  threads.for_ranges(count, kStereo, [=](int64_t begin, int64_t end) {
    for (int64_t frame = begin; frame < end; ++frame) {
      rows[frame] = static_cast<float>(pcm[kStereo * frame]) * 0x1p-15F;
      rows[row_stride + frame] = static_cast<float>(pcm[kStereo * frame + 1]) * 0x1p-15F;
    }
  });
}

}  // namespace

// The small decoder attends within pairs of latents, so every window starts at an even one.
Windows::Windows(int64_t length) : width(length), starts{0} {
  if (length <= kWidestWindow) return;
  const int64_t even = length + length % 2;
  const int64_t count = ceil_div(even - kWindowOverlap, kWidestWindow - kWindowOverlap);
  width = 2 * ceil_div(even + (count - 1) * kWindowOverlap, 2 * count);
  while (starts.back() < even - width)
    starts.push_back(std::min(starts.back() + width - kWindowOverlap, even - width));
}

// The window's graph takes the latents, the places of the window's among them, and a key. Beside the samples
// it gives those latents' sum: integers would hide one that is not finite.
WindowDecoder::WindowDecoder(const Runner& decoder) : decoder_(decoder), window_(decoder) {
  const Graph& source = decoder.session().graph();
  const Value* source_latent = source.inputs()[position_of(decoder.inputs(), "latent")];
  const size_t pcm_position = position_of(decoder.outputs(), "pcm");
  for (const Port& port : decoder.inputs()) {
    if (port.name != "latent") fail(Fault::kUnsupported, "this task cannot give its input \"{}\"", port.name);
  }
  if (const Port& port = decoder.outputs()[pcm_position]; !is_integer(port.facts.dtype))
    fail(Fault::kUnsupported, "\"pcm\" must be integers, but is {}", describe(port));

  const Dims any_length = {1, Dim::unknown(), Dim::unknown()};
  const Term latents = window_.add_input("latents", {.dtype = DType::kFloat32, .shape = any_length});
  const Term places = window_.add_input("places", {.dtype = DType::kInt64, .shape = Dims{Dim::unknown()}});
  const Term key = add_key_input(window_);
  const Term latent = latents.gather(places, 2);
  const Term pcm = window_.term(window_.append({{source_latent, latent.cast(source_latent->dtype)}},
                                               {source.outputs()[pcm_position]})[0]);
  seed_random_nodes(window_.graph(), key);

  using Range = std::numeric_limits<int16_t>;
  const Term samples = pcm.cast(DType::kInt32);
  const Term bounded =
      samples.op("Max", {samples.scalar(Range::min())}).op("Min", {samples.scalar(Range::max())});
  window_.finish({bounded.cast(DType::kInt16), latent.op("ReduceSum")});
}

Tensor WindowDecoder::decode(const Tensor& latents, int64_t frames, const Request& request,
                             FunctionRef<void()> after_window) const {
  const int64_t length = latents.shape()[2];
  const auto [width, starts] = Windows(length);
  // For its check of the shape.
  decoder_.arrange({{"latent", Tensor::zeros(DType::kFloat32, {1, latents.shape()[1], width})}});

  Tensor sound = sounds_.allocate(DType::kFloat32, {kStereo, frames});
  const RunOptions on_the_host = {request.run.cancelled, request.run.observe};
  Tensors results;
  int64_t done = 0;
  for (size_t index = 0; index < starts.size(); ++index) {
    const int64_t start = starts[index];
    Integers places(width);
    for (int64_t place = 0; place < width; ++place) places[place] = std::min(start + place, length - 1);
    window_.run({latents, Tensor::from(places), noise_key(request.seed, request.steps + index)}, results,
                on_the_host);
    const Tensor& pcm = results[0];
    if (pcm.shape() != Shape{1, width * kSamplesPerLatent, kStereo}) {
      reject("it must give {} samples for each latent, in stereo, but gave {} for {}", kSamplesPerLatent,
             describe(pcm.shape()), width);
    }
    if (!std::isfinite(results[1].to_floats()[0]))
      reject("the denoiser gave it numbers that are not finite; a wider precision may help");

    // Two windows meet in the middle of their overlap.
    const bool is_last = index + 1 == starts.size();
    const int64_t end = is_last ? frames : (start + width + starts[index + 1]) / 2 * kSamplesPerLatent;
    unpack_frames(pcm.data<int16_t>() + (done - start * kSamplesPerLatent) * kStereo, end - done,
                  sound.data<float>() + done, frames, decoder_.session().environment().threads());
    done = end;
    after_window();
  }
  return sound;
}

}  // namespace doppio::tasks::compose
