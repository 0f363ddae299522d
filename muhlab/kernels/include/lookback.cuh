// Decoupled look-back (Merrill and Garland, 2016): a tile publishes its own total at once, then walks
// back over its predecessors' until it meets one that already knows everything before it.
#pragma once
#include "delay.cuh"
#include "warp.cuh"

enum Status : u32 { UNPUBLISHED, OWN_TOTAL, RUNNING_TOTAL };

template <class T> struct Published { u32 status; T value; };

// Zeroed before each launch. Many blocks poll neighbouring states, so these lie apart, where L2 serves them side by side.
template <class T> struct alignas(STATE_ALIGNMENT) TileState {
  static constexpr int WORDS = sizeof(T) / 4;
  static_assert(WORDS <= 3, "a state has four words");
  using Words = Array<u32, WORDS>;

  // Each 32-bit word has the status in its top byte, so none depends on another's arrival, and a stale one only looks
  // unpublished. A last word holds the bytes of the value that the statuses displace.
  volatile u64 pairs[2];

  DEVICE void publish(Status status, T value) {
    const Words payload = bit_cast<Words>(value);
    Array<u32, 4> words = {};
    words.at[WORDS] = status << 24;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      words.at[i] = (payload.at[i] & 0xffffff) | status << 24;
      words.at[WORDS] |= payload.at[i] >> 24 << 8 * i;
    }
    if (WORDS == 1) pairs[0] = bit_cast<u128>(words).low;
    else store_pair(pairs, bit_cast<u128>(words).low, bit_cast<u128>(words).high);
  }

  DEVICE Published<T> read() const {
    const auto words = bit_cast<Array<u32, 4>>(WORDS == 1 ? u128{pairs[0], 0} : load_pair(pairs));
    u32 common = words.at[WORDS];  // the statuses of two publications cancel to UNPUBLISHED
    Words payload;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      payload.at[i] = (words.at[i] & 0xffffff) | words.at[WORDS] >> 8 * i << 24;
      common &= words.at[i];
    }
    return {common >> 24, bit_cast<T>(payload)};
  }
};

// Lanes run from the nearest tile to the farthest, so a later lane holds the earlier operand.
template <class Op> struct Reversed {
  using T = typename Op::T;
  static DEVICE T combine(T nearer, T farther) { return Op::combine(farther, nearer); }
};

// What one look-back did. Only instrumented builds keep it.
struct Walk { u32 polls, tiles; };

// Called by one whole warp; every lane gets the total of the tiles before `tile`.
// A window is WARP_SIZE tiles, one to a lane. If the budget runs out, the result is partial and the fault is flagged.
template <class Op, class T> DEVICE T look_back(const TileState<T>* states, int tile, SpinBudget budget, Walk& walk) {
  Delay delay(tile);
  T prefix = Op::identity();
  for (int watched = tile - 1 - lane_index();; watched -= WARP_SIZE) {
    delay.open_window();
    Published<T> seen;
    LaneMask complete, needed;
    for (;; fence_polled_words()) {
      if (!budget.allows(delay.before_poll())) return prefix;
      seen = watched < 0 ? Published<T>{RUNNING_TOTAL, Op::identity()} : states[watched].read();
      ++walk.polls;
      complete = ballot(seen.status == RUNNING_TOTAL);
      needed = complete ^ (complete - 1);  // the lanes up to the first complete one, or all
      if (!(ballot(seen.status == UNPUBLISHED) & needed)) break;
    }
    const T window = from_lane(warp_inclusive_scan<Reversed<Op>>(seen.value), count_bits(needed) - 1);
    prefix = Op::combine(window, prefix);
    walk.tiles += count_bits(needed);
    if (complete) return prefix;
  }
}
