// How a tile learns the total of the tiles before it: by look-back, or from earlier launches.
#pragma once
#include "block.cuh"
#include "lookback.cuh"

// An instrumented build's record of one tile: three times, and its walk.
struct TileTrace { u64 started, published, resolved, polls, tiles_read; };

struct TileChain {
  u8* scratch;  // look-back: a tile counter, then a TileState a tile. Multi-pass: a total a tile
  i64 tiles;
  volatile u32* fault;
  TileTrace* trace;

  template <class T> DEVICE T* totals() const { return reinterpret_cast<T*>(scratch); }
  template <class T> DEVICE TileState<T>* states() const { return reinterpret_cast<TileState<T>*>(scratch + STATE_ALIGNMENT); }
};

template <class T> struct alignas(16) ChainStorage { T prefix; u32 tile; };

// Numbering tiles as they start means a tile waits only for running ones.
template <class T> DEVICE int claim_tile(const TileChain& chain, ChainStorage<T>& storage) {
  if (IS_MULTI_PASS) return blockIdx.x;
  const int tile = turn_of_block(reinterpret_cast<u32*>(chain.scratch), storage.tile);
  if (TRACE && threadIdx.x == 0) chain.trace[tile].started = now();
  return tile;
}

// Publishes this tile's total, looks back, and gives every thread the prefix. The first warp's arguments count.
// `restarts`: the running total after this tile does not depend on earlier ones, so successors need not wait.
// `needs_prefix` may be false only where it does restart.
template <class Op, class T>
DEVICE T chain_prefix(const TileChain& chain, int tile, T total, bool restarts, bool needs_prefix, ChainStorage<T>& storage) {
  if (warp_index() == 0) {
    TileState<T>* states = chain.states<T>();
    if (lane_index() == 0) states[tile].publish(restarts ? RUNNING_TOTAL : OWN_TOTAL, total);
    const u64 published = now();
    Walk walk = {};
    const T prefix = needs_prefix ? look_back<Op>(states, tile, {chain.fault, 0}, walk) : Op::identity();
    if (lane_index() == 0) {
      if (!restarts) states[tile].publish(RUNNING_TOTAL, Op::combine(prefix, total));
      storage.prefix = prefix;
      if (TRACE) chain.trace[tile] = {chain.trace[tile].started, published, now(), walk.polls, walk.tiles};
    }
  }
  __syncthreads();
  if (threadIdx.x == 0) fence_polled_words();  // for both stores: had it waited in between, it has had a fence
  return storage.prefix;
}

// The middle launch of multi-pass: one block turns the tiles' totals into their prefixes, in place or not.
template <class Op, int Bytes>
DEVICE void totals_to_prefixes(const TileChain& chain, typename Op::T* prefixes, Storage<Bytes>& storage) {
  using T = typename Op::T;
  constexpr int STRIP = 8;
  const T* totals = chain.totals<T>();
  T carried = Op::identity();
  for (i64 round = 0; round < chain.tiles; round += THREADS * STRIP) {
    // Neighbouring lanes take neighbouring totals: one SM is slow at accesses that do not coalesce.
    const i64 first = round + warp_index() * WARP_SIZE * STRIP + lane_index();
    T strip[STRIP], running = Op::identity();
#pragma unroll
    for (int i = 0; i < STRIP; ++i) strip[i] = first + i * WARP_SIZE < chain.tiles ? totals[first + i * WARP_SIZE] : Op::identity();
#pragma unroll
    for (int i = 0; i < STRIP; ++i) {
      const T inclusive = warp_inclusive_scan<Op>(strip[i]);
      strip[i] = Op::combine(running, exclusive_from_inclusive<Op>(inclusive));
      running = Op::combine(running, from_lane(inclusive, WARP_SIZE - 1));
    }
    const Scanned<T> scanned = block_scan<Op>(lane_index() == WARP_SIZE - 1 ? running : Op::identity(), storage);
    const T before_warp = Op::combine(carried, scanned.before);
#pragma unroll
    for (int i = 0; i < STRIP; ++i) {
      if (first + i * WARP_SIZE < chain.tiles) prefixes[first + i * WARP_SIZE] = Op::combine(before_warp, strip[i]);
    }
    carried = Op::combine(carried, scanned.total);
    __syncthreads();
  }
}
