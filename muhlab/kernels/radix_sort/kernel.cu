// Radix sort, lowest digit first. A pass orders each tile by its digit in shared memory, and writes it behind the items
// of earlier tiles. Onesweep (Adinets and Merrill, 2022) counts all digits in one read, and learns those places by
// look-back. The multi-pass form counts before every pass, and gives each block a span of tiles, so that none waits.
// In either form, one block does all of that for a tile or two, since launches would take longer than the work.
#include "digits.cuh"
#include "include/places.cuh"

static_assert(TILE <= 1 << 16, "places within a tile are 16 bits");

constexpr int WINDOW = 4;  // earlier tiles read at once, since each read waits for L2

// One word says it all, so a stale one only looks unpublished: 0 for nothing yet, a tile's own count plus one, or this
// bit and the place where the next tile's items go.
constexpr u32 RESOLVED = 1u << 31;

struct Arguments {
  Input<Bits> keys;
  Input<ValueBits> values;
  Bits* sorted_keys;
  ValueBits* sorted_values;
  i64 size, pass;
  i64 span;     // items a block, where a block takes several tiles
  u32* totals;  // of each digit in each pass; then each pass's count of started tiles
  u32* places;  // for each digit: a look-back word a tile, or in multi-pass the items in earlier spans
  u32* next_places;  // the next pass's look-back words, which this one clears
  volatile u32* fault;
  Bits* other_keys;  // where the second pass writes, if one launch makes them all
  ValueBits* other_values;
};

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
DEVICE void digit_starts(const Arguments& args, u32 (&starts)[OWNED], Shared& shared) {
  for_owned_digits([&](int i, u32 digit) { starts[i] = args.totals[args.pass * RADIX + digit]; });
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
template <bool Whole> DEVICE void fetch_values(const Arguments& args, i64 first, int valid, ValueBits (&values)[ITEMS]) {
  if (!INDICES || args.pass) return fetch_in_warp_order<Whole>(args.values.from(first), valid, values);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) values[i] = first + position<Pattern::WARP_STRIPED>(i);
}

DEVICE void write_value(const Arguments& args, u32 to, ValueBits value) {
  if (INDICES && args.pass == PASSES - 1) reinterpret_cast<u64*>(args.sorted_values)[to] = value;
  else args.sorted_values[to] = value;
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
DEVICE void sort_tile(const Arguments& args, int tile, u32 (&places)[OWNED], Shared& shared) {
  const i64 first = i64(tile) * TILE;
  const int valid = Whole ? TILE : lesser<i64>(args.size - first, TILE);
  int pass = args.pass;
  u32* const counters = shared.counters.as<u32>();
  u32* const of_warp = counters + warp_index() * RADIX;
  volatile u32* const own_words = args.places + i64(tile) * RADIX;

  Bits keys[ITEMS];
  // Slots past the end take the last digit, and so stay last.
  const auto digit_at = [&](int i) { return is_held<Whole>(i, valid) ? digit_of(keys[i], pass) : RADIX - 1; };
  fetch_in_warp_order<Whole>(args.keys.from(first), valid, keys);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) atomicAdd(of_warp + digit_at(i), 1u);
  __syncthreads();

  u32 counts[OWNED] = {}, starts[OWNED] = {};
  for_owned_digits([&](int i, u32 digit) {
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) counts[i] += counters[warp * RADIX + digit];
    starts[i] = counts[i];
    if (LooksBack && Whole) own_words[digit] = tile ? counts[i] + 1 : RESOLVED | (places[i] + counts[i]);
    if (LooksBack && Whole) fence_polled_words();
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

  pass = from_lane(pass, 0);  // the same, but now the compiler works the digits out again and does not hold them all
  const PlaceTaker taker(args.pass >> 32);
  u32 taken[(ITEMS + 1) / 2] = {};  // two places to a register
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    const u32 place = taker.take(of_warp, digit_at(i));
    shared.keys.as<Bits>()[place] = keys[i];
    taken[i / 2] += place << i % 2 * 16;
    // This adds 0. Without it, the compiler takes all of a tile's votes first in this form, and spills their results.
    if (!LooksBack && i % 2) pass += place >> 31;
  }
  // They arrive in the registers that the keys have left: during the look-back, or if STAGGERED while the keys are written.
  ValueBits values[ITEMS];
  if (VALUE_BYTES && !STAGGERED) fetch_values<Whole>(args, first, valid, values);

  for_owned_digits([&](int i, u32 digit) {
    if (LooksBack && tile) {
      places[i] = look_back(args.places + digit, tile, {args.fault, 0});
      if (Whole) own_words[digit] = RESOLVED | (places[i] + counts[i]);
      if (Whole) fence_polled_words();
    }
    if (LooksBack && pass + 1 < PASSES) args.next_places[i64(tile) * RADIX + digit] = 0;
    shared.shifts.as<u32>()[digit] = places[i] - starts[i];
    places[i] += counts[i];
  });
  if (STAGGERED) fetch_values<Whole>(args, first, valid, values);
  ValueBits* const ordered_values = STAGGERED ? shared.keys.as<ValueBits>() : shared.values.as<ValueBits>();
  const auto order_values = [&] {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) ordered_values[u16(taken[i / 2] >> i % 2 * 16)] = values[i];
  };
  if (VALUE_BYTES && !STAGGERED) order_values();
  __syncthreads();

  for_own_places<Whole>(valid, [&](int at) {
    const Bits key = shared.keys.as<Bits>()[at];
    const u32 digit = digit_of(key, pass), to = shared.shifts.as<u32>()[digit] + at;
    args.sorted_keys[to] = key;
    if (STAGGERED) shared.values.as<Digit>()[at] = digit;
    else if (VALUE_BYTES) write_value(args, to, ordered_values[at]);
  });
  if (!STAGGERED) return;
  __syncthreads();
  order_values();
  __syncthreads();
  for_own_places<Whole>(valid, [&](int at) {
    write_value(args, shared.shifts.as<u32>()[shared.values.as<Digit>()[at]] + at, ordered_values[at]);
  });
}

