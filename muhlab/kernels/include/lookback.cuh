// Decoupled look-back (Merrill and Garland, 2016): a tile publishes its own total at once, then walks
// back over its predecessors' until it meets one that already knows everything before it.
#pragma once
#include "delay.cuh"
#include "warp.cuh"

enum Status : u32 { UNPUBLISHED, OWN_TOTAL, RUNNING_TOTAL };

template <class T> struct Published { u32 status; T value; };

// Zeroed before each launch.
template <class T> struct TileState {
  static constexpr int WORDS = sizeof(T) / 4;
  using Words = Array<u32, WORDS>;

#if HAS_INDIVISIBLE_64BIT
  // Every 32 bits of payload travel with their own copy of the status, so no fence is needed.
  volatile u64 tagged[WORDS];

  DEVICE void publish(Status status, T value) {
    const Words words = bit_cast<Words>(value);
#pragma unroll
    for (int i = 0; i < WORDS; ++i) tagged[i] = u64(status) << 32 | words.at[i];
  }

  DEVICE Published<T> read() const {
    Words words;
    u32 status = OWN_TOTAL | RUNNING_TOTAL;  // words from different publications cancel to UNPUBLISHED
#pragma unroll
    for (int i = 0; i < WORDS; ++i) {
      const u64 word = tagged[i];
      words.at[i] = u32(word);
      status &= u32(word >> 32);
    }
    return {status, bit_cast<T>(words)};
  }
#else
  // Each payload is written once, so a reader never sees one change under its flag.
  volatile u32 flag, payloads[2][WORDS];

  DEVICE void publish(Status status, T value) {
    const Words words = bit_cast<Words>(value);
#pragma unroll
    for (int i = 0; i < WORDS; ++i) payloads[status == RUNNING_TOTAL][i] = words.at[i];
    __threadfence();
    flag = status;
  }

  DEVICE Published<T> read() const {
    const u32 status = flag;
    __threadfence();
    Words words;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) words.at[i] = payloads[status == RUNNING_TOTAL][i];
    return {status, bit_cast<T>(words)};
  }
#endif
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
    do {
      if (!budget.allows(delay.before_poll())) return prefix;
      seen = watched < 0 ? Published<T>{RUNNING_TOTAL, Op::identity()} : states[watched].read();
      ++walk.polls;
      complete = ballot(seen.status == RUNNING_TOTAL);
      needed = complete ^ (complete - 1);  // the lanes up to the first complete one, or all
    } while (ballot(seen.status == UNPUBLISHED) & needed);
    const T window = from_lane(warp_inclusive_scan<Reversed<Op>>(seen.value), count_bits(needed) - 1);
    prefix = Op::combine(window, prefix);
    walk.tiles += count_bits(needed);
    if (complete) return prefix;
  }
}
