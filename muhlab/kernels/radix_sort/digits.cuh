// Radix sort's digits: which one a key has, and which ones a thread keeps the books of.
#pragma once
#include "include/operators.cuh"
#include "include/tile.cuh"

using Key = KEY_TYPE;
using Bits = Key::Bits;
using Digit = Word<(BITS_PER_PASS + 7) / 8>;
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