DEVICE void sort_any_tile(const Arguments& args, int tile, u32 (&places)[OWNED], Shared& shared) {
  clear_counters(shared);
  __syncthreads();
  if (i64(tile + 1) * TILE <= args.size) sort_tile<true>(args, tile, places, shared);
  else sort_tile<false>(args, tile, places, shared);
}

template <bool Whole, bool AllPasses = !IS_MULTI_PASS> DEVICE void count_tile(const Arguments& args, i64 first, u32* counters) {
  const int valid = Whole ? TILE : args.size - first;
  Bits keys[ITEMS];
  fetch_in_warp_order<Whole>(args.keys.from(first), valid, keys);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (!is_held<Whole>(i, valid)) break;
#pragma unroll
    for (int row = 0; row < (AllPasses ? PASSES : 1); ++row) {
      atomicAdd(counters + row * RADIX + digit_of(keys[i], AllPasses ? row : args.pass), 1u);
    }
  }
}

KERNEL(count_digits, Arguments) {
  Shared& shared = shared_memory<Shared>();
  u32* const counters = shared.counters.as<u32>();
  clear_counters(shared);
  __syncthreads();
  i64 first = blockIdx.x * args.span;
  const i64 end = lesser(first + args.span, args.size);
  if (!IS_MULTI_PASS) {  // the first pass's look-back words
    ROLLED for (i64 i = first / TILE * RADIX + threadIdx.x; i < (end + TILE - 1) / TILE * RADIX; i += THREADS) args.places[i] = 0;
  }
  ROLLED for (; first + TILE <= end; first += TILE) count_tile<true>(args, first, counters);
  if (first < end) count_tile<false>(args, first, counters);
  __syncthreads();
  for (u32 i = threadIdx.x; i < (IS_MULTI_PASS ? 1 : PASSES) * RADIX; i += THREADS) {
    if (IS_MULTI_PASS) args.places[blockIdx.x * RADIX + i] = counters[i];
    else if (counters[i]) atomicAdd(args.totals + i, counters[i]);
  }
}

KERNEL(sort_alone, Arguments) {
  Shared& shared = shared_memory<Shared>();
  u32* const counters = shared.counters.as<u32>();
  Arguments now = args;
  clear_counters(shared);
  __syncthreads();
  ROLLED for (int first = 0; first < now.size; first += TILE) count_tile<false, true>(now, first, counters);
  __syncthreads();
  for (u32 i = threadIdx.x; i < PASSES * RADIX; i += THREADS) now.totals[i] = counters[i];
  __syncthreads();
  ROLLED while (now.pass < PASSES) {
    u32 places[OWNED] = {};
    digit_starts(now, places, shared);
    ROLLED for (int tile = 0; tile * TILE < now.size; ++tile) {
      clear_counters(shared);
      __syncthreads();
      sort_tile<false, false>(now, tile, places, shared);
    }
    __syncthreads();
    const bool is_odd = ++now.pass & 1;
    now.keys = {now.sorted_keys, 1}, now.values = {now.sorted_values, 1};
    now.sorted_keys = is_odd ? args.other_keys : args.sorted_keys;
    now.sorted_values = is_odd ? args.other_values : args.sorted_values;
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
  u32 places[OWNED] = {};
  digit_starts(args, places, shared);
  for_owned_digits([&](int i, u32 digit) { places[i] += args.places[blockIdx.x * RADIX + digit]; });
  const i64 first = blockIdx.x * args.span, end = lesser(first + args.span, args.size);
  ROLLED for (int tile = first / TILE; i64(tile) * TILE < end; ++tile) sort_any_tile(args, tile, places, shared);
}
#else
KERNEL(sort_tiles, Arguments) {
  Shared& shared = shared_memory<Shared>();
  // Numbering tiles as they start means that a tile waits only for running ones.
  const int tile = turn_of_block(args.totals + PASSES * RADIX + args.pass, *shared.tile.as<u32>());
  u32 places[OWNED] = {};
  if (tile == 0) digit_starts(args, places, shared);
  sort_any_tile(args, tile, places, shared);
}
#endif
