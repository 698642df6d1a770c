// Images, audio and video; media.h has the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_MEDIA_HPP_
#define DOPPIO_MEDIA_HPP_

#include <doppio/media.h>
#include <doppio/tensor.hpp>

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace doppio {
inline namespace v1 {

using Box = doppio_box;
using Placement = doppio_placement;

// See doppio_stream_options.
struct StreamOptions {
  std::function<void(const char* message)> notice = nullptr;
  std::uint64_t memory_limit = 0;
};

// See doppio_preprocessor_options.
struct PreprocessorOptions {
  std::uint32_t height = 0;
  std::uint32_t width = 0;
  doppio_fit fit = DOPPIO_FIT_CONFIG;
  doppio_filter filter = DOPPIO_FILTER_CONFIG;
  double crop_fraction = 0;
  double rescale = 0;
  std::optional<std::array<float, 3>> mean = std::nullopt;
  std::optional<std::array<float, 3>> deviation = std::nullopt;
  bool is_bgr = false;
  std::uint32_t sample_rate = 0;
  std::function<void(const char* message)> notice = nullptr;
  std::uint64_t memory_limit = 0;
};

namespace detail {

// A C struct that has only its size, and the limit and the notice of `options`, which it points to.
template <typename Raw, typename Options>
Raw with_notice(const Options& options) {
  Raw raw{};
  raw.struct_size = sizeof raw;
  raw.memory_limit = options.memory_limit;
  raw.user = const_cast<Options*>(&options);
  if (options.notice) {
    raw.notice = [](void* user, const char* message) { static_cast<Options*>(user)->notice(message); };
  }
  return raw;
}

// The result points to `options`.
inline doppio_preprocessor_options to_c(const PreprocessorOptions& options) {
  auto raw = with_notice<doppio_preprocessor_options>(options);
  raw.height = options.height;
  raw.width = options.width;
  raw.fit = options.fit;
  raw.filter = options.filter;
  raw.crop_fraction = options.crop_fraction;
  raw.rescale = options.rescale;
  raw.mean = options.mean ? options.mean->data() : nullptr;
  raw.deviation = options.deviation ? options.deviation->data() : nullptr;
  raw.is_bgr = options.is_bgr ? 1 : 0;
  raw.sample_rate = options.sample_rate;
  return raw;
}

}  // namespace detail

inline bool is_image(const std::string& path) { return doppio_is_image(path.c_str()) != 0; }

// Gives uint8[height,width,3].
inline Tensor load_image(const std::string& path, std::uint64_t memory_limit = 0) {
  doppio_tensor* image = nullptr;
  detail::check(doppio_image_load_within(path.c_str(), memory_limit, &image));
  return Tensor(image);
}

inline Tensor decode_image(std::string_view contents, std::uint64_t memory_limit = 0) {
  doppio_tensor* image = nullptr;
  detail::check(doppio_image_decode(contents.data(), contents.size(), memory_limit, &image));
  return Tensor(image);
}

inline void save_image(const std::string& path, const Tensor& image) {
  detail::check(doppio_image_save(path.c_str(), image.handle()));
}

inline void draw_box(const Tensor& image, const Box& box, std::uint32_t color,
                     const std::string& caption = "") {
  detail::check(doppio_image_draw_box(image.handle(), box, color, caption.c_str()));
}

// Gives float32[channels,samples].
inline Tensor load_audio(const std::string& path, std::uint32_t sample_rate, std::uint32_t channels = 1,
                         const StreamOptions& options = {}) {
  const auto raw = detail::with_notice<doppio_stream_options>(options);
  doppio_tensor* sound = nullptr;
  detail::check(doppio_audio_load(path.c_str(), sample_rate, channels, &raw, &sound));
  return Tensor(sound);
}

inline void save_audio(const std::string& path, const Tensor& sound, std::uint32_t sample_rate) {
  detail::check(doppio_audio_save(path.c_str(), sound.handle(), sample_rate));
}

struct Frame {
  Tensor image;
  double seconds = 0;
};

// Copies share their position. One thread at a time may use it.
class Video {
 public:
  static Video open(const std::string& path, const StreamOptions& options = {}) {
    Video video;
    video.options_ = std::make_shared<StreamOptions>(options);
    const auto raw = detail::with_notice<doppio_stream_options>(*video.options_);
    doppio_video* handle = nullptr;
    detail::check(doppio_video_open(path.c_str(), &raw, &handle));
    video.handle_.reset(handle, doppio_video_release);
    return video;
  }

  // Nothing after the last frame.
  std::optional<Frame> next() {
    doppio_tensor* image = nullptr;
    double seconds = 0;
    detail::check(doppio_video_next(handle_.get(), &image, &seconds));
    if (image == nullptr) return std::nullopt;
    return Frame{Tensor(image), seconds};
  }

 private:
  Video() = default;

  std::shared_ptr<StreamOptions> options_;  // Keeps the callback alive.
  std::shared_ptr<doppio_video> handle_;
};

// Turns images and sound into a model's input. Copies share it, and any number of threads may use it at once.
class Preprocessor {
 public:
  static Preprocessor load(const std::string& model_path, const PreprocessorOptions& options = {}) {
    Preprocessor preprocessor;
    preprocessor.options_ = std::make_shared<PreprocessorOptions>(options);
    const doppio_preprocessor_options raw = detail::to_c(*preprocessor.options_);

    doppio_preprocessor* handle = nullptr;
    detail::check(doppio_preprocessor_load(model_path.c_str(), &raw, &handle));
    preprocessor.handle_.reset(handle, doppio_preprocessor_release);
    return preprocessor;
  }

  const doppio_preprocessor_info& info() const { return *doppio_preprocessor_get_info(handle()); }
  doppio_preprocessor* handle() const { return handle_.get(); }

  Tensor image(const Tensor& pixels, const Port& port, Placement* placement = nullptr) const {
    doppio_tensor* input = nullptr;
    detail::check(doppio_preprocessor_image(handle(), pixels.handle(), &port, &input, placement));
    return Tensor(input);
  }

  Tensor audio(const std::string& path, const Port& port) const {
    doppio_tensor* input = nullptr;
    detail::check(doppio_preprocessor_audio(handle(), path.c_str(), &port, &input));
    return Tensor(input);
  }

 private:
  friend class Detector;

  Preprocessor() = default;

  std::shared_ptr<PreprocessorOptions> options_;  // Keeps the callback alive.
  std::shared_ptr<doppio_preprocessor> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_MEDIA_HPP_
