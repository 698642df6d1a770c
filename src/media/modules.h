// What the opencv and ffmpeg modules offer. Each starts with its build's id.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/file.h"
#include "core/tensor.h"
#include "media/image_file.h"

namespace doppio::media {

using Notice = std::function<void(const std::string&)>;

struct ImageModule {
  const char* build_id;
  Tensor (*decode)(Bytes file, const PixelHints& hints);                // It ignores EXIF.
  Tensor (*encode)(const Tensor& image, const std::string& extension);  // The file's bytes.
  void (*draw_box)(const Tensor& image, const Box& box, uint32_t color, const std::string& caption);
};

struct Frame {
  Tensor image;
  Orientation orientation;
  double seconds;
};

class VideoReader {
 public:
  virtual ~VideoReader() = default;

  virtual std::optional<Frame> next() = 0;
};

struct StreamModule {
  const char* build_id;
  Tensor (*read_audio)(const std::string& path, int sample_rate, int channels, const Notice& notice);
  std::unique_ptr<VideoReader> (*open_video)(const std::string& path, const Notice& notice);
};

}  // namespace doppio::media
