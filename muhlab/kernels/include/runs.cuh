// The kernels that write a key and a result for each run. A run is written by the tile that holds its last item.
// `Tally`, which the including file defines, says what the result is:
//   T, identity, combine         a prefix: `count`, the runs that have ended, and what the open run needs of the past
//   list(args, first, shared)    lists the tile's tails and a note for each in shared memory; returns the tile's T
//   tails(shared), notes(shared) those two lists
//   result(own, previous, run, first, before)    from the notes of a tile's run and of the one before it, if any
#pragma once
#include "prefix.cuh"
#include "tails.cuh"

constexpr int MOST_TILES_IN_TWO_LAUNCHES = LONGEST_STRIP * THREADS;

static_assert(TILE <= 1 << 16, "positions within a tile are 16 bits");

struct Runs {
  Bits* keys;
  Tally::Result* results;
};

struct Arguments {
  TileChain chain;
  Input<Bits> keys;
  Runs runs;
  u32* run_count;
  Runs short_runs;  // a second copy of the first runs. If they prove to be all, the call returns these smaller arrays
  i64 short_size, size;
  Bits* noted_keys;  // multi-pass: room for `most_notes` runs a tile, which spares a tile with so few its second read
  Tally::Note* notes;
  i64 most_notes;
  // Notes may lie in the outputs' ends, where the last pass writes too. A tile's notes stay whole if the input has at
  // most safe_runs + tile * note_span runs. With a span of 0 they lie in scratch.
  i64 safe_runs, note_span;
  i64 tiles_per_block;  // in the last pass
  Tally::Inputs more;

  DEVICE void write(u32 slot, Bits key, Tally::Result result) const {
    runs.keys[slot] = key, runs.results[slot] = result;
    if (slot < u32(short_size)) short_runs.keys[slot] = key, short_runs.results[slot] = result;
  }
};

struct Shared {
  Storage<Tally::TILE_BYTES> tile;
  ScanStorage<Tally::T> scan;
  ChainStorage<Tally::T> chain;
};

// A run's two notes, as loaded. Any arithmetic on them would make a thread wait before its next load.
struct Noted {
  Tally::Note own, previous;
  static DEVICE Noted at(const Tally::Note* notes, u32 run) { return {notes[run], notes[run ? run - 1 : 0]}; }
  DEVICE Tally::Result result(u32 run, u32 first, Tally::T before) const { return Tally::result(own, previous, run, first, before); }
};

// Calls store(run, load(run)) for this thread's share: `from` and every `team`-th run after it. The compiler cannot move
// a load above a store that may overlap it, so the loads of several runs come first.
template <class Load, class Store> DEVICE void move_runs(u32 from, u32 count, u32 team, Load load, Store store) {
  constexpr int BATCH = lesser(ITEMS, 4);
  ROLLED for (; from < count; from += BATCH * team) {
    decltype(load(0)) loaded[BATCH];
#pragma unroll
    for (u32 i = 0, run = from; i < BATCH; ++i, run += team) {
      if (run < count) loaded[i] = load(run);
    }
#pragma unroll
    for (u32 i = 0, run = from; i < BATCH; ++i, run += team) {
      if (run < count) store(run, loaded[i]);
    }
  }
}

// `find_prefix` may wait for other tiles, so each thread first asks for up to Held of the keys that it will write.
template <int Held, class FindPrefix>
DEVICE void write_listed(const Arguments& args, int tile, u32 count, Shared& shared, FindPrefix find_prefix) {
  const u32 first = u32(tile) * TILE;
  const auto key_of = [&](u32 run) { return args.keys[first + Tally::tails(shared)[run]]; };
  Bits held[greater(Held, 1)];
#pragma unroll
  for (u32 i = 0, run = threadIdx.x; int(i) < Held; ++i, run += THREADS) {
    if (run < count) held[i] = key_of(run);
  }
  const Tally::T before = find_prefix();
  const auto write = [&](u32 run, Bits key) {
    args.write(before.count + run, key, Noted::at(Tally::notes(shared), run).result(run, first, before));
  };
#pragma unroll
  for (u32 i = 0, run = threadIdx.x; int(i) < Held; ++i, run += THREADS) {
    if (run < count) write(run, held[i]);
  }
  move_runs(Held * THREADS + threadIdx.x, count, THREADS, key_of, write);
}

