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
  Bits* noted_keys;  // multi-pass: room for NOTES runs a tile, which spares a tile with so few its second read
  u16* noted_tails;
  i64 tiles_per_block;  // in the last pass
};

struct Shared {
  Storage<greater<int>(exchange_bytes(LOAD_PATTERN, sizeof(Bits)), TILE * sizeof(u16))> tile;
  ScanStorage<Runs::T> scan;
  ChainStorage chain;
};
static_assert(TILE <= 1 << 16, "positions within a tile are 16 bits");

#if COMPARES_WORDS
// One-byte keys, four to an instruction. Only for an aligned tile that is not the last.
DEVICE ItemMask tails_by_words(const u8* tile) {
  constexpr int WORDS = ITEMS / 4;
  const u8* mine = tile + threadIdx.x * ITEMS;
  u32 words[WORDS + 1];
  Vector<u8>::load_items(mine, words);
  const bool last_lane = lane_index() == WARP_SIZE - 1;
  const u32 after_warp = last_lane ? load_word(mine + ITEMS) : 0, after_lane = from_lane(words[0], lane_index() + 1);
  words[WORDS] = last_lane ? after_warp : after_lane;
  ItemMask tails = 0;
#pragma unroll
  for (int i = 0; i < WORDS; ++i) {
    const u32 changes = words[i] ^ (words[i] >> 8 | words[i + 1] << 24);
    const u32 top_bits = (((changes & 0x7f7f7f7f) + 0x7f7f7f7f) | changes) & 0x80808080;  // of the bytes that are not 0
    tails |= ItemMask(top_bits * 0x00204081 >> 28) << 4 * i;  // the product brings those four bits together
  }
  return tails;
}
#endif

// A bit for each of this thread's items that ends a run.
DEVICE ItemMask find_tails(const Arguments& args, i64 first, Shared& shared) {
#if COMPARES_WORDS
  if (first + TILE < args.size && !Vector<u8>::skew(args.keys.data)) return tails_by_words(args.keys.data + first);
#endif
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

// `tails` are positions in the tile that starts at `first`. This thread is number `lane` of `team` that share the work.
template <class KeyOf> DEVICE void write_runs(const Arguments& args, u32 first, Runs::T before, u32 count, const u16* tails,
                                              u32 lane, u32 team, KeyOf key_of) {
#pragma unroll 4
  for (u32 run = lane; run < count; run += team) {
    const u32 length = run ? tails[run] - tails[run - 1] : first + tails[run] + 1 - before.end;
    args.run_keys[before.count + run] = key_of(run);
    args.run_lengths[before.count + run] = length;
  }
}

DEVICE void write_listed(const Arguments& args, int tile, Runs::T before, u32 count, Shared& shared) {
  const u32 first = u32(tile) * TILE;
  const u16* list = shared.tile.as<u16>();
  write_runs(args, first, before, count, list, threadIdx.x, THREADS, [&](u32 run) { return args.keys[first + list[run]]; });
  if (tile == args.chain.tiles - 1 && threadIdx.x == 0) *args.run_count = before.count + count;
}

#if !IS_MULTI_PASS
KERNEL(scan_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const int tile = claim_tile(args.chain, shared.chain);
  const Runs::T own = list_tails(args, i64(tile) * TILE, shared);
  write_listed(args, tile, chain_prefix<Runs>(args.chain, tile, own, tile == 0, tile != 0, shared.chain), own.count, shared);
}
#else
KERNEL(total_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const i64 first = i64(blockIdx.x) * TILE;
  const Runs::T own = list_tails(args, first, shared);
  if (threadIdx.x == 0) args.chain.totals<Runs::T>()[blockIdx.x] = own;
  if (own.count > NOTES) return;
  for (u32 run = threadIdx.x; run < own.count; run += THREADS) {
    const u16 tail = shared.tile.as<u16>()[run];
    args.noted_keys[blockIdx.x * NOTES + run] = args.keys[first + tail];
    args.noted_tails[blockIdx.x * NOTES + run] = tail;
  }
}

KERNEL(scan_totals, Arguments) { totals_to_prefixes<Runs>(args.chain, shared_memory<Shared>().scan); }

// A block takes several tiles. Teams of its threads copy the noted ones at once, then all read the others again in turn.
KERNEL(scan_tiles, Arguments) {
  const Runs::T* before = args.chain.totals<Runs::T>();
  const int tiles = args.chain.tiles, begin = blockIdx.x * args.tiles_per_block;
  const int end = lesser<i64>(begin + args.tiles_per_block, tiles);
  // No prefix follows the last tile's, so that one counts as not noted.
  const auto runs_in = [&](int tile) { return tile + 1 < tiles ? before[tile + 1].count - before[tile].count : ~0u; };

  const u32 team = THREADS / args.tiles_per_block;
  const int mine = begin + threadIdx.x / team;
  const u32 runs = mine < end ? runs_in(mine) : 0;
  if (runs && runs <= NOTES) {
    write_runs(args, u32(mine) * TILE, before[mine], runs, args.noted_tails + mine * NOTES, threadIdx.x % team, team,
               [&](u32 run) { return args.noted_keys[mine * NOTES + run]; });
  }
  if (!__syncthreads_or(runs > NOTES)) return;

  Shared& shared = shared_memory<Shared>();
  ROLLED for (int tile = begin; tile < end; ++tile) {
    if (runs_in(tile) <= NOTES) continue;
    write_listed(args, tile, before[tile], list_tails(args, i64(tile) * TILE, shared).count, shared);
    __syncthreads();
  }
}
#endif
