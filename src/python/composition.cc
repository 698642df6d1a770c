#include "composition.h"

#include <doppio/composition.h>

namespace doppio::python {
namespace {

class Composer {
 public:
  Composer(const std::string& path, const py::dict& settings) {
    const doppio_model_options options = read_model_options(settings);
    handle_.create(
        [&](doppio_composer** result) { return doppio_composer_load(path.c_str(), &options, result); });
  }

  Tensor compose(const std::string& prompt, const py::dict& settings, py::handle progress,
                 py::handle cancelled) const {
    struct Listener {
      Call call;
      py::handle progress;
    } listener{Call(cancelled), progress};
    const doppio_run_options run = listener.call.run_options();
    auto options = zeroed<doppio_compose_options>();
    read(settings, "seconds", options.seconds);
    read(settings, "steps", options.steps);
    read(settings, "seed", options.seed);
    options.progress = [](void* user, double fraction) {
      Listener& own = *static_cast<Listener*>(user);
      return own.call.call_back([&] { call_python(own.progress, fraction); });
    };
    options.user = &listener;
    options.run = &run;

    doppio_tensor* sound = nullptr;
    listener.call([&] {
      return doppio_compose(handle_.get(), {prompt.data(), prompt.size()}, &options, &sound);
    });
    return Tensor(sound);
  }

 private:
  Handle<doppio_composer, doppio_composer_release> handle_;
};

}  // namespace

void bind_composition(py::module_& module) {
  py::class_<Composer>(module, "Composer", py::module_local())
      .def(py::init<const std::string&, const py::dict&>())
      .def("compose", &Composer::compose);
}

}  // namespace doppio::python
