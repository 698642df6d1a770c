// Flash attention: a block takes QUERIES rows of one head, and KEYS keys at a time, and never stores a whole
// row of scores. LANES neighbouring threads share a row's softmax. A matrix's layout in a subgroup is the
// driver's secret, so scores, weights and the rows' factors pass through `exchange`.
//
// The shader that includes it defines, for its block:
//
//   uvec4 query_piece(row, column), key_piece(key, column), value_piece(key, column)
//   vec4 scores_of(vec4 products, int key)      for the thread's row, at keys `key + KEY_STEP (0,1,2,3)`
//   void store_quad(vec4 sums, column, peak, total)

#define PADDED(depth) ((depth + 15) / 16 * 16)
#define KEY_PITCH (PADDED(DEPTH) / PIECE + 1)
#define VALUE_PITCH (PADDED(VALUE_DEPTH) / PIECE + 1)
#define FIRST_VALUE (KEYS * KEY_PITCH)
#define TILES_END (FIRST_VALUE + KEYS * VALUE_PITCH)
#define EXCHANGE_PITCH (KEYS / 4 + 1)
#define OWN_QUADS (KEYS / 4 / LANES)

// With matrix units, the queries pass through the keys' place on their way to registers.
#define FIRST_QUERY (USES_MATRICES != 0 ? 0 : TILES_END)

shared uvec4 tiles[max(TILES_END, FIRST_QUERY + QUERIES * KEY_PITCH)];
shared uvec4 exchange[QUERIES * EXCHANGE_PITCH];

#define OWN_EXCHANGE (OWN_ROW * EXCHANGE_PITCH)

// The rest of the tile is zeros. All loads come before the first store, so that they wait together.
#define STAGE(first, rows, valid_rows, pitch, depth, piece_at, first_row)                                \
  {                                                                                                      \
    const uint kItems = rows * (pitch - 1);                                                              \
    uvec4 held[(kItems + THREADS - 1) / THREADS];                                                        \
    UNROLL for (uint slot = 0; slot < held.length(); ++slot) {                                           \
      const uint row = (slot * THREADS + THREAD) / (pitch - 1);                                          \
      const uint column = (slot * THREADS + THREAD) % (pitch - 1) * PIECE;                               \
      held[slot] = row < min(rows, valid_rows) && column < depth ? piece_at(first_row + row, column) : uvec4(0); \
    }                                                                                                    \
    UNROLL for (uint slot = 0; slot < held.length(); ++slot) {                                           \
      const uint item = slot * THREADS + THREAD;                                                         \
      if (item < kItems) tiles[first + item / (pitch - 1) * pitch + item % (pitch - 1)] = held[slot];    \
    }                                                                                                    \
  }

vec4 scores[OWN_QUADS];

#if USES_MATRICES
#define WARP_EXCHANGE (WARP * MATRIX_M * EXCHANGE_PITCH)
#define SUM_COUNT (PADDED(VALUE_DEPTH) / MATRIX_N)

Left queries[PADDED(DEPTH) / MATRIX_K];
Sums sums[SUM_COUNT];

// A thread's keys are in eights, which make a piece of weights.
uint first_key_of(uint quad) { return (quad / 2 * LANES + THREAD % LANES) * 8 + quad % 2 * 4; }

void begin() {
  UNROLL for (uint part = 0; part < queries.length(); ++part)
    coopMatLoad(queries[part], tiles, WARP * MATRIX_M * KEY_PITCH + part * MATRIX_K / PIECE, KEY_PITCH, BY_ROWS);
  UNROLL for (uint part = 0; part < SUM_COUNT; ++part) sums[part] = Sums(0);
}

void multiply_keys() {
  UNROLL_ON_GPU for (uint key = 0; key < KEYS; key += MATRIX_N) {
    Sums products = Sums(0);
    UNROLL for (uint part = 0; part < queries.length(); ++part) {
      Right keys;
      coopMatLoad(keys, tiles, key * KEY_PITCH + part * MATRIX_K / PIECE, KEY_PITCH, BY_COLUMNS);
      products = coopMatMulAdd(queries[part], keys, products);
    }
    coopMatStore(products, exchange, WARP_EXCHANGE + key / 4, EXCHANGE_PITCH, BY_ROWS);
  }
  subgroupBarrier();
  UNROLL for (uint quad = 0; quad < OWN_QUADS; ++quad) scores[quad] = uintBitsToFloat(exchange[OWN_EXCHANGE + first_key_of(quad) / 4]);
}

// The weights take half of a row, and the factor is repeated after them.
void add_values(float factor) {
  subgroupBarrier();
  UNROLL for (uint quad = 0; quad < OWN_QUADS; quad += 2)
    exchange[OWN_EXCHANGE + first_key_of(quad) / 8] = piece_of(scores[quad], scores[quad + 1]);
  UNROLL for (uint quad = 0; quad < MATRIX_N / 4; quad += LANES)
    exchange[OWN_EXCHANGE + KEYS / 8 + quad + THREAD % LANES] = uvec4(floatBitsToUint(factor));
  subgroupBarrier();

  Sums factors;
  coopMatLoad(factors, exchange, WARP_EXCHANGE + KEYS / 8, EXCHANGE_PITCH, BY_ROWS);
  UNROLL for (uint part = 0; part < SUM_COUNT; ++part) sums[part] = sums[part] * factors;
  UNROLL_ON_GPU for (uint key = 0; key < KEYS; key += MATRIX_K) {
    Left weights;
    coopMatLoad(weights, exchange, WARP_EXCHANGE + key / PIECE, EXCHANGE_PITCH, BY_ROWS);
    UNROLL for (uint part = 0; part < SUM_COUNT; ++part) {
      Right values;
      coopMatLoad(values, tiles, FIRST_VALUE + key * VALUE_PITCH + part * MATRIX_N / PIECE, VALUE_PITCH, BY_ROWS);
      sums[part] = coopMatMulAdd(weights, values, sums[part]);
    }
  }
}

