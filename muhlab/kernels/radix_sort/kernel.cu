// Radix sort, lowest digit first. A pass orders each tile by its digit in shared memory, and writes it behind the items
// of earlier tiles. Onesweep (Adinets and Merrill, 2022) counts all digits in one read, and learns those places by
// look-back. The multi-pass form counts before every pass, and gives each block a span of tiles, so that none waits.
// In either form, one block does all of that for a tile or two, since launches would take longer than the work.
// Where all digits are counted first, a pass in which every key has the same digit is left out.
#include "include/places.cuh"
#include "passes.cuh"

static_assert(TILE <= 1 << 16, "places within a tile are 16 bits");

constexpr int WINDOW = 4;  // earlier tiles read at once, since each read waits for L2

// One word says it all, so a stale one only looks unpublished: 0 for nothing yet, a tile's own count plus one, or this
// bit and the place where the next tile's items go.
constexpr u32 RESOLVED = 1u << 31;

struct Shared {
  // STAGGERED: the values follow the keys through the first array, and the second holds each place's digit.
  Storage<TILE * greater<int>(sizeof(Bits), STAGGERED * VALUE_BYTES)> keys;
  Storage<TILE * (STAGGERED ? sizeof(Digit) : VALUE_BYTES)> values;
  Storage<greater(WARPS, PASSES) * RADIX * sizeof(u32)> counters;  // a histogram for each warp, or for each pass
  Storage<RADIX * sizeof(u32)> shifts;                             // from a place in the ordered tile to its final one
  ScanStorage<u32> scan;
  Storage<sizeof(u32)> tile;
};

DEVICE void clear_counters(Shared& shared) {
  for (u32 i = threadIdx.x; i < sizeof(shared.counters) / sizeof(u128); i += THREADS) shared.counters.words[i] = {};
}

// Where each digit's items start in the output.
DEVICE void digit_starts(const Pass& pass, u32 (&starts)[OWNED], Shared& shared) {
  for_owned_digits([&](int i, u32 digit) { starts[i] = pass.args.totals[pass.number * RADIX + digit]; });
  scan_owned(starts, shared.scan);
  __syncthreads();
}

DEVICE u32 look_back(const volatile u32* words, int tile, SpinBudget budget) {
  for (u32 before = 0;; tile -= WINDOW) {
    u32 seen[WINDOW];
#pragma unroll
    for (int i = 0; i < WINDOW; ++i) seen[i] = words[i64(greater(tile - 1 - i, 0)) * RADIX];
#pragma unroll
    for (int i = 0; i < WINDOW; ++i) {
      while (!seen[i]) {
        if (!budget.allows(0)) return before;
        fence_polled_words();
        seen[i] = words[i64(tile - 1 - i) * RADIX];
      }
      if (seen[i] & RESOLVED) return before + (seen[i] ^ RESOLVED);
      before += seen[i] - 1;
    }
  }
}

// With INDICES, an item's value is its index in the input. It has 32 bits until the last pass widens it.
template <bool Whole> DEVICE void fetch_values(const Pass& pass, i64 first, int valid, ValueBits (&values)[ITEMS]) {
  if (!INDICES || !pass.is_first()) return fetch_in_warp_order<Whole>(pass.values().from(first), valid, values);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) values[i] = first + position<Pattern::WARP_STRIPED>(i);
}

DEVICE void write_value(const Pass& pass, u32 to, ValueBits value) {
  if (INDICES && pass.is_last()) reinterpret_cast<u64*>(pass.args.sorted_values)[to] = value;
  else pass.next_values()[to] = value;
}

// Calls visit(at) for this thread's places in the ordered tile.
template <bool Whole, class Visit> DEVICE void for_own_places(int valid, Visit visit) {
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const int at = threadIdx.x + i * THREADS;
    if (!Whole && at >= valid) break;
    visit(at);
  }
}

