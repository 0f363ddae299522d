// Top-k of short rows with a small k: a warp holds a row in registers, and takes out its best item k times.
#pragma once
#include "rank.cuh"

constexpr int ROWS = lesser(WARPS, MAX_BATCHES_PER_BLOCK);

template <int Items> DEVICE void pick_from_rows(const Batch& batch) {
  const i64 number = i64(blockIdx.x) * ROWS + warp_index();
  if (warp_index() >= ROWS || number >= batch.rows) return;
  const Input<Bits> row = batch.row(number), mine = row.from(lane_index() * Items);
  const int valid = batch.valid_items(number), held = lesser(greater(valid - lane_index() * Items, 0), Items);

  Bits items[Items];
  constexpr int BYTES = lesser<int>(sizeof(items) & -sizeof(items), 16), IN_WORD = BYTES / sizeof(Bits);
  if (LOAD_ALGORITHM == BlockLoadAlgorithm::VECTORIZE && !STRIDED_INPUT && held == Items && u64(row.data) % BYTES == 0) {
#pragma unroll
    for (int load = 0; load < Items / IN_WORD; ++load) {
      const auto word = bit_cast<Array<Bits, IN_WORD>>(load_word(reinterpret_cast<const Word<BYTES>*>(mine.data) + load));
#pragma unroll
      for (int i = 0; i < IN_WORD; ++i) items[load * IN_WORD + i] = word.at[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < Items; ++i) items[i] = i < held ? mine[i] : 0;
  }
  Order keys[Items];
#pragma unroll
  for (int i = 0; i < Items; ++i) keys[i] = key_of(items[i]);

  ItemMask left = held ? ~ItemMask(0) >> (8 * sizeof(ItemMask) - held) : 0;
  int result = -1;
  for (int turn = 0; turn < lesser<int>(batch.k, valid); ++turn) {
    Order key = 0;
    int slot = 0;
#pragma unroll
    for (int i = Items - 1; i >= 0; --i) {
      if ((left >> i & 1) && keys[i] >= key) key = keys[i], slot = i;
    }
    const Order best = warp_max(key);
    const int winner = lowest_bit(ballot(left && key == best));  // a lower lane holds lower indices
    const int index = winner * Items + from_lane(slot, winner);
    if (lane_index() == turn) result = index;
    if (lane_index() == winner) left &= ~(ItemMask(1) << slot);
  }
  if (lane_index() < batch.k) batch.write(row, number * batch.k + lane_index(), result);
}

// A turn costs as much as a lane's items, and fewer registers admit more warps. So each power of two under the policy's
// items has a kernel, and the others are empty.
template <int Items> DEVICE void pick_from_fewer(const Batch& batch) {
  if (Items < ITEMS) pick_from_rows<lesser(Items, ITEMS)>(batch);
}

KERNEL(pick_from_1, Arguments) { pick_from_fewer<1>(args.batch); }
KERNEL(pick_from_2, Arguments) { pick_from_fewer<2>(args.batch); }
KERNEL(pick_from_4, Arguments) { pick_from_fewer<4>(args.batch); }
KERNEL(pick_from_8, Arguments) { pick_from_fewer<8>(args.batch); }
KERNEL(pick_from_16, Arguments) { pick_from_fewer<16>(args.batch); }
KERNEL(pick_from_32, Arguments) { pick_from_fewer<32>(args.batch); }
KERNEL(pick_from_all, Arguments) { pick_from_rows<ITEMS>(args.batch); }
