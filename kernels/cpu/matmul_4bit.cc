// The formats whose codes are stored as they are, in groups.
#include "kernels/cpu/group_layout.h"

namespace doppio::kernels::DOPPIO_ISA::lanes {

Reader affine_reader(const BlockFormat& format) {
  if (format.scale_type == ScaleType::kPowerOfTwo)
    return reader_of<Groups<4, 32, kPerGroup, kSmallTable, PowerOfTwo>>();
  if (format.scale_type == ScaleType::kFloat8)
    return reader_of<Groups<4, 16, kPerGroup, kSmallTable, Float8>>();
  if (format.levels != nullptr) {
    return format.has_sub_scales ? reader_of<Groups<4, 32, kSubScaled, kWholeTable>>()
                                 : reader_of<Groups<4, 32, kPerGroup, kWholeTable>>();
  }
  const bool is_usual =
      format.block_size == kChunkDepth && format.scale_type == ScaleType::kFloat16 && !format.has_zero_point;
  switch (format.bits) {
    case 2:
      return reader_of<Groups<2, 16, kSubScaled>>();
    case 3:
      return reader_of<Groups<3, 16, kSubScaled>>();
    case 4:
      if (format.has_sub_scales) return reader_of<Groups<4, 32, kSubScaled>>();
      return is_usual ? reader_of<Groups<4, 32, kPerGroup>>() : reader_of<Groups<4, 32, kShared>>();
    case 5:
      return format.has_sub_scales ? reader_of<Groups<5, 32, kSubScaled>>()
                                   : reader_of<Groups<5, 32, kPerGroup>>();
    case 6:
      return reader_of<Groups<6, 16, kSubScaled>>();
    default:
      return is_usual ? reader_of<Groups<8, 32, kPerGroup>>() : reader_of<Groups<8, 32, kShared>>();
  }
}

}  // namespace doppio::kernels::DOPPIO_ISA::lanes
