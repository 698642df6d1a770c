// Reading and writing images, audio and video.
#include "api/media.h"

#include "api/handles.h"
#include "api/image_decoder.h"
#include "api/modules.h"
#include "core/build_hints.h"
#include "core/fork.h"
#include "core/pending_file.h"
#include "formats/printable.h"
#include "formats/signature.h"
#include "media/audio_recipe.h"
#include "media/heif_file.h"
#include "media/image_file.h"
#include "media/image_header.h"
#include "media/wav.h"

struct doppio_video {
  std::string path;
  std::unique_ptr<doppio::media::VideoReader> reader;
  doppio::ProcessMark process = {};
};

namespace doppio::api {
namespace {

const void* require_module(const char* use_flag, const char* cmake_option, const char* purpose) {
  const void* module = open_entry(use_flag);
  if (module != nullptr) return module;
  fail(Fault::kUnsupported, "this build cannot handle {}: {}", purpose,
       hint_to_enable(use_flag, cmake_option));
}

const media::ImageModule& opencv() {
  return *static_cast<const media::ImageModule*>(require_module("opencv", "USE_OPENCV", "images"));
}

const media::StreamModule& ffmpeg_for(Bytes contents, const char* purpose) {
  if (const std::string_view found = recognize(contents); !found.empty() && !media::is_image_file(contents)) {
    fail(Fault::kInvalidFile, "expected audio or video, but this is {}", found);
  }
  return *static_cast<const media::StreamModule*>(require_module("ffmpeg", "USE_FFMPEG", purpose));
}

// FFmpeg would wait on a pipe for ever, and says little about a file that it cannot open.
const media::StreamModule& ffmpeg_for(const std::string& path) {
  return ffmpeg_for(MappedFile::open(path)->bytes(), "audio or video");
}

// As it is stored, it is neither turned upright nor laid on white.
Tensor decode_image(Bytes bytes, media::MemoryLimit limit, bool is_as_stored = false) {
  if (const std::string_view found = recognize(bytes); !found.empty() && !media::is_image_file(bytes)) {
    fail(Fault::kInvalidFile, "expected an image, but this is {}", found);
  }
  if (media::is_heif_file(bytes)) {
    const void* heif = require_module("heif", "USE_HEIF", "HEIC or AVIF photos");
    return media::read_heif(bytes, *static_cast<const media::HeifModule*>(heif), limit);
  }
  const media::ImageModule& module = opencv();
  const media::Orientation orientation = media::read_orientation(bytes);
  const auto [extent, pixel_bytes] = media::read_image_header(bytes);
  limit.check_image(extent.height, extent.width, std::max(pixel_bytes, media::kColors));
  const std::optional<std::string> stripped = media::without_png_profile(bytes);
  media::PixelHints hints = media::read_pixel_hints(bytes);
  hints.ignores_alpha = is_as_stored;
  const Tensor stored = module.decode(stripped ? bytes_of(*stripped) : bytes, hints);
  return is_as_stored ? stored : media::turn_upright(stored, orientation);
}

const Tensor& image_of(const doppio_tensor* image) {
  media::extent_of(required(image, "image").value);
  return image->value;
}

media::StreamSource source_of(const char* path, const doppio_stream_options* options) {
  const doppio_stream_options given = read_options(options);
  return {&required(path, "path"), {given.memory_limit}, notice_of(given.notice, given.user, path)};
}

}  // namespace

Tensors run_image_decoder(const DynamicCall& call) {
  enum { kRgb, kBgr, kGrey };
  const int format = call.attributes().choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  const Tensor& file = call.input(0);
  if (file.dtype() != DType::kUint8) reject("the file must be uint8");
  Tensor image = decode_image({file.bytes(), file.byte_count()}, {call.memory_limit}, true);
  if (format == kRgb) return {image};

  if (format == kGrey) image = media::to_grey(image);
  const int64_t channels = format == kGrey ? 1 : media::kColors;
  const Tensor result = call.allocate(DType::kUint8, {image.shape()[0], image.shape()[1], channels});
  for (int64_t pixel = 0; pixel < image.size() / media::kColors; ++pixel) {
    const std::byte* colors = image.bytes() + pixel * media::kColors;
    std::reverse_copy(colors, colors + channels, result.bytes() + pixel * channels);
  }
  return {result};
}

media::Notice notice_of(void (*notice)(void*, const char*), void* user, const std::string& subject) {
  return [=](const std::string& message) {
    if (notice != nullptr) notice(user, printable(text("{}: {}", subject, message)).c_str());
  };
}

Tensor read_audio(const media::StreamSource& source, int64_t sample_rate, int channels) {
  return ffmpeg_for(source.path).read_audio(source, media::checked_sample_rate(sample_rate), channels);
}

media::SoundSource open_sound(const media::StreamSource& source) {
  const auto file = source.contents.data() == nullptr ? MappedFile::open(source.path) : nullptr;
  const Bytes contents = file ? file->bytes() : source.contents;
  if (std::optional<media::Wav> wav = media::read_wav(contents)) {
    if (wav->is_cut_short) source.notice("it is cut short, so the end of the sound is missing");
    wav->samples.file = file.get();
    return [file, samples = wav->samples](int rate, media::SoundSink sink) { samples.play(rate, sink); };
  }
  const media::StreamModule& ffmpeg = ffmpeg_for(contents, "any sound but uncompressed WAV");
  // Damage is reported only the first time.
  return [&ffmpeg, own = source](int rate, media::SoundSink sink) mutable {
    ffmpeg.play_audio(own, rate, sink);
    own.notice = [](const std::string&) {};
  };
}

}  // namespace doppio::api

