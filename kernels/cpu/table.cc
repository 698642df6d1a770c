#include "kernels/cpu/vector.h"

namespace doppio::kernels::DOPPIO_ISA {
namespace {

constexpr Table make_table() {
  Table table = {};
  table.name = DOPPIO_ISA_NAME;
  table.panel_width = kPanelWidth;
  table.tile_rows = kTileRows;
  table.lanes = kLanes;
  table.gemm = gemm;
  table.pack_panel = pack_panel;
  table.scaled_copy = scaled_copy;
  table.transpose = transpose;
  table.depthwise = depthwise;
  table.slide = slide;
  table.max_pool = max_pool;
  table.max_pool_bytes = max_pool_bytes;
  table.sum_pool = sum_pool;
  table.activate = activate;
  table.unary = unary;
  table.binary = binary;
  table.blend_lines = blend_lines;
  table.softmax = softmax;
  table.exponentiate = exponentiate;
  table.normalize = normalize;
  table.sum = sum;
  table.sum_rows = sum_rows;
  table.largest = largest;
  table.largest_of_rows = largest_of_rows;
  table.dot_rows = dot_rows;
  table.mix_rows = mix_rows;
  table.multiply_by_bytes = multiply_by_bytes;
  table.lstm_step = lstm_step;
  table.gru_step = gru_step;
  table.quantize = quantize;
  table.dequantize = dequantize;
  table.quantize_16 = quantize_16;
  table.dequantize_16 = dequantize_16;
  table.add_quantized = add_quantized;
  table.range_around_zero = range_around_zero;
  table.sums_to_floats = sums_to_floats;
  table.sums_to_bytes = sums_to_bytes;
  table.quantized_depthwise = quantized_depthwise;
#if DOPPIO_USE_NNPACK
  table.winograd_weights = winograd_weights;
  table.winograd_input = winograd_input;
  table.winograd_output = winograd_output;
#endif
#if DOPPIO_SPARSE_GEMM
  table.sparse_gemm = sparse_gemm;
  table.sparse_gemm_floats = sparse_gemm_floats;
#endif
#if defined(__F16C__)
  table.from_float16 = from_float16;
  table.to_float16 = to_float16;
#endif
  return table;
}

constexpr Table kTable = make_table();

}  // namespace

const Table& table() { return kTable; }

}  // namespace doppio::kernels::DOPPIO_ISA
