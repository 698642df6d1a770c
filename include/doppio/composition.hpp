// Music and sounds from a description; composition.h documents the details. Include <doppio/doppio.hpp>.
#ifndef DOPPIO_COMPOSITION_HPP_
#define DOPPIO_COMPOSITION_HPP_

#include <doppio/composition.h>
#include <doppio/model.hpp>

#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace doppio {
inline namespace v1 {

// See doppio_compose_options. An exception from `progress` ends the run, and is thrown again.
struct ComposeOptions {
  double seconds = 0;
  std::uint32_t steps = 0;
  std::uint64_t seed = 0;
  std::function<void(double fraction)> progress = nullptr;
  RunOptions run = {};
};

// Copies share it, and any number of threads may use it at once.
class Composer {
 public:
  static Composer load(const std::string& model, const ModelOptions& options = {}) {
    const auto raw = std::make_shared<detail::RawModelOptions>(options);
    doppio_composer* handle = nullptr;
    detail::check(doppio_composer_load(model.c_str(), raw->get(), &handle));
    Composer composer;
    // The deleter keeps the callbacks alive.
    composer.handle_.reset(handle, [raw](doppio_composer* old) { doppio_composer_release(old); });
    return composer;
  }

  Tensor compose(std::string_view prompt, const ComposeOptions& options = {}) const {
    struct Listener {
      const ComposeOptions& options;
      std::exception_ptr thrown = nullptr;
    } listener{options};
    const doppio_run_options run_options = detail::to_c(options.run);
    doppio_compose_options raw{};
    raw.struct_size = sizeof raw;
    raw.seconds = options.seconds;
    raw.steps = options.steps;
    raw.seed = options.seed;
    raw.progress = [](void* user, double fraction) {
      Listener& own = *static_cast<Listener*>(user);
      try {
        if (own.options.progress) own.options.progress(fraction);
      } catch (...) {
        own.thrown = std::current_exception();
      }
      return own.thrown ? 1 : 0;
    };
    raw.user = &listener;
    raw.run = &run_options;

    doppio_tensor* sound = nullptr;
    const doppio_status status = doppio_compose(handle(), {prompt.data(), prompt.size()}, &raw, &sound);
    if (listener.thrown) std::rethrow_exception(listener.thrown);
    detail::check(status);
    return Tensor(sound);
  }

  doppio_composer* handle() const { return handle_.get(); }

 private:
  Composer() = default;

  std::shared_ptr<doppio_composer> handle_;
};

}  // namespace v1
}  // namespace doppio

#endif  // DOPPIO_COMPOSITION_HPP_
