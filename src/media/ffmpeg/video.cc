// Frames as images.
#include "media/ffmpeg/decoder.h"

extern "C" {
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>
}

#include <array>
#include <cstdlib>
#include <cstring>

#include "core/error.h"

namespace doppio::media::ffmpeg {
namespace {

std::span<const uint8_t> display_matrix_of(const AVStream& stream) {
#if LIBAVCODEC_VERSION_INT >= AV_VERSION_INT(60, 31, 100)
  const AVPacketSideData* found = av_packet_side_data_get(
      stream.codecpar->coded_side_data, stream.codecpar->nb_coded_side_data, AV_PKT_DATA_DISPLAYMATRIX);
  return found != nullptr ? std::span(found->data, found->size) : std::span<uint8_t>();
#else
  size_t size = 0;
  const uint8_t* data = av_stream_get_side_data(&stream, AV_PKT_DATA_DISPLAYMATRIX, &size);
  return {data, size};
#endif
}

// A phone stores how it was held as a matrix (a b . / c d . / . . .), which shows (x, y) at (ax+cy, bx+dy).
Orientation orientation_of(const AVStream& stream, const AVFrame& frame) {
  const AVFrameSideData* own = av_frame_get_side_data(&frame, AV_FRAME_DATA_DISPLAYMATRIX);
  const std::span<const uint8_t> bytes =
      own != nullptr ? std::span<const uint8_t>(own->data, own->size) : display_matrix_of(stream);
  int32_t matrix[9];
  if (bytes.size() < sizeof matrix) return {};
  std::memcpy(matrix, bytes.data(), sizeof matrix);
  if (std::llabs(matrix[1]) > std::llabs(matrix[0])) return {true, matrix[3] < 0, matrix[1] < 0};
  return {false, matrix[0] < 0, matrix[4] < 0};
}

class Video : public VideoReader {
 public:
  explicit Video(const StreamSource& source) : decoder_(source, AVMEDIA_TYPE_VIDEO) {}

  std::optional<Frame> next() override {
    const AVFrame* frame = decoder_.next();
    if (frame == nullptr && count_ == 0)
      fail(Fault::kInvalidFile, "its video has no frame that can be decoded");
    if (frame == nullptr) return std::nullopt;
    const double seconds = time_of(*frame);
    ++count_;
    return Frame{to_image(*frame), orientation_of(decoder_.stream(), *frame), seconds};
  }

 private:
  // A raw stream has no times, only a rate.
  double time_of(const AVFrame& frame) {
    const AVStream& stream = decoder_.stream();
    if (frame.best_effort_timestamp == AV_NOPTS_VALUE) {
      const AVRational rate = stream.avg_frame_rate.num > 0 ? stream.avg_frame_rate : stream.r_frame_rate;
      return rate.num > 0 ? static_cast<double>(count_) * rate.den / rate.num : 0;
    }
    const auto ticks = static_cast<double>(frame.best_effort_timestamp);
    if (!first_ticks_) first_ticks_ = ticks;
    return (ticks - *first_ticks_) * stream.time_base.num / stream.time_base.den;
  }

  void start(const AVFrame& frame) {
    const auto format = static_cast<AVPixelFormat>(frame.format);
    converter_.reset(sws_getContext(frame.width, frame.height, format, frame.width, frame.height,
                                    AV_PIX_FMT_RGB24, SWS_BICUBIC | SWS_ACCURATE_RND | SWS_FULL_CHR_H_INT,
                                    nullptr, nullptr, nullptr));
    if (!converter_) fail(Fault::kUnsupported, "FFmpeg cannot convert its pixels to RGB");

    // swscale assumes standard-definition colours unless it is told.
    const AVPixFmtDescriptor& description = *av_pix_fmt_desc_get(format);
    if ((description.flags & AV_PIX_FMT_FLAG_RGB) == 0 && description.nb_components >= kColors) {
      constexpr int kUnchanged = 1 << 16;
      const int* matrix = sws_getCoefficients(frame.colorspace);
      sws_setColorspaceDetails(converter_.get(), matrix, frame.color_range == AVCOL_RANGE_JPEG ? 1 : 0,
                               matrix, 1, 0, kUnchanged, kUnchanged);
    }

    // Its vector code writes past the end of a row, for which FFmpeg's own frames have room.
    converted_.reset(allocated(av_frame_alloc()));
    converted_->format = AV_PIX_FMT_RGB24;
    converted_->width = frame.width;
    converted_->height = frame.height;
    check(av_frame_get_buffer(converted_.get(), 0), "hold a frame");
  }

  Tensor to_image(const AVFrame& frame) {
    const std::array<int, 5> format = {frame.width, frame.height, frame.format, frame.colorspace,
                                       frame.color_range};
    if (format != format_) {
      format_ = {};
      start(frame);
      format_ = format;
    }
    check(sws_scale(converter_.get(), frame.data, frame.linesize, 0, frame.height, converted_->data,
                    converted_->linesize),
          "convert a frame");

    const Tensor image = Tensor::allocate(DType::kUint8, {frame.height, frame.width, kColors});
    uint8_t* target = image.data<uint8_t>();
    for (int64_t row = 0; row < frame.height; ++row) {
      target =
          std::copy_n(converted_->data[0] + row * converted_->linesize[0], frame.width * kColors, target);
    }
    return image;
  }

  Decoder decoder_;
  int64_t count_ = 0;
  std::optional<double> first_ticks_;
  std::array<int, 5> format_ = {};
  std::unique_ptr<SwsContext, void (*)(SwsContext*)> converter_{nullptr, sws_freeContext};
  OwnedFrame converted_;
};

}  // namespace

std::unique_ptr<VideoReader> open_video(const StreamSource& source) {
  return std::make_unique<Video>(source);
}

}  // namespace doppio::media::ffmpeg
