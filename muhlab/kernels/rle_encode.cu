// Run-length encode. A run is written by the tile that holds its last item.
#include "include/operators.cuh"
#include "include/prefix.cuh"
#include "include/tile.cuh"

using Key = KEY_TYPE;
using Bits = Key::Bits;

// How many runs have ended, and the index just past the last of them.
struct Runs {
  struct T { u32 count, end; };
  static DEVICE T identity() { return {0, 0}; }
  static DEVICE T combine(T a, T b) { return {a.count + b.count, greater(a.end, b.end)}; }
};

struct Arguments {
  TileChain chain;
  Input<Bits> keys;
  Bits* run_keys;
  u32* run_lengths;
  u32* run_count;
  i64 size;
};

struct Shared {
  Storage<greater<int>(exchange_bytes(LOAD_PATTERN, sizeof(Bits)), TILE * sizeof(u16))> tile;
  ScanStorage<Runs::T> scan;
  ChainStorage chain;
};
static_assert(TILE <= 1 << 16, "positions within a tile are 16 bits");

// A bit for each of this thread's items that ends a run.
DEVICE ItemMask find_tails(const Arguments& args, i64 first, Shared& shared) {
  const int valid = lesser<i64>(args.size - first, TILE);
  Bits keys[ITEMS];
  fetch_tile(args.keys.from(first), valid, keys);
  const i64 next = first + (threadIdx.x + 1) * ITEMS;
  const bool last_lane = lane_index() == WARP_SIZE - 1;
  const Bits after_warp = last_lane && next < args.size ? args.keys[next] : Bits{};

  arrange_tile(keys, shared.tile.as<Bits>());
  const Bits after_lane = from_lane(keys[0], lane_index() + 1);
  ItemMask tails = ItemMask(!Key::equal(keys[ITEMS - 1], last_lane ? after_warp : after_lane)) << (ITEMS - 1);
#pragma unroll
  for (int i = 0; i + 1 < ITEMS; ++i) tails |= ItemMask(!Key::equal(keys[i], keys[i + 1])) << i;
  if (next < args.size) return tails;

  const int mine = valid - int(threadIdx.x) * ITEMS;  // the input ends in this thread's items, or before them
  const ItemMask last = mine > 0 ? ItemMask(1) << (mine - 1) : 0;
  return last ? last | (tails & (last - 1)) : 0;
}

// Lists the positions of the tile's tails in shared memory, so that the runs can be written coalesced.
DEVICE Runs::T list_tails(const Arguments& args, i64 first, Shared& shared) {
  ItemMask tails = find_tails(args, first, shared);
  const Scanned<u32> scanned = block_scan<Sum<Unsigned<4>>>(count_bits(tails), shared.scan);
  u16* list = shared.tile.as<u16>();
  for (u32 slot = scanned.before; tails; tails &= tails - 1) list[slot++] = threadIdx.x * ITEMS + lowest_bit(tails);
  __syncthreads();
  return {scanned.total, scanned.total ? u32(first) + list[scanned.total - 1] + 1 : 0};
}

KERNEL(scan_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const int tile = claim_tile(args.chain, shared.chain);
  const i64 first = i64(tile) * TILE;
  const Runs::T own = list_tails(args, first, shared);
  const Runs::T before = STRATEGY == Strategy::MULTI_PASS
                             ? args.chain.totals<Runs::T>()[tile]
                             : chain_prefix<Runs>(args.chain, tile, own, tile == 0, tile != 0, shared.chain);

  const u16* list = shared.tile.as<u16>();
#pragma unroll 4
  for (u32 run = threadIdx.x; run < own.count; run += THREADS) {
    const u32 tail = u32(first) + list[run];
    args.run_keys[before.count + run] = args.keys[tail];
    args.run_lengths[before.count + run] = run ? list[run] - list[run - 1] : tail + 1 - before.end;
  }
  if (tile == args.chain.tiles - 1 && threadIdx.x == 0) *args.run_count = before.count + own.count;
}

#if IS_MULTI_PASS
KERNEL(total_tiles, Arguments) {
  const Runs::T own = list_tails(args, i64(blockIdx.x) * TILE, shared_memory<Shared>());
  if (threadIdx.x == 0) args.chain.totals<Runs::T>()[blockIdx.x] = own;
}

KERNEL(scan_totals, Arguments) { totals_to_prefixes<Runs>(args.chain, shared_memory<Shared>().scan); }
#endif
