// Top-k from a guessed bound. A sample of the row gives a rank that a little more than k items should reach, one read
// gathers those in shared memory, and a bucket sort picks and orders the best. The idea of the guess is from GVR in
// TensorRT-LLM. A guess too low is raised whenever the buffer fills, and one too high costs a second read.
// A long row is split over blocks, which all guess alike, and a second launch sorts what they gathered.
#include "bucket_sort.cuh"
#include "sieve.cuh"
#include "threshold.cuh"

constexpr u32 SAMPLE_ONE_IN = 32;
constexpr u32 MOST_SAMPLED = 32, SAMPLED_AT_ONCE = THREADS < 512 ? 8 : 16;  // by one thread
constexpr u32 NEIGHBOURS = 4;  // sampled together: more would waste less of a cache line, but would often be alike

static_assert(2 * BUFFER_RANKS >= HISTOGRAMS * BYTE_VALUES, "the guess borrows two words a rank");

struct Arguments {
  Batch batch;
  i64 capacity;     // of a block's buffer, in ranks
  i64 parts, part;  // blocks a row, and items a block
  Rank* gathered;   // when rows are split: a whole buffer's room for each block, then how much of it each filled

  DEVICE u32* counts() const { return reinterpret_cast<u32*>(gathered + batch.rows * parts * capacity); }
};

struct Shared {
  u32 part_starts[THREADS + 1];  // past the last part, the total
  u32 filled;
  SortStorage sort;
};

// A block's search of one row.
struct SampledSearch : Shortlist {
  BucketSort sort;
  const Batch& batch;
  const i64 number;
  const Input<Bits> row;
  const u32 valid, k;
  u32 count = 0;

  DEVICE SampledSearch(Shared& shared, const Arguments& args, u32 number)
      : Shortlist{shared.sort.arrays.as<Rank>(), &shared.filled, u32(args.capacity), {}}, sort(shared.sort, capacity),
        batch(args.batch), number(number), row(batch.row(number)), valid(batch.valid_items(number)), k(batch.k) {}

  // The row is cut into equal stretches, with NEIGHBOURS items sampled from each. A thread offers the best that it saw.
  DEVICE void offer_sample(u32 items, u32 stretch) {
    const u32 group = threadIdx.x / NEIGHBOURS, gap = THREADS / NEIGHBOURS * stretch;
    const u32 jitter = u64(group * 2654435761u) * (stretch / NEIGHBOURS) >> 32;  // so that no period in the row lines up
    const u32 first = group * stretch + jitter * NEIGHBOURS + threadIdx.x % NEIGHBOURS;
    Order best = 0;
    u32 which = 0;
    ROLLED for (u32 done = 0; done < items; done += SAMPLED_AT_ONCE) {
      Bits sample[SAMPLED_AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < SAMPLED_AT_ONCE; ++i) sample[i] = done + i < items ? row[first + (done + i) * gap] : 0;
#pragma unroll
      for (u32 i = 0; i < SAMPLED_AT_ONCE && done + i < items; ++i) {
        if (key_of(sample[i]) > best) best = key_of(sample[i]), which = done + i;
      }
    }
    if (threadIdx.x < capacity) ranks[threadIdx.x] = {u32(batch.length) - (first + which * gap), best};
  }

  DEVICE void guess(const RowPart& part) {
    if (valid <= greater<u32>(capacity, 2 * THREADS)) return;
    const u32 most = lesser((2 * capacity - 1) / THREADS + 1, MOST_SAMPLED);
    const u32 items = lesser((valid / SAMPLE_ONE_IN + capacity / 4) / THREADS + 1, most);
    offer_sample(items, valid / (items * THREADS / NEIGHBOURS));
    part.prefetch_start();
    count = lesser<u32>(THREADS, capacity);
    // How many threads should have met one of the best k, and a margin that fails about one row in 100,000.
    const float each = float(k) * items / valid, expected = count * each / (1 + each / 2);
    const u32 nth = u32(expected + 4.2f * sqrtf(expected)) + 4;
    if (nth > lesser(count, capacity / 2)) return;
    // A slightly lower bound spares passes. The sort's hands and starts are idle, and have room for the histograms.
    bound = threshold(ranks, count, nth, nth / 16 + 1, batch.place_bits(), reinterpret_cast<u32*>(sort.hands));
  }

