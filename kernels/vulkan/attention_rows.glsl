// How the threads of attention_tiles.glsl share their rows, for the shaders that include it.
#include "pieces.glsl"

#define LANES (THREADS / QUERIES)
#define OWN_ROW (THREAD / LANES)
#define KEY_STEP (USES_MATRICES != 0 ? 1 : LANES)
