// Warp collectives, for any warp width. Every lane must take part.
#pragma once
#include "arch.cuh"

DEVICE int lane_index() { return threadIdx.x % WARP_SIZE; }
DEVICE int warp_index() { return threadIdx.x / WARP_SIZE; }

// Shuffles go a 32-bit word at a time, the only width known to work on every card. `lane` wraps around.
template <class T> DEVICE T from_lane(T value, int lane) {
  constexpr int WORDS = (sizeof(T) + 3) / 4;
  union { u32 words[WORDS]; T value; } both = {};
  both.value = value;
#pragma unroll
  for (int i = 0; i < WORDS; ++i) both.words[i] = word_from_lane(both.words[i], lane & (WARP_SIZE - 1));
  return both.value;
}

// Only the first Lanes get their result.
template <class Op, int Lanes = WARP_SIZE> DEVICE typename Op::T warp_inclusive_scan(typename Op::T value) {
#pragma unroll
  for (int reach = 1; reach < Lanes; reach *= 2) {
    const auto earlier = from_lane(value, lane_index() - reach);
    if (lane_index() >= reach) value = Op::combine(earlier, value);
  }
  return value;
}

template <class Op> DEVICE typename Op::T exclusive_from_inclusive(typename Op::T inclusive) {
  const auto earlier = from_lane(inclusive, lane_index() - 1);
  return lane_index() ? earlier : Op::identity();
}

template <class T> DEVICE T warp_max(T value) {
#pragma unroll
  for (int reach = 1; reach < WARP_SIZE; reach *= 2) value = greater(value, from_lane(value, lane_index() ^ reach));
  return value;
}