using namespace doppio;
using namespace doppio::api;

int doppio_is_image(const char* path) {
  bool result = false;
  guard([&] { result = media::is_image_file(MappedFile::open(&required(path, "path"))->bytes()); });
  return result ? 1 : 0;
}

doppio_status doppio_image_load(const char* path, doppio_tensor** image) {
  return doppio_image_load_within(path, 0, image);
}

doppio_status doppio_image_load_within(const char* path, uint64_t memory_limit, doppio_tensor** image) {
  const auto body = [&] {
    doppio_tensor*& result = required(image, "result");
    result =
        new doppio_tensor{decode_image(MappedFile::open(&required(path, "path"))->bytes(), {memory_limit})};
  };
  return guard(body, path);
}

doppio_status doppio_image_decode(const void* contents, size_t size, uint64_t memory_limit,
                                  doppio_tensor** image) {
  return guard([&] {
    doppio_tensor*& result = required(image, "result");
    const Bytes bytes = span_of(static_cast<const std::byte*>(contents), size, "contents");
    result = new doppio_tensor{decode_image(bytes, {memory_limit})};
  });
}

doppio_status doppio_image_save(const char* path, const doppio_tensor* image) {
  return guard([&] {
    const std::string name = &required(path, "path");
    const size_t dot = name.find_last_of("./");
    const std::string extension = dot != std::string::npos && name[dot] == '.' ? name.substr(dot) : "";
    const Tensor file = opencv().encode(image_of(image), extension);
    write_file(name, {Bytes(file.bytes(), file.byte_count())});
  });
}

doppio_status doppio_image_draw_box(doppio_tensor* image, doppio_box box, uint32_t color,
                                    const char* caption) {
  return guard([&] {
    opencv().draw_box(image_of(image), {box.left, box.top, box.right, box.bottom}, color,
                      caption != nullptr ? caption : "");
  });
}

doppio_status doppio_audio_load(const char* path, uint32_t sample_rate, uint32_t channels,
                                const doppio_stream_options* options, doppio_tensor** sound) {
  const auto body = [&] {
    doppio_tensor*& result = required(sound, "result");
    if (channels != 1 && channels != 2) reject("sound can be mixed to 1 or 2 channels, not {}", channels);
    result = new doppio_tensor{read_audio(source_of(path, options), sample_rate, static_cast<int>(channels))};
  };
  return guard(body, path);
}

doppio_status doppio_audio_save(const char* path, const doppio_tensor* sound, uint32_t sample_rate) {
  return guard([&] {
    media::write_wav(&required(path, "path"), on_host(required(sound, "sound").value),
                     media::checked_sample_rate(sample_rate));
  });
}

doppio_status doppio_video_open(const char* path, const doppio_stream_options* options,
                                doppio_video** video) {
  const auto body = [&] {
    doppio_video*& result = required(video, "result");
    const media::StreamSource source = source_of(path, options);
    result = new doppio_video{source.path, ffmpeg_for(source.path).open_video(source)};
  };
  return guard(body, path);
}

doppio_status doppio_video_next(doppio_video* video, doppio_tensor** image, double* seconds) {
  const auto body = [&] {
    doppio_tensor*& result = required(image, "result");
    required(video, "video").process.expect_own("its decoder");
    const std::optional<media::Frame> frame = video->reader->next();
    result = frame ? new doppio_tensor{media::turn_upright(frame->image, frame->orientation)} : nullptr;
    if (frame && seconds != nullptr) *seconds = frame->seconds;
  };
  return guard(body, video != nullptr ? video->path.c_str() : nullptr);
}

// In the child of a fork, the decoder would wait for threads that are not there.
void doppio_video_release(doppio_video* video) {
  if (video != nullptr && !video->process.is_inherited()) delete video;
}
