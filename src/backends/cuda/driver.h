// NVIDIA's driver, opened at run time so that the module loads on a machine without one.
#pragma once

#include <cuda.h>

#include <memory>
#include <string>

namespace doppio::cuda {

// cuda.h defines some of these names as macros for a newer version, and the members follow it.
// clang-format off
#define DOPPIO_DRIVER_FUNCTIONS(X) \
  X(cuCtxPopCurrent) X(cuCtxPushCurrent) X(cuDeviceGet) X(cuDeviceGetAttribute) X(cuDeviceGetCount) \
  X(cuDeviceGetName) X(cuDevicePrimaryCtxRetain) X(cuDeviceTotalMem) X(cuDriverGetVersion) X(cuEventCreate) \
  X(cuEventDestroy) X(cuEventQuery) X(cuEventRecord) X(cuFuncGetAttribute) X(cuFuncSetAttribute) \
  X(cuGetErrorString) X(cuGraphDestroy) X(cuGraphExecDestroy) X(cuGraphInstantiateWithFlags) \
  X(cuGraphLaunch) X(cuInit) X(cuLaunchKernelEx) X(cuMemAlloc) X(cuMemFree) X(cuMemFreeHost) X(cuMemGetInfo) \
  X(cuMemHostAlloc) X(cuMemHostGetDevicePointer) X(cuMemcpyAsync) X(cuMemsetD8Async) X(cuModuleGetFunction) \
  X(cuModuleLoadData) X(cuPointerGetAttributes) X(cuStreamBeginCapture) X(cuStreamCreate) X(cuStreamDestroy) \
  X(cuStreamEndCapture) X(cuStreamSynchronize) X(cuStreamWaitEvent) X(cuEventSynchronize) \
  X(cuMemHostRegister) X(cuMemHostUnregister) X(cuMemcpy2DAsync) X(cuOccupancyMaxActiveClusters) \
  X(cuTensorMapEncodeIm2col) X(cuTensorMapEncodeTiled)
// clang-format on

struct Driver {
#define DOPPIO_DECLARE(name) decltype(&::name) name = nullptr;
  DOPPIO_DRIVER_FUNCTIONS(DOPPIO_DECLARE)
#undef DOPPIO_DECLARE
};

// Opens and starts the driver on the first call. Fails, saying why, if there is none that can be used.
const Driver& driver();

// Fails with "CUDA could not <action>: <reason>".
void check(CUresult result, const char* action);

inline CUdeviceptr address_of(const void* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

using OwnedStream = std::unique_ptr<CUstream_st, decltype(Driver::cuStreamDestroy)>;
using OwnedEvent = std::unique_ptr<CUevent_st, decltype(Driver::cuEventDestroy)>;

// These need a context, and so do their results' destructors.
OwnedStream create_stream();
OwnedEvent create_event();

// Where an address is.
struct Place {
  unsigned type =
      0;  // A CUmemorytype, or zero for memory that CUDA does not know: the host's, and not pinned.
  int device = -1;
};

Place place_of(const void* address);

// Makes a context this thread's own for a scope, and then gives the host's own back. If that fails, so does
// the next call of the driver, which reports it.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context) : is_pushed_(driver().cuCtxPushCurrent(context) == CUDA_SUCCESS) {}
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

  ~ContextScope() {
    CUcontext popped = nullptr;
    if (is_pushed_) driver().cuCtxPopCurrent(&popped);
  }

 private:
  bool is_pushed_;
};

}  // namespace doppio::cuda