// The counters must be clear. `places` holds where each digit's items go, except in a tile that looks back.
template <bool Whole, bool LooksBack = !IS_MULTI_PASS>
DEVICE void sort_tile(const Pass& pass, int tile, u32 (&places)[OWNED], Shared& shared) {
  const Arguments& args = pass.args;
  const i64 first = i64(tile) * TILE;
  const int valid = Whole ? TILE : lesser<i64>(args.size - first, TILE);
  int number = pass.number;
  u32* const counters = shared.counters.as<u32>();
  u32* const of_warp = counters + warp_index() * RADIX;
  volatile u32* const own_words = pass.places() + i64(tile) * RADIX;

  Bits keys[ITEMS];
  // Slots past the end take the last digit, and so stay last.
  const auto digit_at = [&](int i) { return is_held<Whole>(i, valid) ? digit_of(keys[i], number) : RADIX - 1; };
  fetch_in_warp_order<Whole>(pass.keys().from(first), valid, keys);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) atomicAdd(of_warp + digit_at(i), 1u);
  __syncthreads();

  u32 counts[OWNED] = {}, starts[OWNED] = {};
  for_owned_digits([&](int i, u32 digit) {
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) counts[i] += counters[warp * RADIX + digit];
    starts[i] = counts[i];
    if (LooksBack && Whole) own_words[digit] = tile ? counts[i] + 1 : RESOLVED | (places[i] + counts[i]);
  });
  scan_owned(starts, shared.scan);
  for_owned_digits([&](int i, u32 digit) {
    u32 start = starts[i];
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) {
      const u32 count = counters[warp * RADIX + digit];
      counters[warp * RADIX + digit] = start;
      start += count;
    }
  });
  __syncthreads();

  number = from_lane(number, 0);  // the same, but now the compiler works the digits out again and does not hold them all
  const PlaceTaker taker(args.pass >> 32);
  u32 taken[(ITEMS + 1) / 2] = {};  // two places to a register
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const u32 place = taker.take(of_warp, digit_at(i));
    shared.keys.as<Bits>()[place] = keys[i];
    taken[i / 2] += place << i % 2 * 16;
    // This adds 0. Without it, the compiler takes all of a tile's votes first in these forms, and spills their results.
    constexpr bool IS_PLAIN_PAIR = !HAS_PTX && sizeof(Bits) >= 4 && VALUE_BYTES && !STAGGERED;
    if (LooksBack ? IS_PLAIN_PAIR && i % 4 == 3 : i % 2) number += place >> 31;
  }
  // They arrive in the registers that the keys have left: during the look-back, or if STAGGERED while the keys are written.
  ValueBits values[ITEMS];
  if (VALUE_BYTES && !STAGGERED) fetch_values<Whole>(pass, first, valid, values);

  for_owned_digits([&](int i, u32 digit) {
    if (LooksBack && tile) {
      places[i] = look_back(pass.places() + digit, tile, {args.fault, 0});
      if (Whole) own_words[digit] = RESOLVED | (places[i] + counts[i]);
    }
    if (LooksBack && !pass.is_last()) pass.next_places()[i64(tile) * RADIX + digit] = 0;
    if (!LooksBack && args.size <= TILE) places[i] = starts[i];
    shared.shifts.as<u32>()[digit] = places[i] - starts[i];
    places[i] += counts[i];
  });
  if (STAGGERED) fetch_values<Whole>(pass, first, valid, values);
  ValueBits* const ordered_values = STAGGERED ? shared.keys.as<ValueBits>() : shared.values.as<ValueBits>();
  const auto order_values = [&] {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) ordered_values[u16(taken[i / 2] >> i % 2 * 16)] = values[i];
  };
  if (VALUE_BYTES && !STAGGERED) order_values();
  if (LooksBack && Whole) fence_polled_words();  // for both stores: a thread that waited in between has had a fence
  __syncthreads();

  for_own_places<Whole>(valid, [&](int at) {
    const Bits key = shared.keys.as<Bits>()[at];
    const u32 digit = digit_of(key, number), to = shared.shifts.as<u32>()[digit] + at;
    pass.next_keys()[to] = key;
    if (STAGGERED) shared.values.as<Digit>()[at] = digit;
    else if (VALUE_BYTES) write_value(pass, to, ordered_values[at]);
  });
  if (!STAGGERED) return;
  __syncthreads();
  order_values();
  __syncthreads();
  for_own_places<Whole>(valid, [&](int at) {
    write_value(pass, shared.shifts.as<u32>()[shared.values.as<Digit>()[at]] + at, ordered_values[at]);
  });
}

DEVICE void sort_any_tile(const Pass& pass, int tile, u32 (&places)[OWNED], Shared& shared) {
  clear_counters(shared);
  __syncthreads();
  if (i64(tile + 1) * TILE <= pass.args.size) sort_tile<true>(pass, tile, places, shared);
  else sort_tile<false>(pass, tile, places, shared);
}

template <bool Whole, bool AllPasses = !IS_MULTI_PASS> DEVICE void count_tile(const Pass& pass, i64 first, u32* counters) {
  const int valid = Whole ? TILE : pass.args.size - first;
  Bits keys[ITEMS];
  fetch_in_warp_order<Whole>(pass.keys().from(first), valid, keys);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (!is_held<Whole>(i, valid)) break;
#pragma unroll
    for (int row = 0; row < (AllPasses ? PASSES : 1); ++row) {
      atomicAdd(counters + row * RADIX + digit_of(keys[i], AllPasses ? row : pass.number), 1u);
    }
  }
}

