// Which of radix sort's passes are needed, and where each reads and writes.
#pragma once
#include "digits.cuh"

using PassMask = If<(PASSES > 32), u64, u32>;  // a bit for each pass
constexpr PassMask ALL_PASSES = ~PassMask(0) >> (8 * sizeof(PassMask) - PASSES);

struct Arguments {
  Input<Bits> keys;
  Input<ValueBits> values;
  Bits *sorted_keys, *other_keys;
  ValueBits *sorted_values, *other_values;
  i64 size, pass;
  i64 span;     // items a block, where a block takes several tiles
  u32* totals;  // of each digit in each pass; then two words for each pass
  u32 *places, *other_places;  // for each digit: a look-back word a tile, or in multi-pass the items in earlier spans
  volatile u32* fault;

  DEVICE u32* started_tiles() const { return totals + PASSES * RADIX; }
  DEVICE u32* is_idle() const { return started_tiles() + PASSES; }  // all keys have one digit, so nothing would move
};

// If all keys are equal, one pass still has to copy them. Every lane must take part.
template <class Test> DEVICE PassMask needed_passes(Test is_idle) {
  PassMask needed = 0;
#pragma unroll
  for (int first = 0; first < PASSES; first += WARP_SIZE) {
    needed |= PassMask(ballot(first + lane_index() < PASSES && !is_idle(first + lane_index()))) << first;
  }
  return needed ? needed : 1;
}

// The needed passes write to two sets of arrays in turn, and the last to the outputs.
// They also take turns with two sets of look-back words, of which each clears the next one's.
struct Pass {
  const Arguments& args;
  const int number, before, after;  // the last two count needed passes

  DEVICE Pass(const Arguments& args, int number, PassMask needed)
      : args(args), number(number), before(count_bits(needed) - count_bits(needed >> number)),
        after(count_bits(needed >> number) - 1) {}

  DEVICE bool is_first() const { return !before; }
  DEVICE bool is_last() const { return !after; }

  DEVICE Input<Bits> keys() const {
    return is_first() ? args.keys : Input<Bits>{after & 1 ? args.sorted_keys : args.other_keys, 1};
  }
  DEVICE Input<ValueBits> values() const {
    return is_first() ? args.values : Input<ValueBits>{after & 1 ? args.sorted_values : args.other_values, 1};
  }
  DEVICE Bits* next_keys() const { return after & 1 ? args.other_keys : args.sorted_keys; }
  DEVICE ValueBits* next_values() const { return after & 1 ? args.other_values : args.sorted_values; }
  DEVICE u32* places() const { return before & 1 ? args.other_places : args.places; }
  DEVICE u32* next_places() const { return before & 1 ? args.places : args.other_places; }
};
