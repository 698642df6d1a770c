// One stream of a local file, decoded by FFmpeg.
#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
}

#include "media/modules.h"

namespace doppio::media::ffmpeg {

// FFmpeg's functions that free an object take its pointer's address.
template <typename T, void (*kFree)(T**)>
struct Free {
  void operator()(T* object) const { kFree(&object); }
};

template <typename T, void (*kFree)(T**)>
using Owned = std::unique_ptr<T, Free<T, kFree>>;

using OwnedFrame = Owned<AVFrame, av_frame_free>;

template <typename T>
T* allocated(T* object) {
  if (object == nullptr) throw std::bad_alloc();
  return object;
}

// Returns `status`, or fails as "cannot <action>: <FFmpeg's reason>".
int check(int status, const char* action);

class Decoder {
 public:
  Decoder(const std::string& path, AVMediaType type, Notice notice);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Valid until the next call; null after the last.
  AVFrame* next();

  const AVStream& stream() const { return *stream_; }

 private:
  using Opener = decltype(AVFormatContext::io_open);

  static int open_part(AVFormatContext* format, AVIOContext** file, const char* url, int flags,
                       AVDictionary** options);

  void open_file(const std::string& path);
  void choose_stream(AVMediaType type);
  void feed();
  void expect_every_part() const;
  void expect_whole() const;
  void check_decoding(int status);

  Notice notice_;
  Opener usual_opener_ = nullptr;
  std::string missing_part_;  // Why a playlist's part was not opened.
  int last_read_ = 0;         // Why there are no more packets.
  int64_t damaged_packets_ = 0;
  Owned<AVFormatContext, avformat_close_input> format_;
  AVStream* stream_ = nullptr;
  Owned<AVCodecContext, avcodec_free_context> codec_;
  Owned<AVPacket, av_packet_free> packet_{allocated(av_packet_alloc())};
  OwnedFrame frame_{allocated(av_frame_alloc())};
};

Tensor read_audio(const std::string& path, int sample_rate, int channels, const Notice& notice);
std::unique_ptr<VideoReader> open_video(const std::string& path, const Notice& notice);

}  // namespace doppio::media::ffmpeg
