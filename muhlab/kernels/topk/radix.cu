// Batched top-k. A team reads its row once and gathers the items that reach a rising bound in shared memory.
// When that buffer fills, radix select raises the bound and thins it, so no input can overflow it.
// A long row is split over blocks, and a second launch does the same to their winners.
#include "radix_select.cuh"

constexpr int SLOTS = TILES_PER_STEP * ITEMS;  // items a thread loads between barriers
using SlotMask = If<(SLOTS > 32), u64, u32>;
static_assert(SLOTS <= 8 * sizeof(SlotMask), "at most 64 items between barriers");

struct Arguments {
  Batch batch;
  i64 teams;        // rows a block
  i64 parts, part;  // blocks a row, and items a block
  Rank* winners;    // k for each part of each row, when rows are split
};

struct Shared {
  SelectStorage select;
  Rank buffer[BUFFER_RANKS];
};

// Items [begin, end) of a row, which a team reads in step.
struct RowSteps {
  static constexpr bool IN_INDEX_ORDER = true;
  static constexpr bool VECTORS = LOAD_ALGORITHM == BlockLoadAlgorithm::VECTORIZE && !STRIDED_INPUT;
  const Batch& batch;
  Input<Bits> row;
  i64 begin, end;

  // Steps start at or before `begin`, on a vector's boundary.
  DEVICE i64 start() const { return begin - (VECTORS ? Vector<Bits>::skew(row.data + begin) : 0); }
  DEVICE Rank rank(i64 index) const { return batch.rank(row, index); }

  static DEVICE int offset(const Team& team, int slot) {
    if (LOAD_ALGORITHM == BlockLoadAlgorithm::STRIPED) return slot * team.size + team.lane;
    return (slot / ITEMS * team.size + team.lane) * ITEMS + slot % ITEMS;
  }

  // Returns which slots hold an item; the others get the lowest key.
  DEVICE SlotMask load(const Team& team, i64 first, Order (&keys)[SLOTS]) const {
    const Input<Bits> step = row.from(first);
    const int skipped = greater<i64>(begin - first, 0), valid = lesser<i64>(end - first, team.size * SLOTS);
    Bits items[SLOTS];
    if (VECTORS && !skipped && valid == team.size * SLOTS) {
#pragma unroll
      for (int slot = 0; slot < SLOTS; slot += ITEMS) Vector<Bits>::load_items(step.data + offset(team, slot), items + slot);
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot) keys[slot] = key_of(items[slot]);
      return ~SlotMask(0);
    }
    SlotMask filled = 0;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      const int at = offset(team, slot);
      const bool inside = skipped <= at && at < valid;
      items[slot] = inside ? step[at] : 0;
      filled |= SlotMask(inside) << slot;
    }
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) keys[slot] = filled >> slot & 1 ? key_of(items[slot]) : 0;
    return filled;
  }
};

// The winners of a row's parts.
struct Winners {
  static constexpr bool IN_INDEX_ORDER = false;
  const Rank* ranks;
  i64 end;

  DEVICE i64 start() const { return 0; }
  DEVICE Rank rank(i64 index) const { return ranks[index]; }
  static DEVICE int offset(const Team& team, int slot) { return slot * team.size + team.lane; }

  DEVICE SlotMask load(const Team& team, i64 first, Order (&keys)[SLOTS]) const {
    SlotMask filled = 0;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
      const i64 at = first + offset(team, slot);
      const Rank winner = at < end ? ranks[at] : Rank{};
      keys[slot] = winner.key;
      filled |= SlotMask(winner.place != 0) << slot;
    }
    return filled;
  }
};

// One pass of a merge sort: where item `i` goes when sorted runs of `width` are merged in pairs.
template <class RankAt> DEVICE u32 merged_position(u32 i, u32 width, u32 count, RankAt rank_at) {
  const Rank mine = rank_at(i);
  const u32 run = i & ~(width - 1), sibling = lesser(run ^ width, count);
  u32 low = sibling, high = lesser(sibling + width, count);
  while (low < high) {
    const u32 middle = low + (high - low) / 2;
    if (rank_at(middle).beats(mine)) low = middle + 1;
    else high = middle;
  }
  return (run & ~width) + (i - run) + (low - sibling);
}

// A team's search of one row. Its share of the buffer has room for at least 2 k.
struct RadixSearch : Shortlist {
  const Team team;
  const Batch& batch;
  const u32 k;

