// Copies rows of `row_length` units of UNIT_BYTES. With indices, each goes to the place that its tuple names, as in
// ScatterND. Without, they lie `pitch` apart from `offset` on, as in Concat.

void main() {
  if (GLOBAL_THREAD >= given.count) return;
  uint row = GLOBAL_THREAD;
  const uint column = take(row, given.row_length);
  uint target = row * given.pitch + given.offset;
#if HAS_INDICES
  const uint sizes[4] = {given.size0, given.size1, given.size2, given.size3};
  target = 0;
  UNROLL for (uint axis = 0; axis < TUPLE; ++axis) {
    const int64_t index = Longs(given.indices).at[row * TUPLE + axis];
    const int64_t position = index < 0 ? index + sizes[axis] : index;
    if (position < 0 || position >= sizes[axis]) {
      report(INDEX_OUT_OF_RANGE, index, sizes[axis], 0);
      return;
    }
    target = target * sizes[axis] + uint(position);
  }
  target *= given.row_length.value;
#endif
  if (UNIT_BYTES == 16) Words4(given.result).at[target + column] = Words4(given.source).at[GLOBAL_THREAD];
  if (UNIT_BYTES == 4) Words(given.result).at[target + column] = Words(given.source).at[GLOBAL_THREAD];
  if (UNIT_BYTES == 1) Bytes(given.result).at[target + column] = Bytes(given.source).at[GLOBAL_THREAD];
}
