// Speech to text; transcription.h documents the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_TRANSCRIPTION_HPP_
#define DOPPIO_TRANSCRIPTION_HPP_

#include <doppio/transcription.h>
#include <doppio/model.hpp>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace doppio {
inline namespace v1 {

using TranscriptFormat = doppio_transcript_format;

// See doppio_transcriber_options.
struct TranscriberOptions {
  ModelOptions model = {};
  std::string weights = {};
};

// See doppio_segment.
struct Segment {
  explicit Segment(const doppio_segment& raw)
      : start(raw.start),
        end(raw.end),
        text(raw.text.data, raw.text.size),
        tokens(raw.tokens, raw.tokens + raw.token_count) {}

  double start;
  double end;
  std::string text;
  std::vector<std::int32_t> tokens;
};

// See doppio_transcribe_options. An exception from `segment` or `progress` ends the run, and is thrown again.
struct TranscribeOptions {
  std::string language = {};
  bool translate = false;
  bool timestamps = false;
  std::string prompt = {};
  std::function<void(const Segment&)> segment = nullptr;
  std::function<void(double seconds_done, double seconds)> progress = nullptr;
  RunOptions run = {};
};

// See doppio_transcript_info. Copies share it.
class Transcript {
 public:
  std::string text() const { return {info().text.data, info().text.size}; }
  std::string language() const { return info().language; }
  std::string language_name() const { return info().language_name; }
  double seconds() const { return info().seconds; }
  std::vector<Segment> segments() const {
    return std::vector<Segment>(info().segments, info().segments + info().segment_count);
  }

  std::string write(TranscriptFormat format) const {
    doppio_tensor* result = nullptr;
    detail::check(doppio_transcript_write(handle_.get(), format, &result));
    return std::string(Tensor(result).string(0));
  }

 private:
  friend class Transcriber;

  explicit Transcript(doppio_transcript* handle) : handle_(handle, doppio_transcript_release) {}

  const doppio_transcript_info& info() const { return *doppio_transcript_get_info(handle_.get()); }

  std::shared_ptr<doppio_transcript> handle_;
};

inline bool is_transcriber(const std::string& model) { return doppio_is_transcriber(model.c_str()) != 0; }

// Copies share it, and any number of threads may use it at once.
class Transcriber {
 public:
  static Transcriber load(const std::string& model, const TranscriberOptions& options = {}) {
    const auto model_options = std::make_shared<detail::RawModelOptions>(options.model);
    doppio_transcriber_options raw{};
    raw.struct_size = sizeof raw;
    raw.model = model_options->get();
    raw.weights = options.weights.empty() ? nullptr : options.weights.c_str();

    doppio_transcriber* handle = nullptr;
    detail::check(doppio_transcriber_load(model.c_str(), &raw, &handle));
    Transcriber transcriber;
    // The deleter keeps the callbacks alive.
    transcriber.handle_.reset(handle,
                              [model_options](doppio_transcriber* old) { doppio_transcriber_release(old); });
    return transcriber;
  }

  Transcript transcribe(const std::string& path, const TranscribeOptions& options = {}) const {
    doppio_recording recording{};
    recording.path = path.c_str();
    return run(recording, options);
  }

  Transcript transcribe(const Tensor& sound, std::uint32_t sample_rate,
                        const TranscribeOptions& options = {}) const {
    doppio_recording recording{};
    recording.sound = sound.handle();
    recording.sample_rate = sample_rate;
    return run(recording, options);
  }

  // From a whole file's bytes.
  Transcript transcribe_contents(std::string_view contents, const TranscribeOptions& options = {}) const {
    doppio_recording recording{};
    recording.contents = contents.empty() ? "" : contents.data();
    recording.contents_size = contents.size();
    return run(recording, options);
  }

  doppio_transcriber* handle() const { return handle_.get(); }

 private:
  struct Callbacks {
    template <typename Function, typename... Arguments>
    int call(const Function& function, const Arguments&... arguments) noexcept {
      try {
        if (function) function(arguments...);
      } catch (...) {
        thrown = std::current_exception();
      }
      return thrown ? 1 : 0;
    }

    const TranscribeOptions& options;
    std::exception_ptr thrown = nullptr;
  };

  Transcriber() = default;

  Transcript run(doppio_recording recording, const TranscribeOptions& options) const {
    recording.struct_size = sizeof recording;
    const doppio_run_options run_options = detail::to_c(options.run);
    Callbacks callbacks{options};
    doppio_transcribe_options raw{};
    raw.struct_size = sizeof raw;
    raw.language = options.language.c_str();
    raw.translate = options.translate ? 1 : 0;
    raw.timestamps = options.timestamps ? 1 : 0;
    raw.prompt = options.prompt.c_str();
    raw.segment = [](void* user, const doppio_segment* segment) {
      Callbacks& own = *static_cast<Callbacks*>(user);
      return own.call(own.options.segment, Segment(*segment));
    };
    raw.progress = [](void* user, double done, double seconds) {
      Callbacks& own = *static_cast<Callbacks*>(user);
      return own.call(own.options.progress, done, seconds);
    };
    raw.user = &callbacks;
    raw.run = &run_options;

    doppio_transcript* transcript = nullptr;
    const doppio_status status = doppio_transcribe(handle(), &recording, &raw, &transcript);
    if (callbacks.thrown) std::rethrow_exception(callbacks.thrown);
    detail::check(status);
    return Transcript(transcript);
  }

  std::shared_ptr<doppio_transcriber> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_TRANSCRIPTION_HPP_