KERNEL(count_digits, Arguments) {
  Shared& shared = shared_memory<Shared>();
  u32* const counters = shared.counters.as<u32>();
  clear_counters(shared);
  __syncthreads();
  const Pass pass(args, IS_MULTI_PASS ? args.pass : 0, ALL_PASSES);
  i64 first = blockIdx.x * args.span;
  const i64 end = lesser(first + args.span, args.size);
  const u32 items = end - first;
  if (!IS_MULTI_PASS) {  // the first pass's look-back words
    ROLLED for (i64 i = first / TILE * RADIX + threadIdx.x; i < (end + TILE - 1) / TILE * RADIX; i += THREADS) args.places[i] = 0;
  }
  ROLLED for (; first + TILE <= end; first += TILE) count_tile<true>(pass, first, counters);
  if (first < end) count_tile<false>(pass, first, counters);
  __syncthreads();
  for (u32 i = threadIdx.x; i < (IS_MULTI_PASS ? 1 : PASSES) * RADIX; i += THREADS) {
    const u32 count = counters[i];
    if (IS_MULTI_PASS) {
      args.places[blockIdx.x * RADIX + i] = count;
    } else if (count == items) {  // only then is it worth waiting for the sum
      if (atomicAdd(args.totals + i, count) + count == args.size) args.is_idle()[i / RADIX] = 1;
    } else if (count) {
      atomicAdd(args.totals + i, count);
    }
  }
}

KERNEL(sort_alone, Arguments) {
  Shared& shared = shared_memory<Shared>();
  u32* const counters = shared.counters.as<u32>();
  const Bits any_key = args.keys[0];
  clear_counters(shared);
  __syncthreads();
  ROLLED for (int first = 0; first < args.size; first += TILE) count_tile<false, true>({args, 0, ALL_PASSES}, first, counters);
  __syncthreads();
  const bool has_two_tiles = args.size > TILE;  // a lone tile works its places out itself
  for (u32 i = threadIdx.x; has_two_tiles && i < PASSES * RADIX; i += THREADS) args.totals[i] = counters[i];
  const PassMask needed = needed_passes([&](int number) { return counters[number * RADIX + digit_of(any_key, number)] == args.size; });
  ROLLED for (PassMask left = needed; left; left &= left - 1) {
    __syncthreads();
    const Pass pass(args, lowest_bit(left), needed);
    u32 places[OWNED] = {};
    if (has_two_tiles) digit_starts(pass, places, shared);
    ROLLED for (int tile = 0; tile * TILE < args.size; ++tile) {
      clear_counters(shared);
      __syncthreads();
      sort_tile<false, false>(pass, tile, places, shared);
    }
  }
}

#if IS_MULTI_PASS
// A warp takes a digit, and turns the spans' counts of it into the items in earlier spans.
KERNEL(scan_spans, Arguments) {
  const u32 digit = blockIdx.x * WARPS + warp_index(), spans = (args.size - 1) / args.span + 1;
  if (digit >= RADIX) return;
  u32 total = 0;
  for (u32 span = lane_index(); span - lane_index() < spans; span += WARP_SIZE) {
    const u32 count = span < spans ? args.places[span * RADIX + digit] : 0, inclusive = warp_inclusive_scan<Count>(count);
    if (span < spans) args.places[span * RADIX + digit] = total + inclusive - count;
    total += from_lane(inclusive, WARP_SIZE - 1);
  }
  if (lane_index() == 0) args.totals[args.pass * RADIX + digit] = total;
}

KERNEL(sort_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const Pass pass(args, args.pass, ALL_PASSES);
  u32 places[OWNED] = {};
  digit_starts(pass, places, shared);
  for_owned_digits([&](int i, u32 digit) { places[i] += args.places[blockIdx.x * RADIX + digit]; });
  const i64 first = blockIdx.x * args.span, end = lesser(first + args.span, args.size);
  ROLLED for (int tile = first / TILE; i64(tile) * TILE < end; ++tile) sort_any_tile(pass, tile, places, shared);
}
#else
KERNEL(sort_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  const PassMask needed = needed_passes([&](int number) { return args.is_idle()[number]; });
  if (!(needed >> args.pass & 1)) return;
  const Pass pass(args, args.pass, needed);
  // Numbering tiles as they start means that a tile waits only for running ones.
  const int tile = turn_of_block(args.started_tiles() + args.pass, *shared.tile.as<u32>());
  u32 places[OWNED] = {};
  if (tile == 0) digit_starts(pass, places, shared);
  sort_any_tile(pass, tile, places, shared);
}
#endif
