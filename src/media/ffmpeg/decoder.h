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

inline void close_file(AVIOContext** file) { avio_closep(file); }

// A file's contents in memory, as FFmpeg's input.
class MemoryFile {
 public:
  explicit MemoryFile(Bytes contents);
  MemoryFile(const MemoryFile&) = delete;
  MemoryFile& operator=(const MemoryFile&) = delete;
  ~MemoryFile();

  AVIOContext* get() const { return context_; }

 private:
  static int read(void* self, uint8_t* target, int most);
  static int64_t seek(void* self, int64_t offset, int whence);

  Bytes contents_;
  int64_t position_ = 0;
  AVIOContext* context_ = nullptr;
};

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
  Decoder(StreamSource source, AVMediaType type);
  Decoder(const Decoder&) = delete;
  Decoder& operator=(const Decoder&) = delete;

  // Valid until the next call; null after the last.
  AVFrame* next();

  const AVStream& stream() const { return *stream_; }

  // Zero unless the file says how long it is.
  double stated_seconds() const;

 private:
  void open_file();
  void describe_streams();
  void choose_stream(AVMediaType type);
  void feed();
  void expect_whole() const;
  void check_decoding(int status);

  StreamSource source_;
  int last_read_ = 0;  // Why there are no more packets.
  int64_t damaged_packets_ = 0;
  Owned<AVIOContext, close_file> file_;
  std::optional<MemoryFile> memory_;
  Owned<AVFormatContext, avformat_close_input> format_;
  AVStream* stream_ = nullptr;
  Owned<AVCodecContext, avcodec_free_context> codec_;
  Owned<AVPacket, av_packet_free> packet_{allocated(av_packet_alloc())};
  OwnedFrame frame_{allocated(av_frame_alloc())};
};

Tensor read_audio(const StreamSource& source, int sample_rate, int channels);
void play_audio(const StreamSource& source, int sample_rate, SoundSink sink);
std::unique_ptr<VideoReader> open_video(const StreamSource& source);

}  // namespace doppio::media::ffmpeg
