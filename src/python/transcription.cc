#include "transcription.h"

#include <doppio/transcription.h>

namespace doppio::python {
namespace {

py::tuple describe_segment(const doppio_segment& segment) {
  py::list tokens;
  for (size_t index = 0; index < segment.token_count; ++index) tokens.append(segment.tokens[index]);
  return py::make_tuple(segment.start, segment.end, to_str(segment.text.data, segment.text.size), tokens);
}

py::tuple describe_transcript(const doppio_transcript* transcript) {
  const doppio_transcript_info& info = *doppio_transcript_get_info(transcript);
  py::list segments;
  for (size_t index = 0; index < info.segment_count; ++index)
    segments.append(describe_segment(info.segments[index]));
  return py::make_tuple(to_str(info.text.data, info.text.size), to_str(info.language), info.seconds, segments,
                        Tensor::make(doppio_transcript_write, transcript, DOPPIO_TRANSCRIPT_SRT),
                        Tensor::make(doppio_transcript_write, transcript, DOPPIO_TRANSCRIPT_VTT));
}

// The result points into `settings`.
doppio_recording read_recording(const py::dict& settings) {
  auto recording = zeroed<doppio_recording>();
  recording.path = find_text(settings, "path");
  recording.contents = find_text(settings, "contents");
  if (recording.contents != nullptr) recording.contents_size = py::len(settings["contents"]);
  if (settings.contains("sound")) recording.sound = settings["sound"].cast<const Tensor&>().get();
  read(settings, "sample_rate", recording.sample_rate);
  return recording;
}

class Transcriber {
 public:
  Transcriber(const std::string& path, const py::dict& settings) {
    const doppio_model_options model = read_model_options(settings);
    auto options = zeroed<doppio_transcriber_options>();
    options.model = &model;
    options.weights = find_text(settings, "weights");
    handle_.create(
        [&](doppio_transcriber** result) { return doppio_transcriber_load(path.c_str(), &options, result); });
  }

  py::tuple transcribe(const py::dict& settings, py::handle on_segment, py::handle progress,
                       py::handle cancelled) const {
    struct Listeners {
      Call call;
      py::handle segment;
      py::handle progress;
    } listeners{Call(cancelled), on_segment, progress};
    const doppio_recording recording = read_recording(settings);
    const doppio_run_options run = listeners.call.run_options();
    auto options = zeroed<doppio_transcribe_options>();
    options.language = find_text(settings, "language");
    options.prompt = find_text(settings, "prompt");
    read(settings, "translate", options.translate);
    read(settings, "timestamps", options.timestamps);
    options.segment = [](void* user, const doppio_segment* segment) {
      Listeners& own = *static_cast<Listeners*>(user);
      return own.call.call_back([&] { call_python(own.segment, describe_segment(*segment)); });
    };
    options.progress = [](void* user, double done, double seconds) {
      Listeners& own = *static_cast<Listeners*>(user);
      return own.call.call_back([&] { call_python(own.progress, done, seconds); });
    };
    options.user = &listeners;
    options.run = &run;

    doppio_transcript* transcript = nullptr;
    listeners.call([&] { return doppio_transcribe(handle_.get(), &recording, &options, &transcript); });
    const std::unique_ptr<doppio_transcript, void (*)(doppio_transcript*)> owned(transcript,
                                                                                 doppio_transcript_release);
    return describe_transcript(transcript);
  }

 private:
  Handle<doppio_transcriber, doppio_transcriber_release> handle_;
};

}  // namespace

void bind_transcription(py::module_& module) {
  py::class_<Transcriber>(module, "Transcriber", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def("transcribe", &Transcriber::transcribe);
}

}  // namespace doppio::python
