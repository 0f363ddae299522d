// Radix sort's digits: which one a key has, which ones a thread keeps the books of, and a warp's stable ranking.
#pragma once
#include "include/operators.cuh"
#include "include/tile.cuh"

using Key = KEY_TYPE;
using Bits = Key::Bits;
using ValueBits = Word<greater(VALUE_BYTES, 1)>;

constexpr u32 RADIX = 1 << BITS_PER_PASS;
constexpr int PASSES = (8 * sizeof(Bits) - 1) / BITS_PER_PASS + 1;
constexpr int OWNED = (RADIX - 1) / THREADS + 1;  // neighbouring digits a thread

DEVICE u32 digit_of(Bits bits, int pass) {
  const Key::Order order = DESCENDING ? Key::order(bits) ^ Unsigned<sizeof(Bits)>::HIGHEST : Key::order(bits);
  return u32(order >> pass * BITS_PER_PASS) % RADIX;
}

template <class Visit> DEVICE void for_owned_digits(Visit visit) {
#pragma unroll
  for (int i = 0; i < OWNED; ++i) {
    if (threadIdx.x * OWNED + i < RADIX) visit(i, threadIdx.x * OWNED + i);
  }
}

// An exclusive sum over all digits. A thread's slots for digits that do not exist must be 0.
template <int Bytes> DEVICE void scan_owned(u32 (&counts)[OWNED], Storage<Bytes>& storage) {
  u32 total = 0;
#pragma unroll
  for (int i = 0; i < OWNED; ++i) total += counts[i];
  u32 before = block_scan<Count>(total, storage).before;
#pragma unroll
  for (int i = 0; i < OWNED; ++i) {
    const u32 count = counts[i];
    counts[i] = before;
    before += count;
  }
}

// A warp holds neighbouring items, in the order of its steps and then of its lanes.
template <bool Whole> DEVICE bool is_held(int i, int valid) { return Whole || position<Pattern::WARP_STRIPED>(i) < valid; }

template <bool Whole, class T> DEVICE void fetch_in_warp_order(Input<T> tile, int valid, T (&items)[ITEMS]) {
  const Input<T> mine = tile.from(position<Pattern::WARP_STRIPED>(0));
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) items[i] = is_held<Whole>(i, valid) ? mine[i * WARP_SIZE] : T{};
}

// Lanes with the same digit get the next places from their warp's counter of it, in their order. The whole block calls.
DEVICE u32 take_place(u32* counters, u32 digit) {
  LaneMask alike = ~LaneMask(0);
#pragma unroll
  for (int bit = 0; bit < BITS_PER_PASS; ++bit) alike &= lanes_that_agree(digit, 1 << bit);
  const u32 up_to_me = count_bits(LaneMask(alike << (WARP_SIZE - 1 - lane_index())));
  const int last = bit_width(alike) - 1;
  u32 start = 0;
  if (lane_index() == last) start = atomicAdd(counters + digit, up_to_me);
  order_shared_atomics();
  return word_from_lane(start, last) + up_to_me - 1;
}