void store_sums(bool is_wanted, float peak, float total) {
  UNROLL for (uint first = 0; first < SUM_COUNT * MATRIX_N; first += KEYS) {
    subgroupBarrier();
    UNROLL for (uint column = 0; column < KEYS; column += MATRIX_N) {
      if (first + column < SUM_COUNT * MATRIX_N)
        coopMatStore(sums[(first + column) / MATRIX_N], exchange, WARP_EXCHANGE + column / 4, EXCHANGE_PITCH, BY_ROWS);
    }
    subgroupBarrier();
    UNROLL for (uint quad = 0; quad < OWN_QUADS; ++quad) {
      const uint column = first_key_of(quad);
      if (is_wanted && first + column < VALUE_DEPTH)
        store_quad(uintBitsToFloat(exchange[OWN_EXCHANGE + column / 4]), first + column, peak, total);
    }
  }
}
#else
#define SUM_COUNT (PADDED(VALUE_DEPTH) / 4 / LANES)

vec4 sums[SUM_COUNT];

uint first_key_of(uint quad, uint lane) { return quad * 4 * LANES + lane; }
uint first_key_of(uint quad) { return first_key_of(quad, THREAD % LANES); }

void begin() {
  UNROLL for (uint part = 0; part < SUM_COUNT; ++part) sums[part] = vec4(0);
}

void multiply_keys() {
  UNROLL for (uint quad = 0; quad < OWN_QUADS; ++quad) scores[quad] = vec4(0);
  for (uint piece = 0; piece < DEPTH / PIECE; ++piece) {
    const vec4 query = uintBitsToFloat(tiles[FIRST_QUERY + OWN_ROW * KEY_PITCH + piece]);
    UNROLL for (uint at = 0; at < 4 * OWN_QUADS; ++at)
      scores[at / 4][at % 4] += dot(query, uintBitsToFloat(tiles[(at * LANES + THREAD % LANES) * KEY_PITCH + piece]));
  }
}

void add_values(float factor) {
  UNROLL for (uint quad = 0; quad < OWN_QUADS; ++quad)
    exchange[OWN_EXCHANGE + quad * LANES + THREAD % LANES] = floatBitsToUint(scores[quad]);
  UNROLL for (uint part = 0; part < SUM_COUNT; ++part) sums[part] *= factor;
  subgroupBarrier();
  for (uint item = 0; item < KEYS / 4; ++item) {
    const vec4 weights = uintBitsToFloat(exchange[OWN_EXCHANGE + item]);
    UNROLL for (uint at = 0; at < 4; ++at) {
      const uint first = FIRST_VALUE + (first_key_of(item / LANES, item % LANES) + at * LANES) * VALUE_PITCH + THREAD % LANES;
      UNROLL for (uint part = 0; part < SUM_COUNT; ++part) sums[part] += weights[at] * uintBitsToFloat(tiles[first + part * LANES]);
    }
  }
}

void store_sums(bool is_wanted, float peak, float total) {
  UNROLL for (uint part = 0; part < SUM_COUNT; ++part) {
    const uint column = 4 * (part * LANES + THREAD % LANES);
    if (is_wanted && column < VALUE_DEPTH) store_quad(sums[part], column, peak, total);
  }
}
#endif

// The block's first `count` queries attend to the keys from `first_key` up to `end_key`.
void attend(uint count, int first_key, int end_key) {
  STAGE(FIRST_QUERY, QUERIES, count, KEY_PITCH, DEPTH, query_piece, 0);
  barrier();
  begin();

  float peak = -INFINITY;
  float total = 0;
  for (int first = first_key; first < end_key; first += KEYS) {
    barrier();
    STAGE(0, KEYS, end_key - first, KEY_PITCH, DEPTH, key_piece, first);
    STAGE(FIRST_VALUE, KEYS, end_key - first, VALUE_PITCH, VALUE_DEPTH, value_piece, first);
    barrier();
    multiply_keys();

    const float earlier = peak;
    UNROLL for (uint quad = 0; quad < OWN_QUADS; ++quad) {
      scores[quad] = scores_of(scores[quad], first + int(first_key_of(quad)));
      peak = max(peak, largest_of(scores[quad]));
    }
    peak = max_lanes(peak, LANES);
    const float base = peak == -INFINITY ? 0 : peak;
    const float factor = exp(earlier - base);
    total *= factor;
    UNROLL for (uint quad = 0; quad < OWN_QUADS; ++quad) total += sum_of(scores[quad] = exp(scores[quad] - base));
    add_values(factor);
  }
  store_sums(OWN_ROW < count, peak, sum_lanes(total, LANES));
}
