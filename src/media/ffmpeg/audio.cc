// Sound, resampled and mixed.
#include "media/ffmpeg/decoder.h"

extern "C" {
#include <libavutil/channel_layout.h>
#include <libavutil/opt.h>
#include <libswresample/swresample.h>
}

#include <array>

#include "core/error.h"

namespace doppio::media::ffmpeg {
namespace {

// FFmpeg 5.1 brought AVChannelLayout, and 7 dropped what it replaces.
#if LIBAVUTIL_VERSION_INT >= AV_VERSION_INT(57, 28, 100)
int count_channels(const AVFrame& frame) { return frame.ch_layout.nb_channels; }
bool names_channels(const AVFrame& frame) { return frame.ch_layout.order == AV_CHANNEL_ORDER_NATIVE; }

void set_usual_layout(AVFrame& frame, int channels) {
  av_channel_layout_uninit(&frame.ch_layout);
  av_channel_layout_default(&frame.ch_layout, channels);
}
#else
int count_channels(const AVFrame& frame) { return frame.channels; }
bool names_channels(const AVFrame& frame) { return frame.channel_layout != 0; }

void set_usual_layout(AVFrame& frame, int channels) {
  frame.channels = channels;
  frame.channel_layout = av_get_default_channel_layout(channels);
}
#endif

class Mixer {
 public:
  Mixer(int sample_rate, int channels, MemoryLimit limit)
      : limit_(limit), sample_rate_(sample_rate), channels_(channels) {}

  // A stream may change its format midway.
  void add(AVFrame& frame) {
    const std::array format = {frame.format, frame.sample_rate, count_channels(frame)};
    if (format != format_) {
      drain();
      start(frame);
      format_ = format;
    }
    convert(&frame);
  }

  // Hands over what there is so far of the first channel, and forgets it.
  void pour(SoundSink sink) {
    sink(channels_[0]);
    channels_[0].clear();
  }

  void drain() { convert(nullptr); }

  Tensor finish() {
    drain();
    const int64_t length = std::ssize(channels_[0]);
    if (length == 0) fail(Fault::kInvalidFile, "its sound has no samples");
    const Tensor sound = Tensor::allocate(DType::kFloat32, {std::ssize(channels_), length});
    float* target = sound.data<float>();
    for (const std::vector<float>& channel : channels_) target = std::ranges::copy(channel, target).out;
    return sound;
  }

 private:
  static constexpr size_t kMostChannels = 2;

  void start(AVFrame& frame) {
    // The resampler's filter grows with the ratio of the rates.
    constexpr int kHighestRate = 1 << 23;
    if (frame.sample_rate < 1 || frame.sample_rate > kHighestRate)
      fail(Fault::kLimit, "its sample rate is {}, but can be at most {}", frame.sample_rate, kHighestRate);
    const int sources = count_channels(frame);
    const bool has_places = names_channels(frame);
    if (!has_places) set_usual_layout(frame, sources);
    const OwnedFrame wanted(allocated(av_frame_alloc()));
    wanted->format = AV_SAMPLE_FMT_FLTP;
    wanted->sample_rate = sample_rate_;
    set_usual_layout(*wanted, static_cast<int>(channels_.size()));

    resampler_.reset(allocated(swr_alloc()));
    check(swr_config_frame(resampler_.get(), wanted.get(), &frame), "resample it");
    // Without this, floating-point channels are summed to more than full scale, and not averaged.
    check(av_opt_set_double(resampler_.get(), "rematrix_maxval", 1, 0), "mix it");
    if (sources == 1 || (!has_places && sources > std::ssize(channels_))) {
      const std::vector<double> evenly(sources * channels_.size(), 1.0 / sources);
      check(swr_set_matrix(resampler_.get(), evenly.data(), sources), "mix it");
    }
    check(swr_init(resampler_.get()), "resample it");
  }

  // Null drains what the resampler holds back.
  void convert(const AVFrame* frame) {
    if (!resampler_) return;
    const int count = frame != nullptr ? frame->nb_samples : 0;
    const size_t before = channels_[0].size();
    const double coming =
        frame != nullptr ? static_cast<double>(count) * sample_rate_ / frame->sample_rate : 0;
    limit_.check_sound((static_cast<double>(before) + coming) * static_cast<double>(channels_.size()));
    const int room = check(swr_get_out_samples(resampler_.get(), count), "resample it");
    std::array<uint8_t*, kMostChannels> targets{};
    for (size_t index = 0; index < channels_.size(); ++index) {
      channels_[index].resize(before + room);
      targets.at(index) = reinterpret_cast<uint8_t*>(channels_[index].data() + before);
    }
    const auto** sources = frame != nullptr ? const_cast<const uint8_t**>(frame->extended_data) : nullptr;
    const int made =
        check(swr_convert(resampler_.get(), targets.data(), room, sources, count), "resample it");
    for (std::vector<float>& channel : channels_) channel.resize(before + made);
  }

  MemoryLimit limit_;
  int sample_rate_;
  std::vector<std::vector<float>> channels_;
  std::array<int, 3> format_ = {};
  Owned<SwrContext, swr_free> resampler_;
};

}  // namespace

Tensor read_audio(const StreamSource& source, int sample_rate, int channels) {
  Decoder decoder(source, AVMEDIA_TYPE_AUDIO);
  source.limit.check_sound(decoder.stated_seconds() * sample_rate * channels);
  Mixer mixer(sample_rate, channels, source.limit);
  while (AVFrame* frame = decoder.next()) mixer.add(*frame);
  return mixer.finish();
}

void play_audio(const StreamSource& source, int sample_rate, SoundSink sink) {
  Decoder decoder(source, AVMEDIA_TYPE_AUDIO);
  Mixer mixer(sample_rate, 1, source.limit);
  while (AVFrame* frame = decoder.next()) {
    mixer.add(*frame);
    mixer.pour(sink);
  }
  mixer.drain();
  mixer.pour(sink);
}

}  // namespace doppio::media::ffmpeg
