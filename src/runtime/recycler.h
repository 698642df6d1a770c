// Memory for outputs. The C library hands a large block back to the system, which then clears each page of
// the next one as it is touched: that can take longer than the kernel that fills it.
#pragma once

#include <memory>

#include "core/tensor.h"

namespace doppio {

// Its tensors may outlive it, and be freed on any thread.
class Recycler {
 public:
  Recycler();

  // Reuses the memory of one that was about this large, if it has been freed.
  Tensor allocate(DType dtype, const Shape& shape);

 private:
  struct Spares;

  std::shared_ptr<Spares> spares_;
};

}  // namespace doppio
