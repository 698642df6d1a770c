// The CPU kernels of one instruction set.
#pragma once

namespace doppio::kernels {

struct Table {
  const char* name;
};

namespace baseline {
const Table& table();
}
namespace avx2 {
const Table& table();
}
namespace avx512 {
const Table& table();
}

}  // namespace doppio::kernels
