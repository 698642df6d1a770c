// Adds up what a token's experts gave. A thread takes one number.

void main() {
  if (GLOBAL_THREAD >= given.count) return;
  uint token = GLOBAL_THREAD;
  const uint column = take(token, given.width);
  float sum = HAS_RESIDUAL != 0 ? Floats(given.residual).at[GLOBAL_THREAD] : 0;
  UNROLL for (uint own = 0; own < USED; ++own) {
    const uint choice = token * USED + own;
    sum += Floats(given.weights).at[choice] * Floats(given.outputs).at[choice * given.width.value + column];
  }
  Floats(given.result).at[GLOBAL_THREAD] = sum;
}
