// The kernels that write a key and a result for each run. A run is written by the tile that holds its last item.
// `Tally`, which the including file defines, says what the result is:
//   T, identity, combine         a prefix: `count`, the runs that have ended, and what the open run needs of the past
//   list(args, first, shared)    lists the tile's tails and a note for each in shared memory; returns the tile's T
//   tails(shared), notes(shared) those two lists
//   result(notes, run, first, before)
#pragma once
#include "prefix.cuh"
#include "tails.cuh"

static_assert(TILE <= 1 << 16, "positions within a tile are 16 bits");

struct Arguments {
  TileChain chain;
  Input<Bits> keys;
  Bits* run_keys;
  Tally::Result* results;
  u32* run_count;
  i64 size;
  Bits* noted_keys;  // multi-pass: room for NOTES runs a tile, which spares a tile with so few its second read
  Tally::Note* notes;
  i64 tiles_per_block;  // in the last pass
  Tally::Inputs more;
};

struct Shared {
  Storage<Tally::TILE_BYTES> tile;
  ScanStorage<Tally::T> scan;
  ChainStorage<Tally::T> chain;
};

// This thread is number `lane` of `team` that share the work.
template <class KeyOf> DEVICE void write_runs(const Arguments& args, u32 first, Tally::T before, u32 count,
                                              const Tally::Note* notes, u32 lane, u32 team, KeyOf key_of) {
#pragma unroll 4
  for (u32 run = lane; run < count; run += team) {
    const Tally::Result result = Tally::result(notes, run, first, before);
    args.run_keys[before.count + run] = key_of(run);
    args.results[before.count + run] = result;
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
#pragma unroll
  for (u32 i = 0, run = threadIdx.x; int(i) < Held; ++i, run += THREADS) {
    if (run >= count) continue;
    args.run_keys[before.count + run] = held[i];
    args.results[before.count + run] = Tally::result(Tally::notes(shared), run, first, before);
  }
  write_runs(args, first, before, count, Tally::notes(shared), Held * THREADS + threadIdx.x, THREADS, key_of);
  if (tile == args.chain.tiles - 1 && threadIdx.x == 0) *args.run_count = before.count + count;
}

#if !IS_MULTI_PASS
KERNEL(scan_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const int tile = claim_tile(args.chain, shared.chain);
  const Tally::T own = Tally::list(args, i64(tile) * TILE, shared);
#if TILES_AHEAD  // keeps memory busy during the look-back, with the input of a tile that is about to start
  const i64 ahead = (i64(tile) + TILES_AHEAD) * TILE;
  if (ahead + TILE <= args.size) {
    prefetch_tile(args.keys.data + ahead);
    prefetch_tile(args.more.data + ahead);
  }
#endif
  write_listed<TILES_AHEAD ? lesser(ITEMS, 4) : 0>(args, tile, own.count, shared, [&] {
    return chain_prefix<Tally>(args.chain, tile, own, tile == 0, tile != 0, shared.chain);
  });
}
#else
KERNEL(total_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const i64 first = i64(blockIdx.x) * TILE;
  const Tally::T own = Tally::list(args, first, shared);
  if (threadIdx.x == 0) args.chain.totals<Tally::T>()[blockIdx.x] = own;
  if (own.count > NOTES) return;
  for (u32 run = threadIdx.x; run < own.count; run += THREADS) {
    const Tally::Note note = Tally::notes(shared)[run];
    args.noted_keys[blockIdx.x * NOTES + run] = args.keys[first + Tally::tails(shared)[run]];
    args.notes[blockIdx.x * NOTES + run] = note;
  }
}

KERNEL(scan_totals, Arguments) { totals_to_prefixes<Tally>(args.chain, shared_memory<Shared>().scan); }

// A block takes several tiles. Teams of its threads copy the noted ones at once, then all read the others again in turn.
KERNEL(scan_tiles, Arguments) {
  const Tally::T* before = args.chain.totals<Tally::T>();
  const int tiles = args.chain.tiles, begin = blockIdx.x * args.tiles_per_block;
  const int end = lesser<i64>(begin + args.tiles_per_block, tiles);
  // No prefix follows the last tile's, so that one counts as not noted.
  const auto runs_in = [&](int tile) { return tile + 1 < tiles ? before[tile + 1].count - before[tile].count : ~0u; };

  const u32 team = THREADS / args.tiles_per_block;
  const int mine = begin + threadIdx.x / team;
  const u32 runs = mine < end ? runs_in(mine) : 0;
  if (runs && runs <= NOTES) {
    write_runs(args, u32(mine) * TILE, before[mine], runs, args.notes + mine * NOTES, threadIdx.x % team, team,
               [&](u32 run) { return args.noted_keys[mine * NOTES + run]; });
  }
  Shared& shared = shared_memory<Shared>();
  if (!any_in_block(runs > NOTES, shared.scan)) return;

  ROLLED for (int tile = begin; tile < end; ++tile) {
    if (runs_in(tile) <= NOTES) continue;
    const Tally::T prefix = before[tile];
    write_listed<0>(args, tile, Tally::list(args, i64(tile) * TILE, shared).count, shared, [&] { return prefix; });
    __syncthreads();
  }
}
#endif
