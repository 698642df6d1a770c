// The inputs that the operators of src/graph/operators/slots.h share.

uint start_of(uint sequence) { return Words(given.starts).at[sequence]; }

// Null for zeros. `side` is 0 for the slot that is read, and 1 for the one that is written.
uint64_t slot_of(uint sequence, uint side) {
  const int slot = Ints(given.slots).at[2 * sequence + side];
  return slot < 0 ? 0 : given.state + uint64_t(slot) * given.state_size * 4;
}
