// Fuzzes what doppio itself reads of an image or a WAV file, and the settings of a processor, which start
// with a brace.
#include "attempt.h"
#include "media/heif_file.h"
#include "media/image_file.h"
#include "media/image_header.h"
#include "media/input.h"
#include "media/wav.h"

namespace {

using namespace doppio;
using namespace doppio::media;

void prepare(const ImageRecipe& recipe, const Sizing& sizing = {}) {
  constexpr MemoryLimit kLimit = {1 << 20};
  prepare_image(Tensor::zeros(DType::kUint8, {5, 9, kColors}), recipe, sizing,
                {"", DType::kFloat32, {}, kLimit});
}

// As libheif 1.15 does with a deep image.
Tensor refuse_to_mirror(Bytes file, MemoryLimit /*limit*/) {
  if (characters_of(file).find("imir") != std::string_view::npos) fail(Fault::kUnsupported, "a mirror");
  return Tensor::zeros(DType::kUint8, {2, 3, kColors});
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Bytes file = std::as_bytes(std::span(data, size));
  attempt([&] { read_image_header(file); });
  attempt([&] { read_heif(file, {"", refuse_to_mirror}, {}); });
  attempt([&] { read_orientation(file); });
  attempt([&] { read_pixel_hints(file); });
  attempt([&] { without_png_profile(file); });
  attempt([&] {
    // An odd rate's filters take long to make, so the sound keeps its own unless that is a round one.
    if (const std::optional<Wav> wav = read_wav(file)) {
      const int rate = wav->samples.sample_rate;
      wav->samples.play(rate % 1000 == 0 ? 16000 : rate, [](std::span<const float>) {});
    }
  });
  attempt([&] {
    const Json config = Json::parse(characters_of(file));
    attempt([&] { prepare(ImageRecipe::from_transformers(config, "")); });
    attempt([&] { prepare(ImageRecipe::from_timm(config)); });
    attempt([&] { prepare(ImageRecipe::for_imagenet(), ImageChoices::from_json(config).sizing); });
    AudioRecipe::from_transformers(config);
  });
  return 0;
}
