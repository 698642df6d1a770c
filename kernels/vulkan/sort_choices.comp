// Sorts the tokens' choices by their group, in one block, and cuts each group's into tiles for product.comp. A
// tile is its group, and where it starts and ends in the order.

shared uint counts[GROUPS];
shared uint starts[GROUPS];

void main() {
  for (uint group = THREAD; group < GROUPS; group += THREADS) counts[group] = 0;
  barrier();
  for (uint choice = THREAD; choice < given.count; choice += THREADS) {
    const uint group = Words(given.groups).at[choice];
    if (group < GROUPS) {
      atomicAdd(counts[group], 1);
    } else {
      report(INDEX_OUT_OF_RANGE, int(group), GROUPS, 0);
    }
  }
  barrier();

  for (uint group = THREAD; group < GROUPS; group += THREADS) {
    uint first = 0;
    uint tile = 0;
    for (uint earlier = 0; earlier < group; ++earlier) {
      first += counts[earlier];
      tile += (counts[earlier] + given.tile_rows - 1) / given.tile_rows;
    }
    starts[group] = first;
    const uint end = first + counts[group];
    for (; first < end; first += given.tile_rows)
      Words4(given.row_tiles).at[tile++] = uvec4(group, first, min(first + given.tile_rows, end), 0);
    for (; group == GROUPS - 1 && tile < given.tile_count; ++tile) Words4(given.row_tiles).at[tile] = uvec4(0);
  }
  barrier();
  for (uint choice = THREAD; choice < given.count; choice += THREADS) {
    const uint group = Words(given.groups).at[choice];
    if (group < GROUPS) Words(given.order).at[atomicAdd(starts[group], 1)] = choice;
  }
}
