// Top-k for a k that outgrows shared memory. Radix select narrows a cut until little more than k items reach it, those
// are copied out with equal keys in their order, and a stable radix sort, lowest digit first, writes the best k.
#include "spans.cuh"
#include "include/places.cuh"

struct Books {
  u32 digits[RADIX];  // a histogram, or for each digit the way from a place in the ordered tile to one in the row
  ScanStorage<u32> scan;
  Cut cut;
};

// Only the sort is launched with more than the books.
struct Shared {
  Books books;
  u32 counters[WARPS][RADIX];
  u32 places[TILE];
  Bits distances[TILE];
};

DEVICE u32 sum_of_earlier_threads(u32 mine, Books& books) {
  const u32 before = block_scan<Count>(mine, books.scan).before;
  __syncthreads();
  return before;
}

DEVICE i64 side_of(const Span& span, int pass) { return (pass % 2 * span.args.rows + span.slot) * span.args.room; }

// --- The select

DEVICE int select_shift(int step) { return (PASSES_OF_KEY - 1 - step) * BITS_PER_PASS; }
DEVICE bool fits(Cut cut, const Arguments& args) { return cut.nearer.total + cut.inside.total <= args.room; }

// The cut after the steps before this launch's. It also gives `span` its share of the row.
DEVICE Cut latest_cut(Span& span, Books& books) {
  const Arguments& args = span.args;
  const u32 valid = args.batch.valid_items(span.number), k = args.batch.k;
  span.share(valid);
  const Cut cut = args.step ? args.cuts[blockIdx.x] : Cut{0, BEST_KEY, {}, {span.begin, valid}};
  if (!args.step && threadIdx.x == 0) args.cuts[blockIdx.x] = cut;
  if (!args.step || fits(cut, args)) return cut;

  const Tally inside = span.tally(args.step - 1);
  const u32 before = cut.nearer.before + sum_of_earlier_threads(inside.before, books);
  const u32 total = cut.nearer.total + sum_of_earlier_threads(inside.total, books);
  if (total < k && k <= total + inside.total) {
    const Order size = Order(1) << select_shift(args.step - 1);
    books.cut = args.cuts[blockIdx.x] = {cut.low + threadIdx.x * size, size - 1, {before, total}, inside};
  }
  __syncthreads();
  return books.cut;
}

KERNEL(narrow_cut, Arguments) {
  Books& books = shared_memory<Shared>().books;
  Span span(args);
  const Cut cut = latest_cut(span, books);
  if (fits(cut, args)) return;
  const Input<Bits> row = args.batch.row(span.number);
  const int shift = select_shift(args.step);
  span.publish(args.step, span.count(row.data, STRIDED_INPUT ? row.stride : 1, books.digits, [&](Bits item, bool exists) {
    const Order beyond_low = distance_of(item) - cut.low;
    if (exists && beyond_low <= cut.width) atomicAdd(books.digits + u32(beyond_low >> shift), 1u);
  }));
}

DEVICE u32 earlier_lanes(LaneMask lanes) { return count_bits(LaneMask(lanes & ((LaneMask(1) << lane_index()) - 1))); }

// Items nearer than the cut go first, and then those inside it. If the latter do not fit they all tie, so the first win.
KERNEL(keep_items, Arguments) {
  static_assert(TILE < 1 << 16, "two counts of a tile share a word");
  Books& books = shared_memory<Shared>().books;
  const Batch& batch = args.batch;
  Span span(args);
  const Cut cut = latest_cut(span, books);
  const Input<Bits> row = batch.row(span.number);
  const u32 kept = fits(cut, args) ? cut.nearer.total + cut.inside.total : batch.k;
  if (span.part == 0 && threadIdx.x == 0) args.kept()[span.slot] = kept;
  ROLLED for (i64 slot = i64(kept) + span.part * THREADS + threadIdx.x; slot < batch.k; slot += span.parts * THREADS) {
    batch.write(row, span.number * batch.k + slot, -1);
  }

  Bits* const distances = args.distances() + side_of(span, 0);
  u32* const places = args.places() + side_of(span, 0);
  u32 next_nearer = cut.nearer.before, next_inside = cut.nearer.total + cut.inside.before;
  ROLLED for (u32 tile = span.begin; tile < span.end; tile += TILE) {
    const u32 first = tile + position<Pattern::WARP_STRIPED>(0);
    const int left = span.end - first;
    const Input<Bits> mine = row.from(first);
    Order held[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) held[i] = i * WARP_SIZE < left ? mine[i * WARP_SIZE] : 0;
    u32 reached = 0, nearer = 0;  // a bit for each item
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      held[i] = distance_of(held[i]);
      reached |= u32(i * WARP_SIZE < left && held[i] <= cut.low + cut.width) << i;
      nearer |= u32(held[i] < cut.low) << i;
    }
    nearer &= reached;
    const Scanned<u32> both = block_scan<Count>(count_bits(nearer) << 16 | count_bits(reached ^ nearer), books.scan);
    const u32 earlier_warps = from_lane(both.before, 0);
    u32 to_nearer = next_nearer + (earlier_warps >> 16), to_inside = next_inside + u16(earlier_warps);
    next_nearer += both.total >> 16, next_inside += u16(both.total);
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      const LaneMask all = ballot(reached >> i & 1);
      if (!all) continue;
      const bool is_nearer = nearer >> i & 1;
      const LaneMask near = ballot(is_nearer);
      const u32 to = (is_nearer ? to_nearer : to_inside) + earlier_lanes(is_nearer ? near : all ^ near);
      if ((reached >> i & 1) && to < kept) distances[to] = held[i], places[to] = u32(batch.length) - first - i * WARP_SIZE;
      to_nearer += count_bits(near), to_inside += count_bits(LaneMask(all ^ near));
    }
    __syncthreads();
  }
}

