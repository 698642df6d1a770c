// Noise. Each element is a hash of its position and of the run's key, as in the SplitMix64 generator. With
// TAKES_KEY, one thread takes that key from the node's counter.
#include "math.glsl"

void main() {
  if (TAKES_KEY != 0) {
    if (THREAD == 0) Words(given.key).at[0] = atomicAdd(Words(given.counter).at[0], 1);
    return;
  }
  if (GLOBAL_THREAD >= given.count) return;
  uint64_t bits = packUint2x32(uvec2(GLOBAL_THREAD, Words(given.key).at[0])) * 0x9e3779b97f4a7c15ul + given.seed;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ul;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebul;
  bits ^= bits >> 31;

  const vec2 uniforms = vec2(uint(bits >> 40), uint(bits) & 0xffffffu) / 16777216.0;
  const float standard = IS_NORMAL != 0 ? sqrt(-2 * full_log(1 - uniforms.x)) * full_cos(2 * PI * uniforms.y) : uniforms.x;
  store(given.result, GLOBAL_THREAD, TYPE, given.offset + given.scale * standard);
}
