// The functions behind one instruction set's table; table.h documents them.
#pragma once

#include "kernels/cpu/table.h"

namespace doppio::kernels::DOPPIO_ISA {

void gemm(const Gemm& product);
void sparse_gemm(const Gemm& product, float* scratch);
int64_t sparse_gemm_floats(int64_t rows, int64_t columns, int64_t depth);
void pack_panel(const Matrix& source, float* panel, int64_t width);
void scaled_copy(const ScaledCopy& copy);
void transpose(const Matrix& source, float* target, int64_t target_stride);

void depthwise(const WindowRun& run, const float* weights, const Epilogue& epilogue);
void slide(const SlidingRow& row);
void max_pool(const WindowRun& run);
void max_pool_bytes(const WindowRun& run, uint8_t flip);
void sum_pool(const WindowRun& run, float scale);

void winograd_weights(const float* taps, int64_t width, float* planes, int64_t plane_stride);
void winograd_input(const float* const* pixels, int64_t channels, float* planes, int64_t plane_stride);
bool winograd_output(const WinogradTile& tile);

void activate(const Activation& activation, const float* input, float* output, int64_t count);
void unary(Unary function, const float* input, float* output, int64_t count);
void binary(Binary function, RowInput left, RowInput right, float* output, int64_t count);
void blend_lines(const LineBlend& blend);
void softmax(const SoftmaxRow& row);
void exponentiate(const ScoreRows& block);
void normalize(const NormRow& row);
float sum(const float* input, int64_t count);
void sum_rows(const float* input, int64_t rows, int64_t stride, float* output, int64_t columns);
float largest(const float* input, int64_t count);
void largest_of_rows(const float* input, int64_t rows, int64_t stride, float* output, int64_t columns);

void dot_rows(const FewRows& product);
void mix_rows(const FewRows& product);
void multiply_by_bytes(const RowByBytes& product);

void lstm_step(const RecurrentRow& row);
void gru_step(const RecurrentRow& row);

void quantize(const Quantization& type, const float* input, uint8_t* output, int64_t count);
void dequantize(const Quantization& type, const uint8_t* input, float* output, int64_t count);
void quantize_16(const Quantization& type, const float* input, uint16_t* output, int64_t count);
void dequantize_16(const Quantization& type, const uint16_t* input, float* output, int64_t count);
void add_quantized(const Quantization (&types)[3], const uint8_t* left, const uint8_t* right, uint8_t* output,
                   int64_t count);
Range range_around_zero(const float* input, int64_t count);
void sums_to_floats(const IntegerSums& sums, const Epilogue& epilogue, float* output);
void sums_to_bytes(const IntegerSums& sums, const Activation& clipping, const Quantization& type,
                   uint8_t* output);
void quantized_depthwise(const WindowRun& run, const QuantizedDepthwise& convolution);

void from_float16(const std::byte* input, float* output, int64_t count);
void to_float16(const float* input, std::byte* output, int64_t count);

}  // namespace doppio::kernels::DOPPIO_ISA
