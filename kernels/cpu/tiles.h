// AMX's tile registers.
#pragma once

#include <immintrin.h>

#include <cstdint>

namespace doppio::kernels::DOPPIO_ISA {

constexpr int64_t kUnitRows = 16;

// While one of these lives, all eight registers are 16 rows of 64 bytes.
class Tiles {
 public:
  Tiles() { configure(kShapes); }

  // But for products over less depth: 4 and 5 have only so many words in a row, and 6 and 7 so many rows.
  explicit Tiles(int64_t words) {
    Shapes shapes = kShapes;
    shapes.row_bytes[4] = shapes.row_bytes[5] = static_cast<uint16_t>(words * sizeof(uint32_t));
    shapes.rows[6] = shapes.rows[7] = static_cast<uint8_t>(words);
    configure(shapes);
  }
  Tiles(const Tiles&) = delete;
  Tiles& operator=(const Tiles&) = delete;
  ~Tiles() { asm volatile("tilerelease" : : : "memory"); }

  // The tile instructions do not tell the compiler what memory they touch.
  static void order_memory(const void* touched) { asm volatile("" : : "r"(touched) : "memory"); }

 private:
  struct alignas(64) Shapes {
    uint8_t palette;
    uint8_t reserved[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  static constexpr Shapes kShapes = {
      1, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

  static void configure(const Shapes& shapes) { asm volatile("ldtilecfg %0" : : "m"(shapes) : "memory"); }
};

}  // namespace doppio::kernels::DOPPIO_ISA
