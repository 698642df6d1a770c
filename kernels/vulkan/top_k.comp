// TopK of floats. A thread finds its element's place by counting those that are ahead of it.

uint key_at(uint index) {
  const uint key = ordered(load(given.x, index, TYPE));
  return IS_LARGEST != 0 ? key : ~key;
}

void main() {
  if (GLOBAL_THREAD >= given.count) return;
  uint outer = GLOBAL_THREAD;
  const uint inner = take(outer, given.stride);
  const uint own = take(outer, given.row_length);
  const uint key = key_at(GLOBAL_THREAD);
  uint ahead = 0;
  for (uint other = 0; other < given.row_length.value && ahead < given.kept; ++other) {
    const uint rival = key_at(GLOBAL_THREAD + (other - own) * given.stride.value);
    ahead += uint(rival > key || (rival == key && other < own));
  }
  if (ahead >= given.kept) return;
  const uint index = (outer * given.kept + ahead) * given.stride.value + inner;
  store(given.values, index, TYPE, load(given.x, GLOBAL_THREAD, TYPE));
  Longs(given.indices).at[index] = own;
}