// --- The sort

DEVICE u32 digit_of(Order distance, int pass) { return u32(distance >> pass * BITS_PER_PASS) % RADIX; }

DEVICE u32 count_kept(const Span& span, int pass, Books& books) {
  return span.count(span.args.distances() + side_of(span, pass), 1, books.digits, [&](Bits distance, bool exists) {
    if (exists) atomicAdd(books.digits + digit_of(distance, pass), 1u);
  });
}

// Leaves `valid` items in shared memory in the order of their digits. `next` is where this thread's digit goes in the row.
DEVICE void order_tile(const Bits* distances, const u32* places, int valid, int pass, int zero, u32& next, Shared& shared) {
  // All warps share a short tile. Slots past its end get the last digit, and so stay last.
  const int steps = (valid - 1) / THREADS + 1, first = warp_index() * steps * WARP_SIZE + lane_index();
  const int left = lesser(valid - first, steps * WARP_SIZE);
  Order held[ITEMS];
  u32 held_places[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) held[i] = i * WARP_SIZE < left ? distances[first + i * WARP_SIZE] : Bits(BEST_KEY);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) held_places[i] = i * WARP_SIZE < left ? places[first + i * WARP_SIZE] : 0;
#pragma unroll
  for (int warp = 0; warp < WARPS; ++warp) shared.counters[warp][threadIdx.x] = 0;
  __syncthreads();
  u32* const of_warp = shared.counters[warp_index()];
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (i < steps) atomicAdd(of_warp + digit_of(held[i], pass), 1u);
  }
  __syncthreads();

  u32 count = 0;
#pragma unroll
  for (int warp = 0; warp < WARPS; ++warp) count += shared.counters[warp][threadIdx.x];
  u32 start = block_scan<Count>(count, shared.books.scan).before;
  shared.books.digits[threadIdx.x] = next - start;
  next += count;
#pragma unroll
  for (int warp = 0; warp < WARPS; ++warp) {
    const u32 in_warp = shared.counters[warp][threadIdx.x];
    shared.counters[warp][threadIdx.x] = start;
    start += in_warp;
  }
  __syncthreads();

  pass = from_lane(pass, 0);  // the same, but now the compiler does not hold every digit in a register
  const PlaceTaker taker(zero);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (i >= steps) break;
    const u32 to = taker.take(of_warp, digit_of(held[i], pass));
    shared.distances[to] = held[i], shared.places[to] = held_places[i];
  }
  __syncthreads();
}

// `stays`: the row is one tile of one block, and so stays in shared memory between passes.
DEVICE void sort_span(const Span& span, int pass, Tally tally, bool stays, Shared& shared) {
  const Arguments& args = span.args;
  const Batch& batch = args.batch;
  u32 next = stays ? 0 : sum_of_earlier_threads(tally.total, shared.books) + tally.before;
  ROLLED for (u32 tile = span.begin; tile < span.end; tile += TILE) {
    const int valid = lesser<u32>(span.end - tile, TILE);
    const i64 from = side_of(span, pass) + tile;
    const bool is_here = stays && pass;
    order_tile(is_here ? shared.distances : args.distances() + from, is_here ? shared.places : args.places() + from, valid, pass,
               args.step >> 32, next, shared);
    const auto destination = [&](int at) { return (stays ? 0 : shared.books.digits[digit_of(shared.distances[at], pass)]) + at; };
    if (pass + 1 < PASSES_OF_KEY) {
      if (stays) return;
      Bits* const distances = args.distances() + side_of(span, pass + 1);
      u32* const places = args.places() + side_of(span, pass + 1);
#pragma unroll 4
      for (int at = threadIdx.x; at < valid; at += THREADS) {
        const u32 to = destination(at), place = shared.places[at];
        distances[to] = shared.distances[at], places[to] = place;
      }
      continue;
    }
    const Input<Bits> row = batch.row(span.number);
    for (int at = threadIdx.x; at < valid; at += THREADS) {
      const u32 to = destination(at);
      if (to < batch.k) batch.write(row, span.number * batch.k + to, Rank{shared.places[at], shared.distances[at] ^ BEST_KEY});
    }
  }
}

KERNEL(count_spans, Arguments) {
  Span span(args);
  span.share(args.kept()[span.slot]);
  span.publish(args.step, count_kept(span, args.step - PASSES_OF_KEY, shared_memory<Shared>().books));
}

// A block that has a whole row counts for itself, and makes every pass in one launch.
KERNEL(sort_spans, Arguments) {
  Shared& shared = shared_memory<Shared>();
  Span span(args);
  span.share(args.kept()[span.slot]);
  const bool alone = span.parts == 1, stays = alone && span.end <= TILE;
  ROLLED for (int pass = args.step - PASSES_OF_KEY; pass < PASSES_OF_KEY; ++pass) {
    const Tally tally = alone ? Tally{0, stays ? 0 : count_kept(span, pass, shared.books)} : span.tally(args.step);
    sort_span(span, pass, tally, stays, shared);
    if (!alone) return;
    __syncthreads();
  }
}
