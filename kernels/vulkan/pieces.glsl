// A piece is 16 bytes of a tile's row in the block's memory: eight float16 numbers for the matrix units, or
// four floats for the plain path. A row has one spare piece, so that a column's pieces are in different banks.

#if USES_MATRICES
#define PIECE 8
#define Left coopmat<float16_t, gl_ScopeSubgroup, MATRIX_M, MATRIX_K, gl_MatrixUseA>
#define Right coopmat<float16_t, gl_ScopeSubgroup, MATRIX_K, MATRIX_N, gl_MatrixUseB>
#define Sums coopmat<float, gl_ScopeSubgroup, MATRIX_M, MATRIX_N, gl_MatrixUseAccumulator>
#define BY_ROWS gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMNS gl_CooperativeMatrixLayoutColumnMajor

uvec4 piece_of(vec4 low, vec4 high) {
  return uvec4(to_halves(low.xy), to_halves(low.zw), to_halves(high.xy), to_halves(high.zw));
}
#else
#define PIECE 4
#endif

// The index is a multiple of PIECE. The scale is only for int8.
uvec4 load_piece(uint64_t tensor, uint index, const int type, float scale) {
  if (type != I8) scale = 1;
#if USES_MATRICES
  if (type == F16) return Words4(tensor).at[index / 8];
  return piece_of(clamp(scale * load4(tensor, index, type), -LARGEST_HALF, LARGEST_HALF),
                  clamp(scale * load4(tensor, index + 4, type), -LARGEST_HALF, LARGEST_HALF));
#else
  return floatBitsToUint(scale * load4(tensor, index, type));
#endif
}