  template <class Source> DEVICE void gather(Source source) {
    for (u32 kept = 0;; kept = k) {
      __syncthreads();
      if (threadIdx.x == 0) *filled = kept;
      __syncthreads();
      const bool full = any_in_block(!source.drain(*this), sort.scan);
      count = lesser(*filled, capacity);
      if (threadIdx.x == 0) batch.record(CANDIDATES, count - kept);
      if (!full) return;
      sort.keep_best(count, k, false, batch);
      bound = ranks[k - 1];
    }
  }

  DEVICE void finish() {
    if (count < lesser(k, valid)) {
      bound = {};
      gather(RowPart(row, 0, valid));
    }
    sort.keep_best(count, k, batch.sorts, batch);
    ROLLED for (u32 i = threadIdx.x; i < k; i += THREADS) {
      batch.write(row, number * k + i, i < count ? ranks[i] : Rank{});
    }
  }
};

// What the blocks of a split row gathered, as one sequence.
struct Gathered {
  const Rank* ranks;
  const u32* starts;
  u32 capacity, parts, total, next;

  template <int InFlight> DEVICE void fetch(Rank (&fetched)[InFlight]) const {
    u32 part[InFlight] = {};
    ROLLED for (u32 step = 1 << bit_width(parts - 1) >> 1; step; step /= 2) {
#pragma unroll
      for (int i = 0; i < InFlight; ++i) {
        part[i] += starts[lesser<u32>(part[i] + step, THREADS)] <= next + i * THREADS ? step : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < InFlight; ++i) {
      const u32 at = next + i * THREADS;
      fetched[i] = at < total ? ranks[part[i] * capacity + at - starts[part[i]]] : Rank{};
    }
  }

  DEVICE bool drain(Shortlist& list) { return total <= 2 * THREADS ? drain_with<2>(list) : drain_with<8>(list); }

  template <int InFlight> DEVICE bool drain_with(Shortlist& list) {
    const bool fits = total <= capacity;
    if (fits && threadIdx.x == 0) *list.filled = total;
    for (bool room = true; next < total;) {
      Rank fetched[InFlight];
      fetch(fetched);
#pragma unroll
      for (int i = 0; i < InFlight; ++i) {
        if (fits && next < total) list.ranks[next] = fetched[i];
        room = room && (fits || next >= total || list.offer(fetched[i]));
        if (room) next += THREADS;
      }
      if (!room) return false;
    }
    return true;
  }
};

KERNEL(sift_rows, Arguments) {
  if (args.parts > 1) let_next_launch_start();
  SampledSearch list(shared_memory<Shared>(), args, blockIdx.x / u32(args.parts));
  const u32 begin = blockIdx.x % u32(args.parts) * args.part;
  const RowPart part(list.row, begin, lesser<u32>(begin + args.part, list.valid));
  list.guess(part);
  list.gather(part);
  if (args.parts == 1) return list.finish();

  ROLLED for (u32 i = threadIdx.x; i < list.count; i += THREADS) {
    args.gathered[blockIdx.x * list.capacity + i] = list.ranks[i];
  }
  if (threadIdx.x == 0) args.counts()[blockIdx.x] = list.count;
}

// The kernels below have few blocks, or whole rows in registers, so RESIDENT_BLOCKS must not limit their registers.
#undef BOUNDS
#define BOUNDS __launch_bounds__(THREADS)

KERNEL(sort_gathered, Arguments) {
  Shared& shared = shared_memory<Shared>();
  SampledSearch list(shared, args, blockIdx.x);
  wait_for_previous_launch();
  const u32 parts = args.parts, first = blockIdx.x * parts, mine = threadIdx.x < parts ? args.counts()[first + threadIdx.x] : 0;
  const Scanned<u32> scanned = block_scan<Count>(mine, shared.sort.scan);
  shared.part_starts[threadIdx.x] = scanned.before;
  if (threadIdx.x == 0) shared.part_starts[THREADS] = scanned.total;
  list.gather(Gathered{args.gathered + first * list.capacity, shared.part_starts, list.capacity, parts, scanned.total, threadIdx.x});
  list.finish();
}

#if SHORT_ROWS
#include "short.cuh"
#endif
