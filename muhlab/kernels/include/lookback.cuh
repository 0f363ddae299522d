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
  using Words = Array<u32, WORDS>;

#if HAS_INDIVISIBLE_64BIT
  static_assert(WORDS <= 3, "a state is read in one access");
  // Each half holds 48 bits of payload and its own copy of the status, so no fence is needed.
  volatile u64 halves[2];

  DEVICE void publish(Status status, T value) {
    const Words words = bit_cast<Words>(value);
    const u32 third = WORDS > 2 ? words.at[WORDS - 1] : 0;
    store_pair(halves, u64(status | third << 16) << 32 | words.at[0], u64(status | third >> 16 << 16) << 32 | words.at[WORDS > 1]);
  }

  DEVICE Published<T> read() const {
    const u128 pair = load_pair(halves);
    const u32 payload[] = {u32(pair.low), u32(pair.high), u32(pair.low >> 48 | pair.high >> 48 << 16)};
    Words words;
#pragma unroll
    for (int i = 0; i < WORDS; ++i) words.at[i] = payload[i];
    return {u16((pair.low & pair.high) >> 32), bit_cast<T>(words)};  // halves of two publications cancel to UNPUBLISHED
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
