#include "kernels/cpu/table.h"

namespace doppio::kernels::DOPPIO_ISA {

const Table& table() {
  static constexpr Table kTable = {DOPPIO_ISA_NAME};
  return kTable;
}

}  // namespace doppio::kernels::DOPPIO_ISA
