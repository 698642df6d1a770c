// Daemon threads at Python's exit. Two things would crash them, and they are stopped before either:
//
// - Before 3.14, Python ends a daemon thread that wants the GIL by unwinding it, even in the middle of Python
//   code. That would release Python's objects without the GIL, or meet a noexcept function and abort.
// - exit() then destroys the static variables of libraries that such a thread may still be computing in.
#pragma once

#include <pthread.h>
#include <pybind11/pybind11.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>
#include <utility>

namespace doppio::python {

namespace py = pybind11;

// Every use of Python's C API that takes the GIL, or may run Python code, goes through this. If Python ends
// the thread, it waits here for the process to end.
template <typename Function>
auto or_park(Function function) noexcept {
  try {
    return function();
  } catch (...) {
    while (true) pause();
  }
}

inline py::object own_result(PyObject* result) {
  if (result == nullptr) throw py::error_already_set();
  return py::reinterpret_steal<py::object>(result);
}

template <typename... Arguments>
py::object call_python(py::handle function, Arguments&&... arguments) {
  const py::tuple tuple = py::make_tuple(std::forward<Arguments>(arguments)...);
  return own_result(or_park([&] { return PyObject_CallObject(function.ptr(), tuple.ptr()); }));
}

inline py::object attribute_of(py::handle object, const char* name) {
  return own_result(or_park([&] { return PyObject_GetAttrString(object.ptr(), name); }));
}

inline py::object import_from(const char* module, const char* name) {
  return attribute_of(own_result(or_park([&] { return PyImport_ImportModule(module); })), name);
}

inline bool is_true(py::handle object) {
  const int truth = or_park([&] { return PyObject_IsTrue(object.ptr()); });
  if (truth < 0) throw py::error_already_set();
  return truth != 0;
}

inline void release_reference(PyObject* object) {
  or_park([&] { Py_XDECREF(object); });
}

// The GIL, on a thread that Python may not know. Py_IsInitialized() must be true.
class HeldGil {
 public:
  HeldGil() : state_(or_park(PyGILState_Ensure)) {}
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() {
    or_park([&] { PyGILState_Release(state_); });
  }

 private:
  PyGILState_STATE state_;
};

// Once Python has ended, the exit waits for each call into the library to return or to call back.
class Shutdown {
 public:
  static void watch() {
    has_begun_ = false;
    Py_AtExit(wait_for_calls);
    pthread_atfork(nullptr, nullptr, [] { computing_calls_ = 0; });
  }

  static bool has_begun() { return has_begun_; }
  static void count_calls(int change) { computing_calls_ += change; }

 private:
  // A call may be waiting for what never comes, such as another rank.
  static void wait_for_calls() {
    using namespace std::chrono_literals;
    has_begun_ = true;
    const auto deadline = std::chrono::steady_clock::now() + 5s;
    while (computing_calls_ > 0 && std::chrono::steady_clock::now() < deadline)
      std::this_thread::sleep_for(1ms);
  }

  static inline std::atomic<bool> has_begun_ = false;
  static inline std::atomic<int> computing_calls_ = 0;
};

inline PyThreadState* enter_library() {
  Shutdown::count_calls(1);
  return PyEval_SaveThread();
}

inline void leave_library(PyThreadState* state) {
  Shutdown::count_calls(-1);
  or_park([&] { PyEval_RestoreThread(state); });
}

}  // namespace doppio::python
