// Calling the C API from Python: without the GIL, interruptibly, and with its failures as exceptions.
#pragma once

#include <doppio/doppio.h>

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "interpreter.h"

namespace doppio::python {

// Names and messages come from files, so they need not be UTF-8.
inline py::str to_str(const char* text, size_t size) {
  return own_result(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(size), "surrogateescape"));
}

inline py::str to_str(const std::string& text) { return to_str(text.data(), text.size()); }

[[noreturn]] inline void raise_error(doppio_status status, const py::str& message) {
  const py::object type = call_python(import_from("doppio.errors", "_type_for"), static_cast<int>(status));
  PyErr_SetObject(type.ptr(), message.ptr());
  throw py::error_already_set();
}

inline void check(doppio_status status) {
  if (status != DOPPIO_OK) raise_error(status, to_str(doppio_last_error()));
}

// The library gives notices while the GIL is released, so they wait here for Python to fetch them. There is
// no lock, which a fork could leave locked.
class Notices {
 public:
  static void post(void* /*user*/, const char* message) {
    auto* notice = new Notice{message, latest_};
    while (!latest_.compare_exchange_weak(notice->earlier, notice)) continue;
  }

  static py::list take() {
    py::list messages;
    for (std::unique_ptr<Notice> notice(latest_.exchange(nullptr)); notice; notice.reset(notice->earlier))
      messages.insert(0, to_str(notice->message));
    return messages;
  }

 private:
  struct Notice {
    std::string message;
    Notice* earlier;
  };

  static inline std::atomic<Notice*> latest_ = nullptr;
};

// One call into the library, during which other Python threads run.
class Call {
 public:
  // `cancelled` is None, or a function that is asked now and then whether to stop.
  explicit Call(py::handle cancelled = Py_None) : cancelled_(cancelled) {}

  doppio_run_options run_options() {
    doppio_run_options options = {};
    options.struct_size = sizeof options;
    options.cancelled = should_stop;
    options.user = this;
    return options;
  }

  // `function` returns a status, and must not touch Python.
  template <typename Function>
  void operator()(Function function) {
    state_ = enter_library();
    Call* const outer = std::exchange(current_, this);
    const doppio_status status = function();
    current_ = outer;
    leave_library(state_);
    if (raised_) throw std::move(*raised_);
    check(status);
  }

  // From a callback: runs `function` with the GIL, and gives 1 if the work must stop. What it raises is
  // raised again when the library returns.
  template <typename Function>
  int call_back(Function function) {
    if (is_stopped_) return 1;
    leave_library(state_);
    try {
      if (PyErr_CheckSignals() != 0) throw py::error_already_set();
      function();
    } catch (py::error_already_set& error) {
      stop_with(std::move(error));
    }
    state_ = enter_library();
    return is_stopped_ ? 1 : 0;
  }

  // Lets Ctrl-C stop a loader's download, and its notices be logged while they are news.
  static int watch_download(void* /*user*/, const doppio_download* /*download*/) {
    return current_->call_back([] { call_python(import_from("doppio._options", "log_notices")); });
  }

  // From a callback that may be on any of the library's threads: runs `function`, which must not throw, with
  // the GIL. The call cannot go on while one of them is in Python.
  template <typename Function>
  auto call_back_from_any_thread(Function function) {
    if (threads_in_python_++ == 0) Shutdown::count_calls(-1);
    const HeldGil gil;
    const auto result = function();
    if (--threads_in_python_ == 0) Shutdown::count_calls(1);
    return result;
  }

  // With the GIL: makes the next callback stop the work, and the call raise `error`. False if one came first.
  bool stop_with(py::error_already_set error) {
    if (raised_) return false;
    raised_.emplace(std::move(error));
    is_stopped_ = true;
    return true;
  }

 private:
  using Clock = std::chrono::steady_clock;

  // Taking the GIL from a busy thread costs up to 5 ms.
  static constexpr auto kPollPeriod = std::chrono::milliseconds(100);

  static int should_stop(void* user) {
    Call& call = *static_cast<Call*>(user);
    if (std::this_thread::get_id() != call.thread_) return 0;
    if (!call.is_stopped_ && Clock::now() < call.next_poll_ && !Shutdown::has_begun()) return 0;
    return call.call_back([&] { call.poll(); });
  }

  // Python runs signal handlers only on its main thread, so another may have nothing to poll for.
  void poll() {
    next_poll_ = Clock::now() + kPollPeriod;
    if (!cancelled_.is_none()) {
      is_stopped_ = is_true(call_python(cancelled_));
    } else if (!is_main_thread()) {
      next_poll_ = Clock::time_point::max();
    }
  }

  static bool is_main_thread() {
    const py::object main = call_python(import_from("threading", "main_thread"));
    return py::int_(PyThread_get_thread_ident()).equal(attribute_of(main, "ident"));
  }

  static inline thread_local Call* current_ = nullptr;

  py::handle cancelled_;
  std::thread::id thread_ = std::this_thread::get_id();
  Clock::time_point next_poll_ = Clock::now() + kPollPeriod;
  PyThreadState* state_ = nullptr;
  std::optional<py::error_already_set> raised_;
  bool is_stopped_ = false;
  std::atomic<int> threads_in_python_ = 0;
};

// Owns a handle of the C API. Making or releasing one may wait for another thread's step, and that thread for
// the GIL, so neither holds it.
template <typename Object, void (*kRelease)(Object*)>
class Handle {
 public:
  template <typename Function>
  void create(Function function) {
    Call call;
    create(function, call);
  }

  template <typename Function>
  void create(Function function, Call& call) {
    Object* object = nullptr;
    call([&] { return function(&object); });
    object_.reset(object);
  }

  Object* get() const { return object_.get(); }

 private:
  struct Release {
    void operator()(Object* object) const {
      PyThreadState* state = enter_library();
      kRelease(object);
      leave_library(state);
    }
  };

  std::unique_ptr<Object, Release> object_;
};

}  // namespace doppio::python
