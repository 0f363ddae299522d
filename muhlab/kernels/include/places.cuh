// The stable step of a radix sort: a warp's lanes that hold the same digit take the next places in their order.
#pragma once
#include "warp.cuh"

class PlaceTaker {
  static constexpr int NIBBLE = 4;
  const int zero;
  LaneMask flips[NIBBLE];  // all ones where that bit of this lane's number is clear

  // Each lane works out which lanes hold its own number in this nibble, which takes one instruction for each vote.
  DEVICE LaneMask lanes_alike_in(u32 digit, int low) const {
    LaneMask like_my_number = ~LaneMask(0);
#pragma unroll
    for (int bit = 0; bit < NIBBLE; ++bit) {
      like_my_number &= (low + bit < BITS_PER_PASS ? lanes_with(digit, 1 << (low + bit + zero)) : 0) ^ flips[bit];
    }
    return from_lane(like_my_number, digit >> low);
  }

 public:
  // From constants the compiler would make three instructions for each test of a bit, so it must not know `unknown_zero`.
  DEVICE explicit PlaceTaker(int unknown_zero) : zero(HAS_PTX ? 0 : unknown_zero) {
#pragma unroll
    for (int bit = 0; bit < NIBBLE; ++bit) flips[bit] = from_lane(LaneMask(lane_index() >> bit & 1) - 1, lane_index());
  }

  // `counters` are the warp's own, one for each digit. The whole block calls.
  DEVICE u32 take(u32* counters, u32 digit) const {
    LaneMask alike = (LaneMask(1) << lane_index()) - 1;
#pragma unroll
    for (int low = 0; low < BITS_PER_PASS; low += NIBBLE) alike &= lanes_alike_in(digit, low);
    const u32 place = counters[digit] + count_bits(alike);
    order_warp_accesses();
    atomicAdd(counters + digit, 1u);
    order_warp_accesses();
    return place;
  }
};