#if !IS_MULTI_PASS
KERNEL(scan_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const int tile = claim_tile(args.chain, shared.chain);
  const Tally::T own = Tally::list(args, i64(tile) * TILE, shared);
  // Narrower keys must be widened as they arrive, which would hold up the look-back.
  write_listed<sizeof(Bits) >= 4 ? lesser(ITEMS, 4) : 0>(args, tile, own.count, shared, [&] {
    const Tally::T before = chain_prefix<Tally>(args.chain, tile, own, tile == 0, tile != 0, shared.chain);
    if (tile == args.chain.tiles - 1 && threadIdx.x == 0) *args.run_count = before.count + own.count;
    return before;
  });
}
#else
KERNEL(total_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const i64 first = i64(blockIdx.x) * TILE;
  const Tally::T own = Tally::list(args, first, shared);
  if (threadIdx.x == 0) args.chain.totals<Tally::T>()[blockIdx.x] = own;
  if (own.count > args.most_notes) return;
  const u32 noted = blockIdx.x * args.most_notes;
  const auto key_of = [&](u32 run) { return args.keys[first + Tally::tails(shared)[run]]; };
  move_runs(threadIdx.x, own.count, THREADS, key_of, [&](u32 run, Bits key) {
    args.noted_keys[noted + run] = key, args.notes[noted + run] = Tally::notes(shared)[run];
  });
}

DEVICE Tally::T* prefixes(const TileChain& chain) { return chain.totals<Tally::T>() + chain.tiles; }

KERNEL(scan_totals, Arguments) { totals_to_prefixes<Tally>(args.chain, prefixes(args.chain), shared_memory<Shared>().scan); }

// The tiles of a block in the last pass.
struct Share {
  int first, step, count;
  DEVICE int operator[](int turn) const { return first + turn * step; }
};

// Returns the input's number of runs. With few tiles there is no middle launch, so each block scans all the totals and
// stores the prefixes of its own tiles. The order of a sum's terms does not depend on which tiles those are.
DEVICE u32 complete_prefixes(const TileChain& chain, Share share, Shared& shared) {
  const Tally::T* totals = chain.totals<Tally::T>();
  const int tiles = chain.tiles;
  if (tiles > MOST_TILES_IN_TWO_LAUNCHES) return prefixes(chain)[tiles - 1].count + totals[tiles - 1].count;
  const int strip = (tiles + THREADS - 1) / THREADS, begin = threadIdx.x * strip, end = lesser(begin + strip, tiles);
  Tally::T sum = Tally::identity();
#pragma unroll 4
  for (int tile = begin; tile < end; ++tile) sum = Tally::combine(sum, totals[tile]);
  const Scanned<Tally::T> scanned = block_scan<Tally>(sum, shared.scan);

  sum = scanned.before;
  int turn = greater(0, (begin - share.first + share.step - 1) / share.step);
  ROLLED for (int tile = begin; turn < share.count && share[turn] < end; ++tile) {
    if (tile == share[turn]) prefixes(chain)[tile] = sum, ++turn;
    sum = Tally::combine(sum, totals[tile]);
  }
  __syncthreads();
  return scanned.total.count;
}

// A block takes several tiles. Teams of its threads copy the noted ones at once, then all read the others again in turn.
KERNEL(scan_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const Tally::T* totals = args.chain.totals<Tally::T>();
  const int tiles = args.chain.tiles, count = args.tiles_per_block;
  // A block's tiles lie far apart, since those that must be read again are mostly neighbours.
  const Share share = {int(blockIdx.x), int(gridDim.x), count};
  const u32 team = THREADS / count, most_notes = args.most_notes;
  const int my_turn = threadIdx.x / team, mine = share[my_turn];
  const u32 runs = my_turn < count && mine < tiles ? totals[mine].count : 0;

  const u32 all_runs = complete_prefixes(args.chain, share, shared);
  if (blockIdx.x == 0 && threadIdx.x == 0) *args.run_count = all_runs;
  const auto is_noted = [&](int tile, u32 runs) {
    return !runs || (runs <= most_notes && all_runs <= args.safe_runs + tile * args.note_span);
  };

  if (runs && is_noted(mine, runs)) {
    struct Run { Bits key; Noted noted; };
    const Tally::T prefix = prefixes(args.chain)[mine];
    const u32 noted = mine * most_notes;
    const auto load = [&](u32 run) { return Run{args.noted_keys[noted + run], Noted::at(args.notes + noted, run)}; };
    move_runs(threadIdx.x % team, runs, team, load, [&](u32 run, Run it) {
      args.write(prefix.count + run, it.key, it.noted.result(run, u32(mine) * TILE, prefix));
    });
  }
  if (most_notes == TILE || !any_in_block(!is_noted(mine, runs), shared.scan)) return;

  ROLLED for (int turn = 0; turn < count && share[turn] < tiles; ++turn) {
    const int tile = share[turn];
    if (is_noted(tile, totals[tile].count)) continue;
    const Tally::T prefix = prefixes(args.chain)[tile];
    write_listed<0>(args, tile, Tally::list(args, i64(tile) * TILE, shared).count, shared, [&] { return prefix; });
    __syncthreads();
  }
}
#endif
