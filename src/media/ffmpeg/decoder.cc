#include "media/ffmpeg/decoder.h"

#include <cstring>
#include <utility>

#include "core/build.h"
#include "core/error.h"
#include "core/threads.h"

namespace doppio::media::ffmpeg {
namespace {

// Each decoding thread holds a frame, and a model is slower than a few of them.
constexpr int kMostThreads = 4;

constexpr std::pair<const char*, const char*> kOpeningOptions[] = {
    {"protocol_whitelist", "file"},  // Whatever a playlist opens inherits this.
    {"pattern_type", "none"},        // A "%d" in a name is no sequence of images.
    {"live_start_index", "0"},       // A playlist without an end is read from its start,
    {"m3u8_hold_counters", "2"},     // and not waited for.
};

// Before FFmpeg 8, some releases' DASH reader ignores the whitelist of protocols.
std::string list_safe_formats() {
  const bool trusts_dash = avformat_version() >= AV_VERSION_INT(62, 0, 0);
  std::string names;
  void* position = nullptr;
  while (const AVInputFormat* format = av_demuxer_iterate(&position)) {
    if (trusts_dash || std::string_view(format->name) != "dash") names.append(format->name).append(",");
  }
  return names;
}

}  // namespace

int check(int status, const char* action) {
  if (status >= 0) return status;
  if (status == AVERROR(ENOMEM)) throw std::bad_alloc();
  char reason[AV_ERROR_MAX_STRING_SIZE] = {};
  av_strerror(status, reason, sizeof reason);
  fail(Fault::kInvalidFile, "cannot {}: {}", action, std::string_view(reason));
}

Decoder::Decoder(const std::string& path, AVMediaType type, Notice notice) : notice_(std::move(notice)) {
  open_file(path);
  choose_stream(type);

  const AVCodec* codec = avcodec_find_decoder(stream_->codecpar->codec_id);
  if (codec == nullptr) {
    fail(Fault::kUnsupported, "this FFmpeg has no decoder for {}",
         avcodec_get_name(stream_->codecpar->codec_id));
  }
  codec_.reset(allocated(avcodec_alloc_context3(codec)));
  check(avcodec_parameters_to_context(codec_.get(), stream_->codecpar), "start the decoder");
  codec_->pkt_timebase = stream_->time_base;
  codec_->thread_count = type == AVMEDIA_TYPE_VIDEO ? std::min(available_cores(), kMostThreads) : 1;
  check(avcodec_open2(codec_.get(), codec, nullptr), "start the decoder");
}

// The whitelist alone would refuse a URL, but a playlist would then go on without that part, in silence.
int Decoder::open_part(AVFormatContext* format, AVIOContext** file, const char* url, int flags,
                       AVDictionary** options) {
  auto* self = static_cast<Decoder*>(format->opaque);
  if (self == nullptr) return AVERROR(EPERM);
  const char* protocol = avio_find_protocol_name(url);
  if (protocol == nullptr || std::strcmp(protocol, "file") != 0) {
    self->missing_part_ = text("it refers to {}, but only local files are opened", url);
    return AVERROR(EPERM);
  }
  const int status = self->usual_opener_(format, file, url, flags, options);
  // Other formats look for files that need not be there.
  if (status < 0 && format->iformat != nullptr && std::string_view(format->iformat->name) == "hls") {
    self->missing_part_ = text("it refers to {}, which cannot be opened", url);
  }
  return status;
}

void Decoder::expect_every_part() const {
  if (!missing_part_.empty()) fail(Fault::kIo, "{}", missing_part_);
}

void Decoder::open_file(const std::string& path) {
  const std::string url = "file:" + path;
  static const std::string formats = list_safe_formats();
  AVFormatContext* format = allocated(avformat_alloc_context());
  usual_opener_ = format->io_open;
  format->io_open = open_part;
  format->opaque = this;

  AVDictionary* options = nullptr;
  int status = av_dict_set(&options, "format_whitelist", formats.c_str(), 0);
  for (const auto& [key, value] : kOpeningOptions)
    status = std::min(status, av_dict_set(&options, key, value, 0));
  if (status >= 0) status = avformat_open_input(&format, url.c_str(), nullptr, &options);
  av_dict_free(&options);
  format_.reset(format);

  if (status >= 0) status = avformat_find_stream_info(format, nullptr);
  expect_every_part();
  if (status == AVERROR(EPERM)) fail(Fault::kIo, "it may list only local files, by plain relative paths");
  check(status, "read it as a tensor, an image, audio or video");
}

void Decoder::choose_stream(AVMediaType type) {
  const int index = av_find_best_stream(format_.get(), type, -1, -1, nullptr, 0);
  if (index < 0) reject("it has no {}", type == AVMEDIA_TYPE_VIDEO ? "video" : "sound");
  stream_ = format_->streams[index];
  for (AVStream* other : std::span(format_->streams, format_->nb_streams)) {
    if (other != stream_) other->discard = AVDISCARD_ALL;
  }
}

// A damaged packet is skipped, as players do.
void Decoder::check_decoding(int status) {
  if (status == AVERROR_INVALIDDATA || status == AVERROR(EPERM)) {  // Some decoders just say -1.
    ++damaged_packets_;
  } else {
    check(status, "decode it");
  }
}

void Decoder::feed() {
  av_packet_unref(packet_.get());
  const int status = av_read_frame(format_.get(), packet_.get());
  expect_every_part();
  if (status < 0) {
    last_read_ = status;
    check_decoding(avcodec_send_packet(codec_.get(), nullptr));  // It gives up the frames that it holds.
  } else if (packet_->stream_index == stream_->index && packet_->size > 0) {
    check_decoding(avcodec_send_packet(codec_.get(), packet_.get()));
  }
}

// An MP4 file lists its packets, so a download that stopped early can be told from a whole one.
void Decoder::expect_whole() const {
  const int count = avformat_index_get_entries_count(stream_);
  if (count > 0 && std::string_view(format_->iformat->name).starts_with("mov")) {
    const AVIndexEntry& last = *avformat_index_get_entry(stream_, count - 1);
    if (last.pos > avio_size(format_->pb) - last.size) fail(Fault::kInvalidFile, "it is cut short");
  }
  if (last_read_ != AVERROR_EOF) check(last_read_, "read all of it");
}

AVFrame* Decoder::next() {
  for (int status = 0; (status = avcodec_receive_frame(codec_.get(), frame_.get())) != AVERROR_EOF;) {
    if (status >= 0) return frame_.get();
    if (status == AVERROR(EAGAIN)) {
      feed();
    } else {
      check_decoding(status);
    }
  }
  expect_whole();
  const int64_t skipped = std::exchange(damaged_packets_, 0);
  if (skipped > 0 && notice_)
    notice_(text("{} damaged {} skipped", skipped, skipped == 1 ? "packet was" : "packets were"));
  return nullptr;
}

}  // namespace doppio::media::ffmpeg

extern "C" __attribute__((visibility("default"))) const void* doppio_module_ffmpeg() {
  using namespace doppio::media;
  static const StreamModule module = [] {
    // FFmpeg prints, and its log is the whole process's. A host that has chosen a level keeps it.
    if (av_log_get_level() == AV_LOG_INFO) av_log_set_level(AV_LOG_QUIET);
    return StreamModule{doppio::kBuildId, ffmpeg::read_audio, ffmpeg::open_video};
  }();
  return &module;
}
