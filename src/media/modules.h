// What the opencv, heif and ffmpeg modules offer. Each starts with its build's id.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/file.h"
#include "core/tensor.h"
#include "media/image_file.h"
#include "media/limits.h"
#include "media/sound.h"

namespace doppio::media {

using Notice = std::function<void(const std::string&)>;

struct ImageModule {
  const char* build_id;
  Tensor (*decode)(Bytes file, const PixelHints& hints);                // It ignores EXIF.
  Tensor (*encode)(const Tensor& image, const std::string& extension);  // The file's bytes.
  void (*draw_box)(const Tensor& image, const Box& box, uint32_t color, const std::string& caption);
};

struct HeifModule {
  const char* build_id;
  Tensor (*decode)(Bytes file, MemoryLimit limit);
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

struct StreamSource {
  std::string path;
  MemoryLimit limit;
  Notice notice;
  Bytes contents = {};  // If there are any, they are read in place of the file, and `path` only names them.
};

struct StreamModule {
  const char* build_id;
  Tensor (*read_audio)(const StreamSource& source, int sample_rate, int channels);
  void (*play_audio)(const StreamSource& source, int sample_rate, SoundSink sink);
  std::unique_ptr<VideoReader> (*open_video)(const StreamSource& source);
};

}  // namespace doppio::media
