// A GPU must read from the CPU's packed weights what their files hold, whichever instruction set packed them.
#include "backends/cpu/tuned/panel_matrix.h"
#include "random_weights.h"
#include "src/backends/cuda/panel_format.h"

namespace doppio::cuda {
namespace {

TEST(SharedPanels, HoldEachMatrixOfAStackInEveryEncoding) {
  constexpr int64_t kRows = 37;
  const Threads threads(1);
  for (const Encoding encoding : every_encoding()) {
    SCOPED_TRACE(info_of(encoding).name);
    const int64_t depth = round_up(549, info_of(encoding).block_size);
    const Tensors stored = {random_weights(encoding, kRows, depth), random_weights(encoding, kRows, depth)};
    const HostPanels host = cpu::tuned::PanelMatrix::pack_stack(threads, encoding, stored)[0].share(encoding);
    const Panels panels = panels_of(host);
    std::vector<float> expected(round_up(depth, kTileDepth));
    for (int64_t row = 0; row < 2 * kRows; ++row) {
      decode(encoding, stored[row / kRows].rows(row % kRows, row % kRows + 1).bytes(), depth,
             expected.data());
      const PanelRow reader(panels, row / kRows * ceil_div(kRows, panels.width) + row % kRows / panels.width,
                            static_cast<int>(row % kRows % panels.width));
      PanelRow::Run run = {};
      for (int column = 0; column < std::ssize(expected); ++column) {
        if (column % kRunLength == 0) reader.read(column / kRunLength, run);
        ASSERT_NEAR(run[column % kRunLength], expected[column], 1e-6) << row << ", " << column;
        const int first_run = column / (panels.bits == 0 ? kRunLength : panels.block_size) *
                              (panels.bits == 0 ? 1 : panels.block_size / kRunLength);
        if (column < depth) {
          ASSERT_LE(std::abs(expected[column]), reader.bound(first_run)) << row << ", " << column;
        }
      }
    }
  }
}

}  // namespace
}  // namespace doppio::cuda
