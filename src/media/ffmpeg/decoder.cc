#include "media/ffmpeg/decoder.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "core/build.h"
#include "core/error.h"
#include "core/threads.h"

namespace doppio::media::ffmpeg {
namespace {

// Each decoding thread holds a frame, and a model is slower than a few of them.
constexpr int kMostThreads = 4;

// Formats that list other files, or are scripts. A format that is missing here still cannot open one.
constexpr std::string_view kLists[] = {"avisynth", "concat", "dash",        "hls",
                                       "imf",      "sdp",    "vapoursynth", "vobsub"};

int refuse_to_open(AVFormatContext*, AVIOContext**, const char*, int, AVDictionary**) {
  return AVERROR(EPERM);
}

int64_t most_pixels(const MemoryLimit& limit) {
  return static_cast<int64_t>(std::min<uint64_t>(limit.for_images() / kColors, INT_MAX));
}

}  // namespace

int check(int status, const char* action) {
  if (status >= 0) return status;
  if (status == AVERROR(ENOMEM)) throw std::bad_alloc();
  char reason[AV_ERROR_MAX_STRING_SIZE] = {};
  av_strerror(status, reason, sizeof reason);
  fail(Fault::kInvalidFile, "cannot {}: {}", action, std::string_view(reason));
}

MemoryFile::MemoryFile(Bytes contents) : contents_(contents) {
  constexpr int kBufferBytes = 1 << 15;
  auto* buffer = static_cast<uint8_t*>(allocated(av_malloc(kBufferBytes)));
  context_ = avio_alloc_context(buffer, kBufferBytes, 0, this, read, nullptr, seek);
  if (context_ == nullptr) av_free(buffer);
  allocated(context_);
}

// FFmpeg may have replaced the buffer.
MemoryFile::~MemoryFile() {
  av_free(context_->buffer);
  avio_context_free(&context_);
}

int MemoryFile::read(void* self, uint8_t* target, int most) {
  MemoryFile& file = *static_cast<MemoryFile*>(self);
  const int64_t count = std::min<int64_t>(most, std::ssize(file.contents_) - file.position_);
  if (count <= 0) return AVERROR_EOF;
  std::memcpy(target, &file.contents_[file.position_], count);
  file.position_ += count;
  return static_cast<int>(count);
}

int64_t MemoryFile::seek(void* self, int64_t offset, int whence) {
  MemoryFile& file = *static_cast<MemoryFile*>(self);
  if ((whence & AVSEEK_SIZE) != 0) return std::ssize(file.contents_);
  if ((whence & ~AVSEEK_FORCE) != SEEK_SET || offset < 0) return AVERROR(EINVAL);
  return file.position_ = offset;
}

Decoder::Decoder(StreamSource source, AVMediaType type) : source_(std::move(source)) {
  open_file();
  const auto check_frames = [&](const AVStream& stream) {
    if (type == AVMEDIA_TYPE_VIDEO && stream.codecpar->codec_type == type)
      source_.limit.check_image(stream.codecpar->height, stream.codecpar->width, kColors, "a frame");
  };
  for (const AVStream* stream : std::span(format_->streams, format_->nb_streams)) check_frames(*stream);
  describe_streams();
  choose_stream(type);
  check_frames(*stream_);

  const AVCodec* codec = avcodec_find_decoder(stream_->codecpar->codec_id);
  if (codec == nullptr) {
    fail(Fault::kUnsupported, "this FFmpeg has no decoder for {}",
         avcodec_get_name(stream_->codecpar->codec_id));
  }
  codec_.reset(allocated(avcodec_alloc_context3(codec)));
  check(avcodec_parameters_to_context(codec_.get(), stream_->codecpar), "start the decoder");
  codec_->max_pixels = most_pixels(source_.limit);
  codec_->pkt_timebase = stream_->time_base;
  codec_->thread_count = type == AVMEDIA_TYPE_VIDEO ? std::min(available_cores(), kMostThreads) : 1;
  check(avcodec_open2(codec_.get(), codec, nullptr), "start the decoder");
}

// FFmpeg gets the one file already open, and neither a protocol nor a way to open another.
void Decoder::open_file() {
  constexpr const char* kAction = "read it as a tensor, an image, audio or video";
  const std::string url = "file:" + source_.path;
  AVIOContext* file = nullptr;
  if (source_.contents.empty()) {
    check(avio_open(&file, url.c_str(), AVIO_FLAG_READ), "open it");
    file_.reset(file);
  } else {
    file = memory_.emplace(source_.contents).get();
  }
  const AVInputFormat* kind = nullptr;
  check(av_probe_input_buffer2(file, &kind, url.c_str(), nullptr, 0, 0), kAction);
  if (std::ranges::count(kLists, kind->name) > 0)
    fail(Fault::kUnsupported,
         "it is a playlist ({}), and a media file may read no other; name the parts themselves", kind->name);

  AVFormatContext* format = allocated(avformat_alloc_context());
  format->pb = file;
  format->io_open = refuse_to_open;
  AVDictionary* options = nullptr;
  int status =
      std::min(av_dict_set(&options, "protocol_whitelist", "none", 0),
               av_dict_set(&options, "pattern_type", "none", 0));  // A "%d" is no sequence of images.
  if (status >= 0) status = avformat_open_input(&format, url.c_str(), kind, &options);
  av_dict_free(&options);
  format_.reset(format);
  check(status, kAction);
}

// This decodes a few frames of every stream.
void Decoder::describe_streams() {
  std::vector<AVDictionary*> options(format_->nb_streams);
  int status = 0;
  for (AVDictionary*& own : options)
    status = std::min(status, av_dict_set_int(&own, "max_pixels", most_pixels(source_.limit), 0));
  if (status >= 0) status = avformat_find_stream_info(format_.get(), options.data());
  for (AVDictionary*& own : options) av_dict_free(&own);
  check(status, "read its streams");
}

double Decoder::stated_seconds() const {
  const bool is_raw = av_get_exact_bits_per_sample(stream_->codecpar->codec_id) > 0;
  const bool is_guess = format_->duration_estimation_method == AVFMT_DURATION_FROM_BITRATE && !is_raw;
  return is_guess || stream_->duration <= 0
             ? 0
             : static_cast<double>(stream_->duration) * av_q2d(stream_->time_base);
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
  } else if (status == AVERROR(EINVAL) && codec_->codec_type == AVMEDIA_TYPE_VIDEO) {
    fail(Fault::kLimit, "a frame is damaged, or larger than the memory limit of {} bytes allows",
         source_.limit.for_images());
  } else {
    check(status, "decode it");
  }
}

void Decoder::feed() {
  av_packet_unref(packet_.get());
  const int status = av_read_frame(format_.get(), packet_.get());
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
  if (skipped > 0)
    source_.notice(text("{} damaged {} skipped", skipped, skipped == 1 ? "packet was" : "packets were"));
  return nullptr;
}

}  // namespace doppio::media::ffmpeg

extern "C" __attribute__((visibility("default"))) const void* doppio_module_ffmpeg() {
  using namespace doppio::media;
  static const StreamModule module = [] {
    // FFmpeg prints, and its log is the whole process's. A host that has chosen a level keeps it.
    if (av_log_get_level() == AV_LOG_INFO) av_log_set_level(AV_LOG_QUIET);
    return StreamModule{doppio::kBuildId, ffmpeg::read_audio, ffmpeg::play_audio, ffmpeg::open_video};
  }();
  return &module;
}
