#include "voice.h"

#include <doppio/voice.h>

namespace doppio::python {
namespace {

// It points into `settings`.
struct SpeakSettings {
  explicit SpeakSettings(const py::dict& settings) {
    options.speaker = find_text(settings, "speaker");
    options.noise = &noise;
    read(settings, "speed", options.speed);
    read(settings, "noise", noise);
    read(settings, "sample_rate", options.sample_rate);
  }

  double noise = 1;
  doppio_speak_options options = zeroed<doppio_speak_options>();
};

class Voice {
 public:
  Voice(const std::string& path, const py::dict& settings) {
    const doppio_model_options model = read_model_options(settings);
    auto options = zeroed<doppio_voice_options>();
    options.model = &model;
    handle_.create([&](doppio_voice** result) { return doppio_voice_load(path.c_str(), &options, result); });
  }

  const doppio_voice* get() const { return handle_.get(); }

  py::tuple describe() const {
    const doppio_voice_info& info = *doppio_voice_get_info(get());
    py::list speakers;
    for (size_t index = 0; index < info.speaker_count; ++index) speakers.append(to_str(info.speakers[index]));
    return py::make_tuple(info.sample_rate, speakers);
  }

  Tensor speak(const std::string& text, const py::dict& settings, py::handle cancelled) const {
    const SpeakSettings given(settings);
    Call call(cancelled);
    const doppio_run_options run = call.run_options();
    doppio_tensor* sound = nullptr;
    call([&] { return doppio_speak(get(), {text.data(), text.size()}, &given.options, &run, &sound); });
    return Tensor(sound);
  }

 private:
  Handle<doppio_voice, doppio_voice_release> handle_;
};

class Speech {
 public:
  Speech(const Voice& voice, const std::string& text, const py::dict& settings) {
    const SpeakSettings given(settings);
    handle_.create([&](doppio_speech** result) {
      return doppio_speech_start(voice.get(), {text.data(), text.size()}, &given.options, result);
    });
  }

  py::object next(py::handle cancelled) const {
    Call call(cancelled);
    const doppio_run_options run = call.run_options();
    doppio_tensor* sound = nullptr;
    call([&] { return doppio_speech_next(handle_.get(), &run, &sound); });
    if (sound == nullptr) return py::none();

    const doppio_sentence& sentence = *doppio_speech_get_sentence(handle_.get());
    py::list ids;
    for (size_t index = 0; index < sentence.phoneme_id_count; ++index)
      ids.append(sentence.phoneme_ids[index]);
    return py::make_tuple(Tensor(sound), to_str(sentence.text.data, sentence.text.size),
                          to_str(sentence.phonemes.data, sentence.phonemes.size), ids, sentence.progress);
  }

 private:
  Handle<doppio_speech, doppio_speech_release> handle_;
};

}  // namespace

void bind_voice(py::module_& module) {
  py::class_<Voice>(module, "Voice", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def("describe", &Voice::describe)
      .def("speak", &Voice::speak);
  py::class_<Speech>(module, "Speech", py::module_local())
      .def(py::init<const Voice&, const std::string&, const py::dict&>())
      .def("next", &Speech::next);
}

}  // namespace doppio::python
