// Summing a GPU's buckets through the host's memory, which any MPI can do.
#pragma once

#include "parallel/transport.h"

namespace doppio::parallel {

std::unique_ptr<Reduction> stage_on_host(Transport& transport, Tensors buckets);

}  // namespace doppio::parallel
