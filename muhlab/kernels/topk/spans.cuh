// Counting the digits of rows that are split over blocks. One launch counts each block's span, and in the next every
// block adds up the counts that it needs, so none waits. A thread keeps the books of one digit.
#pragma once
#include "rank.cuh"

constexpr u32 RADIX = 1 << BITS_PER_PASS;
constexpr int PASSES_OF_KEY = (KEY_BITS - 1) / BITS_PER_PASS + 1;
constexpr u32 TEAM = 16;  // blocks that also count together, so that a row of many needs few reads
static_assert(RADIX == THREADS, "a thread for each digit");

// How far a key is from the best possible, so that the best come first.
DEVICE Order distance_of(Bits bits) { return key_of(bits) ^ BEST_KEY; }

// Of one digit, or of a range of keys: the items in a row's earlier spans, and in all of them.
struct Tally { u32 before, total; };

// The range of distances that holds a row's k-th best, and the items that are nearer and inside.
struct alignas(16) Cut {
  Order low, width;  // the last in the range is low + width
  Tally nearer, inside;
};

struct Arguments {
  Batch batch;
  i64 rows, room, most_parts;  // that scratch has space for: rows, items kept of each, and blocks for each
  Cut* cuts;                   // one for each block; the rest of scratch follows
  u32* team_counts;            // for each step; they start as 0
  i64 first_row, parts, step;  // steps are the select's passes and then the sort's

  DEVICE u32* counts() const { return reinterpret_cast<u32*>(cuts + rows * most_parts); }  // of two steps, in turn
  DEVICE u32* kept() const { return counts() + 2 * rows * most_parts * RADIX; }
  DEVICE u32* places() const { return kept() + 2 * rows; }  // this and the distances have two sides
  DEVICE Bits* distances() const { return reinterpret_cast<Bits*>(places() + 2 * rows * room); }
};

// A block's share of a row.
struct Span {
  const Arguments& args;
  const u32 parts, slot, part, number;  // `slot` is the row's number in scratch
  u32 begin, end;

  DEVICE explicit Span(const Arguments& args)
      : args(args), parts(args.parts), slot(blockIdx.x / parts), part(blockIdx.x % parts), number(args.first_row + slot) {}

  DEVICE void share(u32 items) {
    const u32 each = (items + parts * THREADS - 1) / (parts * THREADS) * THREADS;
    begin = lesser(part * each, items), end = lesser(begin + each, items);
  }

  DEVICE u32* counts(int step) const { return args.counts() + (step % 2 * args.rows + slot) * args.most_parts * RADIX + threadIdx.x; }
  DEVICE u32* team_counts(int step) const {
    return args.team_counts + (step * args.rows + slot) * ((args.most_parts + TEAM - 1) / TEAM) * RADIX + threadIdx.x;
  }

  // How many items have this thread's digit. `visit(item, exists)` adds one to `histogram`, or leaves it out.
  template <class Visit> DEVICE u32 count(const Bits* row, i64 stride, u32* histogram, Visit visit) const {
    histogram[threadIdx.x] = 0;
    __syncthreads();
    ROLLED for (u32 first = begin + threadIdx.x; first < end; first += TILE) {
      const Bits* const mine = row + first * stride;
      const int left = end - first;
      Bits items[ITEMS];
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) items[i] = i * THREADS < left ? mine[i * THREADS * stride] : 0;
#pragma unroll
      for (int i = 0; i < ITEMS; ++i) visit(items[i], i * THREADS < left);
    }
    __syncthreads();
    return histogram[threadIdx.x];
  }

  DEVICE void publish(int step, u32 count) const {
    counts(step)[part * RADIX] = count;
    if (parts > TEAM && count) atomicAdd(team_counts(step) + part / TEAM * RADIX, count);
  }

  static DEVICE Tally add_up(const u32* counts, u32 size, u32 own) {
    Tally tally = {};
    ROLLED for (u32 first = 0; first < size; first += TEAM) {
      u32 seen[TEAM];
#pragma unroll
      for (u32 i = 0; i < TEAM; ++i) seen[i] = first + i < size ? counts[(first + i) * RADIX] : 0;
#pragma unroll
      for (u32 i = 0; i < TEAM; ++i) tally.total += seen[i], tally.before += first + i < own ? seen[i] : 0;
    }
    return tally;
  }

  // Of this thread's digit, from what an earlier launch published.
  DEVICE Tally tally(int step) const {
    const u32 first = part / TEAM * TEAM;
    const Tally in_team = add_up(counts(step) + first * RADIX, lesser(parts - first, TEAM), part - first);
    if (parts <= TEAM) return in_team;
    const Tally teams = add_up(team_counts(step), (parts + TEAM - 1) / TEAM, part / TEAM);
    return {teams.before + in_team.before, teams.total};
  }
};
