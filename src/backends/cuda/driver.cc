#include "backends/cuda/driver.h"

#include <dlfcn.h>

#include "core/error.h"

namespace doppio::cuda {
namespace {

// CUDA numbers its versions 1000 major + 10 minor.
constexpr int kMajorVersionStep = 1000;

const char* reason_for(const Driver& functions, CUresult result) {
  const char* reason = nullptr;
  functions.cuGetErrorString(result, &reason);
  return reason != nullptr ? reason : "unknown error";
}

template <typename Function>
void resolve(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (function == nullptr) fail(Fault::kDevice, "the NVIDIA driver is too old: it has no {}", name);
}

Driver open_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail(Fault::kDevice, "no NVIDIA driver was found ({})", dlerror());

  Driver functions;
#define DOPPIO_QUOTE(name) #name
#define DOPPIO_RESOLVE(name) resolve(library, DOPPIO_QUOTE(name), functions.name);
  DOPPIO_DRIVER_FUNCTIONS(DOPPIO_RESOLVE)

  if (const CUresult result = functions.cuInit(0); result != CUDA_SUCCESS) {
    fail(Fault::kDevice, "the NVIDIA driver cannot be used: {}", reason_for(functions, result));
  }
  int version = 0;
  functions.cuDriverGetVersion(&version);
  if (version / kMajorVersionStep < CUDA_VERSION / kMajorVersionStep) {
    fail(Fault::kDevice, "the NVIDIA driver is too old: it supports CUDA {}, and this build needs CUDA {}",
         version / kMajorVersionStep, CUDA_VERSION / kMajorVersionStep);
  }
  return functions;
}

}  // namespace

const Driver& driver() {
  static const Driver functions = open_driver();
  return functions;
}

void check(CUresult result, const char* action) {
  if (result == CUDA_SUCCESS) return;
  const Fault fault = result == CUDA_ERROR_OUT_OF_MEMORY ? Fault::kLimit : Fault::kDevice;
  fail(fault, "CUDA could not {}: {}", action, reason_for(driver(), result));
}

OwnedStream create_stream() {
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  return {stream, driver().cuStreamDestroy};
}

OwnedEvent create_event() {
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "create an event");
  return {event, driver().cuEventDestroy};
}

Place place_of(const void* address) {
  Place place;
  CUpointer_attribute names[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  void* values[] = {&place.type, &place.device};
  check(driver().cuPointerGetAttributes(std::size(names), names, values, address_of(address)),
        "look up an address");
  return place;
}

}  // namespace doppio::cuda
