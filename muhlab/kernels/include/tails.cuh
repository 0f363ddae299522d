// Which items of a tile end a run of equal keys.
#pragma once
#include "tile.cuh"
#include "types.cuh"

using Key = KEY_TYPE;
using Bits = Key::Bits;

#if COMPARES_WORDS
// The top bit of each byte that is not 0.
DEVICE u32 nonzero_bytes(u32 word) { return (((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080; }

// One-byte keys, four to an instruction. Only for an aligned tile that is not the last.
DEVICE ItemMask tails_by_words(const u8* tile) {
  constexpr int WORDS = ITEMS / 4;
  const u8* mine = tile + threadIdx.x * ITEMS;
  u32 words[WORDS + 1];
  Vector<u8>::load_items(mine, words);
  const bool last_lane = lane_index() == WARP_SIZE - 1;
  const u32 after_warp = last_lane ? load_word(mine + ITEMS) : 0, after_lane = from_lane(words[0], lane_index() + 1);
  words[WORDS] = last_lane ? after_warp : after_lane;
  const bool by_truth = Key::equal(1, 2);
  ItemMask tails = 0;
#pragma unroll
  for (int i = 0; i < WORDS; ++i) {
    const u32 word = by_truth ? nonzero_bytes(words[i]) : words[i], next = by_truth ? nonzero_bytes(words[i + 1]) : words[i + 1];
    const u32 changes = word ^ (word >> 8 | next << 24), top_bits = by_truth ? changes : nonzero_bytes(changes);
    tails |= ItemMask(top_bits * 0x00204081 >> 28) << 4 * i;  // the product brings those four bits together
  }
  return tails;
}
#endif

// A bit for each of this thread's items that ends a run.
DEVICE ItemMask find_tails(Input<Bits> all, i64 size, i64 first, Bits* buffer) {
#if COMPARES_WORDS
  if (first + TILE < size && !Vector<u8>::skew(all.data)) return tails_by_words(all.data + first);
#endif
  const int valid = lesser<i64>(size - first, TILE);
  Bits keys[ITEMS];
  fetch_tile(all.from(first), valid, keys);
  const i64 next = first + (threadIdx.x + 1) * ITEMS;
  const bool last_lane = lane_index() == WARP_SIZE - 1;
  const Bits after_warp = last_lane && next < size ? all[next] : Bits{};

  arrange_tile(keys, buffer);
  const Bits after_lane = from_lane(keys[0], lane_index() + 1);
  ItemMask tails = ItemMask(!Key::equal(keys[ITEMS - 1], last_lane ? after_warp : after_lane)) << (ITEMS - 1);
#pragma unroll
  for (int i = 0; i + 1 < ITEMS; ++i) tails |= ItemMask(!Key::equal(keys[i], keys[i + 1])) << i;
  if (next < size) return tails;

  const int mine = valid - int(threadIdx.x) * ITEMS;  // the input ends in this thread's items, or before them
  const ItemMask last = mine > 0 ? ItemMask(1) << (mine - 1) : 0;
  return last ? last | (tails & (last - 1)) : 0;
}