  DEVICE RadixSearch(Shared& shared, const Batch& batch, int teams)
      : RadixSearch(shared.buffer, BUFFER_RANKS / (PACKED_ROWS ? teams : 1), Team(shared.select, teams, batch.trace), batch) {}
  DEVICE RadixSearch(Rank* buffer, u32 share, Team team, const Batch& batch)
      : Shortlist{buffer + team.number * share, &team.tally().gathered, share, {}}, team(team), batch(batch), k(batch.k) {}

  // Raises the bound until at most `most` ranks are left.
  DEVICE void thin(u32 most) {
    const u32 count = lesser(*filled, capacity);
    const Rank raised = team.select(count, k, most, batch.place_bits(), [&](u32 i) { return ranks[i]; });
    if (raised.beats(bound)) bound = raised;
    __syncthreads();
    if (team.lane == 0) *filled = 0;
    // In place: a round writes only slots that it or an earlier round has read.
    for (u32 round = 0; team.any_team(round < count); round += team.size) {
      const Rank rank = round + team.lane < count ? ranks[round + team.lane] : Rank{};
      __syncthreads();
      if (rank.place) offer(rank);
    }
    __syncthreads();
  }

  // The k-th best of the threads' best keys is a safe first bound, and spares the buffer a flood.
  DEVICE void prime(const Order (&keys)[SLOTS]) {
    Rank best = {};
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) best.key = greater(best.key, keys[slot]);
    bound = team.select(team.size, k, k + k / 2, 0, [=](u32) { return best; });
  }

  template <class Source> DEVICE void gather(const Source& source) {
    Order floor = 0;  // keys under it need no second look
    for (i64 first = source.start(); team.any_team(first < source.end); first += team.size * SLOTS) {
      Order keys[SLOTS];
      const SlotMask loaded = source.load(team, first, keys);
      if (first == source.start()) prime(keys), floor = bound.key;
      SlotMask pending = 0;
#pragma unroll
      for (int slot = 0; slot < SLOTS; ++slot) pending |= SlotMask(keys[slot] >= floor) << slot;
      pending &= loaded;
      team.record(CANDIDATES, count_bits(pending));
      for (;;) {
        // Reading a survivor again, from cache, keeps `keys` out of local memory.
        while (pending && offer(source.rank(first + Source::offset(team, lowest_bit(pending))))) pending &= pending - 1;
        if (!any_in_block(pending != 0, team.storage.scan)) break;
        thin(k + lesser(k, (capacity - k) / 8));
      }
      // Once k items reach the bound, a later item that only ties with its key has lost.
      const bool ties_lose = Source::IN_INDEX_ORDER && bound.beats({}) && Order(bound.key + 1) != 0;
      floor = bound.key + ties_lose;
    }
  }

  // Sorts between the buffer's two halves, and writes the row's result unless the team has no row.
  DEVICE void finish(i64 number) {
    const u32 most = lesser(1u << (32 - __clz(k - 1)), capacity / 2);
    thin(most);
    const u32 count = *filled;
    Rank* from = ranks;
    Rank* to = ranks + capacity / 2;
    for (u32 width = 1; width < most; width *= 2) {
      for (u32 i = team.lane; i < count; i += team.size) {
        to[merged_position(i, width, count, [=](u32 at) { return from[at]; })] = from[i];
      }
      __syncthreads();
      Rank* const spare = from;
      from = to, to = spare;
    }
    if (number >= batch.rows) return;
    const Input<Bits> row = batch.row(number);
    for (u32 i = team.lane; i < k; i += team.size) {
      batch.write(row, number * k + i, i < count ? int(batch.length - from[i].place) : -1);
    }
  }
};

KERNEL(select_rows, Arguments) {
  const Batch& batch = args.batch;
  RadixSearch list(shared_memory<Shared>(), batch, args.teams);
  const i64 number = blockIdx.x / u32(args.parts) * args.teams + list.team.number;
  const i64 begin = blockIdx.x % u32(args.parts) * args.part;
  const bool has_row = number < batch.rows;
  list.gather(RowSteps{batch, batch.row(has_row ? number : 0), begin,
                      has_row ? lesser<i64>(begin + args.part, batch.valid_items(number)) : 0});
  if (args.parts == 1) return list.finish(number);

  list.thin(list.k);
  const u32 count = *list.filled;
  for (u32 i = threadIdx.x; i < list.k; i += THREADS) {
    args.winners[blockIdx.x * batch.k + i] = i < count ? list.ranks[i] : Rank{};
  }
}

#if !PACKED_ROWS
KERNEL(select_winners, Arguments) {
  RadixSearch list(shared_memory<Shared>(), args.batch, 1);
  const i64 count = args.parts * args.batch.k;
  list.gather(Winners{args.winners + blockIdx.x * count, count});
  list.finish(blockIdx.x);
}
#endif
