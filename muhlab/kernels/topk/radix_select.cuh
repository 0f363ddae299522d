// Radix select, most significant digit first. A team is the threads that serve one row: the whole block,
// or an equal share of it when rows are packed. Teams share the block's barriers, so they loop in step.
#pragma once
#include "rank.cuh"

constexpr int BINS = 1 << BITS_PER_PASS, HISTOGRAMS = PACKED_ROWS ? MAX_BATCHES_PER_BLOCK : 1;

struct Tally { u32 gathered, digit, above, inside; };

struct SelectStorage {
  Storage<HISTOGRAMS * BINS * sizeof(u32)> histograms;
  Tally tallies[HISTOGRAMS];
  ScanStorage<Segmented<Count>::T> scan;
};

struct Team {
  SelectStorage& storage;
  u32* const trace;
  const int size, number, lane;

  DEVICE Team(SelectStorage& storage, int teams, u32* trace)
      : storage(storage),
        trace(trace),
        size(PACKED_ROWS ? THREADS / teams : THREADS),
        number(PACKED_ROWS ? threadIdx.x / size : 0),
        lane(threadIdx.x - number * size) {
    for (int bin = lane; bin < BINS; bin += size) histogram()[bin] = 0;
    if (lane == 0) tally().gathered = 0;
    __syncthreads();
  }

  DEVICE u32* histogram() const { return storage.histograms.as<u32>() + number * BINS; }
  DEVICE Tally& tally() const { return storage.tallies[number]; }

  DEVICE bool any_team(bool test) const { return PACKED_ROWS ? any_in_block(test, storage.scan) : test; }

  DEVICE void record(Counter counter, u32 amount) const {
    if (TRACE) atomicAdd(trace + counter, amount);
  }

  DEVICE u32 sum_of_earlier_lanes(u32 mine) const {
    if (!PACKED_ROWS) return block_scan<Count>(mine, storage.scan).before;
    const u32 before = block_scan<Segmented<Count>>({mine, lane == 0}, storage.scan).before.value;
    return lane ? before : 0;
  }

  // Tallies the bin in which the count from the top, begun at `above`, reaches k. Empties the histogram.
  DEVICE void find_bin(u32 above, u32 k) const {
    const int share = (BINS + size - 1) / size, top = BINS - 1 - lane * share, end = greater(top - share, -1);
    u32 mine = 0;
    for (int bin = top; bin > end; --bin) mine += histogram()[bin];
    above += sum_of_earlier_lanes(mine);
    for (int bin = top; bin > end; --bin) {
      const u32 inside = histogram()[bin];
      histogram()[bin] = 0;
      if (above < k && k <= above + inside) tally().digit = bin, tally().above = above, tally().inside = inside;
      above += inside;
    }
    __syncthreads();
  }

  // A rank that between k and `most` of the `count` ranks reach; the lowest rank if there are no more than `most`.
  // Digits run through the key and then through `place_bits` of the place, which is how ties are broken.
  template <class RankAt> DEVICE Rank select(u32 count, u32 k, u32 most, int place_bits, RankAt rank_at) const {
    Rank bound = {}, known = {};
    u32 above = 0;
    bool open = count > most;
    for (int bits_left = KEY_BITS + place_bits; bits_left && any_team(open);) {
      const bool in_key = bits_left > place_bits;
      const int field_left = in_key ? bits_left - place_bits : bits_left;
      const int width = lesser(field_left, BITS_PER_PASS), shift = field_left - width;
      const u32 digits = (1u << width) - 1;
      bits_left -= width;
      for (u32 i = lane; open && i < count; i += size) {
        const Rank rank = rank_at(i);
        if ((rank.key & known.key) != bound.key || (rank.place & known.place) != bound.place) continue;
        atomicAdd(histogram() + (u32((in_key ? rank.key : rank.place) >> shift) & digits), 1u);
      }
      __syncthreads();
      find_bin(above, k);
      if (!open) continue;
      if (in_key) bound.key |= Order(tally().digit) << shift, known.key |= Order(digits) << shift;
      else bound.place |= tally().digit << shift, known.place |= digits << shift;
      if (lane == 0) record(PASSES, 1), record(SURVIVORS, tally().inside);
      above = tally().above;
      open = above + tally().inside > most;
    }
    return bound;
  }
};
