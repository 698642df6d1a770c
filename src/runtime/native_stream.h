// A stream that can work beside others: what summing gradients during the backward pass needs of a GPU.
#pragma once

#include "core/error.h"
#include "runtime/device.h"

namespace doppio {

// A point in a stream's queue.
class Event {
 public:
  virtual ~Event() = default;

  // It does not wait.
  virtual bool has_passed() const = 0;
};

// Neither method needs enter().
class NativeStream : public Stream {
 public:
  static NativeStream& of(Stream* stream) {
    auto* native = dynamic_cast<NativeStream*>(stream);
    if (native == nullptr) fail(Fault::kUnsupported, "this device cannot work with other ranks");
    return *native;
  }

  // Gives the driver's handle to a library that queues work.
  virtual void lend(FunctionRef<void(void* handle)> use) = 0;

  // The end of what is queued now.
  virtual std::unique_ptr<Event> mark() = 0;
};

}  // namespace doppio
