// The C API's option structs, from the dictionaries that the package makes.
#pragma once

#include "calls.h"

namespace doppio::python {

template <typename Options>
Options zeroed() {
  Options options = {};
  options.struct_size = sizeof options;
  return options;
}

// Leaves `target` as it is if there is no such setting.
template <typename Value>
void read(const py::dict& settings, const char* name, Value& target) {
  if (!settings.contains(name)) return;
  const py::object value = settings[name];
  try {
    if constexpr (std::is_enum_v<Value>) {
      target = static_cast<Value>(value.cast<int>());
    } else {
      target = value.cast<Value>();
    }
  } catch (const py::cast_error&) {
    raise_error(DOPPIO_ERROR_INVALID_ARGUMENT,
                call_python(py::str("{} cannot be {!r}").attr("format"), name, value));
  }
}

// Of a bytes object, which must outlive the result.
inline const char* text_of(py::handle bytes) { return PyBytes_AS_STRING(bytes.cast<py::bytes>().ptr()); }

// The value is a bytes object, which `settings` keeps alive.
inline const char* find_text(const py::dict& settings, const char* name) {
  return settings.contains(name) ? text_of(settings[name]) : nullptr;
}

// The same for a list of them.
inline std::vector<const char*> find_texts(const py::dict& settings, const char* name) {
  std::vector<const char*> texts;
  if (!settings.contains(name)) return texts;
  for (const py::handle text : settings[name]) texts.push_back(text_of(text));
  return texts;
}

inline doppio_model_options read_model_options(const py::dict& settings) {
  auto options = zeroed<doppio_model_options>();
  options.device = find_text(settings, "device");
  options.engine_dir = find_text(settings, "engine_dir");
  options.notice = Notices::post;
  options.download = Call::watch_download;
  read(settings, "precision", options.precision);
  read(settings, "threads", options.threads);
  read(settings, "reference", options.reference);
  read(settings, "memory_limit", options.memory_limit);
  read(settings, "nesting_limit", options.nesting_limit);
  read(settings, "ignore_engines", options.ignore_engines);
  read(settings, "check_weights", options.check_weights);
  return options;
}

}  // namespace doppio::python
