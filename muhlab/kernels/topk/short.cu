// Top-k of short rows with a small k: a warp holds a row in registers, and takes out its best item k times.
#include "rank.cuh"

struct Arguments { Batch batch; };

constexpr int ROWS = lesser(WARPS, MAX_BATCHES_PER_BLOCK);

KERNEL(pick_from_rows, Arguments) {
  const Batch& batch = args.batch;
  const i64 number = i64(blockIdx.x) * ROWS + warp_index();
  if (warp_index() >= ROWS || number >= batch.rows) return;
  const Input<Bits> row = batch.row(number), mine = row.from(lane_index() * ITEMS);
  const int valid = batch.valid_items(number), held = lesser(greater(valid - lane_index() * ITEMS, 0), ITEMS);

  Bits items[ITEMS];
  if (LOAD_ALGORITHM == BlockLoadAlgorithm::VECTORIZE && !STRIDED_INPUT && held == ITEMS && !Vector<Bits>::skew(row.data)) {
    Vector<Bits>::load_items(mine.data, items);
  } else {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) items[i] = i < held ? mine[i] : 0;
  }
  Order keys[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) keys[i] = key_of(items[i]);

  ItemMask left = held ? ~ItemMask(0) >> (8 * sizeof(ItemMask) - held) : 0;
  int result = -1;
  for (int turn = 0; turn < lesser<int>(batch.k, valid); ++turn) {
    Order key = 0;
    int slot = 0;
#pragma unroll
    for (int i = ITEMS - 1; i >= 0; --i) {
      if ((left >> i & 1) && keys[i] >= key) key = keys[i], slot = i;
    }
    const Order best = warp_max(key);
    const int winner = lowest_bit(ballot(left && key == best));  // a lower lane holds lower indices
    const int index = winner * ITEMS + from_lane(slot, winner);
    if (lane_index() == turn) result = index;
    if (lane_index() == winner) left &= ~(ItemMask(1) << slot);
  }
  if (lane_index() < batch.k) batch.write(row, number * batch.k + lane_index(), result);
}
