// Top-k from a guessed bound. A sample of the row gives a rank that a little more than k items should reach, one read
// gathers those in shared memory, and a bucket sort picks and orders the best. The idea of the guess is from GVR in
// TensorRT-LLM. A guess too low is raised whenever the buffer fills, and one too high costs a second read.
// A long row is split over blocks, which all guess alike, and a second launch sorts what they gathered.
#include "bucket_sort.cuh"
#include "sieve.cuh"

constexpr u32 SAMPLE_ONE_IN = 32;
constexpr u32 MOST_SAMPLED = lesser<u32>((2 * CAPACITY - 1) / THREADS + 1, 32);  // by one thread
constexpr u32 NEIGHBOURS = 4;  // sampled together: more would waste less of a cache line, but would often be alike

struct Arguments {
  Batch batch;
  i64 parts, part;  // blocks a row, and items a block
  Rank* gathered;   // when rows are split: a whole buffer's room for each block, then how much of it each filled

  DEVICE u32* counts() const { return reinterpret_cast<u32*>(gathered + batch.rows * parts * CAPACITY); }
};

struct Shared {
  BucketSort sort;
  u32 part_starts[THREADS + 1];  // past the last part, the total
  u32 filled;
};

// A block's search of one row.
struct SampledSearch : Shortlist {
  Shared& shared;
  const Batch& batch;
  const i64 number;
  const Input<Bits> row;
  const u32 valid, k;
  u32 count = 0;

  DEVICE SampledSearch(Shared& shared, const Batch& batch, u32 number)
      : Shortlist{shared.sort.ranks, &shared.filled, CAPACITY, {}}, shared(shared), batch(batch), number(number),
        row(batch.row(number)), valid(batch.valid_items(number)), k(batch.k) {}

  DEVICE void raise_bound_to(u32 nth) {
    shared.sort.keep_best(count, nth, batch);
    bound = shared.sort.ranks[nth - 1];
  }

  // The row is cut into equal stretches, with NEIGHBOURS items sampled from each. A thread offers the best that it saw.
  DEVICE void offer_sample(u32 items, u32 stretch) {
    const u32 group = threadIdx.x / NEIGHBOURS, gap = THREADS / NEIGHBOURS * stretch;
    const u32 jitter = u64(group * 2654435761u) * (stretch / NEIGHBOURS) >> 32;  // so that no period in the row lines up
    const u32 first = group * stretch + jitter * NEIGHBOURS + threadIdx.x % NEIGHBOURS;
    Bits sample[MOST_SAMPLED];
#pragma unroll
    for (u32 i = 0; i < MOST_SAMPLED; ++i) sample[i] = i < items ? row[first + i * gap] : 0;
    Order best = 0;
    u32 which = 0;
#pragma unroll
    for (u32 i = 0; i < MOST_SAMPLED && i < items; ++i) {
      if (key_of(sample[i]) > best) best = key_of(sample[i]), which = i;
    }
    if (threadIdx.x < CAPACITY) shared.sort.ranks[threadIdx.x] = {u32(batch.length) - (first + which * gap), best};
    __syncthreads();
  }

  DEVICE void guess() {
    if (valid <= greater<u32>(CAPACITY, 2 * THREADS)) return;
    const u32 items = lesser((valid / SAMPLE_ONE_IN + CAPACITY / 4) / THREADS + 1, MOST_SAMPLED);
    offer_sample(items, valid / (items * THREADS / NEIGHBOURS));
    count = lesser<u32>(THREADS, CAPACITY);
    // How many threads should have met one of the best k, and a margin that fails about one row in 100,000.
    const float each = float(k) * items / valid, expected = count * each / (1 + each / 2);
    const u32 nth = u32(expected + 4.2f * sqrtf(expected)) + 4;
    if (nth <= lesser(count, MOST_WANTED)) raise_bound_to(nth);
  }

  template <class Source> DEVICE void gather(Source source) {
    for (u32 kept = 0;; kept = k) {
      __syncthreads();
      if (threadIdx.x == 0) shared.filled = kept;
      __syncthreads();
      const bool full = any_in_block(!source.drain(*this), shared.sort.scan);
      count = lesser(shared.filled, CAPACITY);
      if (threadIdx.x == 0) batch.record(CANDIDATES, count - kept);
      if (!full) return;
      raise_bound_to(k);
    }
  }

  DEVICE void finish() {
    if (count < lesser(k, valid)) {
      bound = {};
      gather(RowPart(row, 0, valid));
    }
    shared.sort.keep_best(count, k, batch);
    ROLLED for (u32 i = threadIdx.x; i < k; i += THREADS) {
      batch.write(row, number * k + i, i < count ? shared.sort.ranks[i] : Rank{});
    }
  }
};

// What the blocks of a split row gathered, as one sequence.
struct Gathered {
  static constexpr int IN_FLIGHT = lesser<int>((CAPACITY - 1) / THREADS + 1, 8);
  const Rank* ranks;
  const u32* starts;
  u32 parts, total, next;

  DEVICE void fetch(Rank (&fetched)[IN_FLIGHT]) const {
    u32 part[IN_FLIGHT] = {};
    ROLLED for (u32 step = 1 << bit_width(parts - 1) >> 1; step; step /= 2) {
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) {
        part[i] += starts[lesser<u32>(part[i] + step, THREADS)] <= next + i * THREADS ? step : 0;
      }
    }
#pragma unroll
    for (int i = 0; i < IN_FLIGHT; ++i) {
      const u32 at = next + i * THREADS;
      fetched[i] = at < total ? ranks[part[i] * CAPACITY + at - starts[part[i]]] : Rank{};
    }
  }

  DEVICE bool drain(Shortlist& list) {
    for (bool room = true; next < total;) {
      Rank fetched[IN_FLIGHT];
      fetch(fetched);
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; ++i) {
        room = room && (next >= total || list.offer(fetched[i]));
        if (room) next += THREADS;
      }
      if (!room) return false;
    }
    return true;
  }
};

KERNEL(sift_rows, Arguments) {
  SampledSearch list(shared_memory<Shared>(), args.batch, blockIdx.x / u32(args.parts));
  const u32 begin = blockIdx.x % u32(args.parts) * args.part;
  list.guess();
  list.gather(RowPart(list.row, begin, lesser<u32>(begin + args.part, list.valid)));
  if (args.parts == 1) return list.finish();

  ROLLED for (u32 i = threadIdx.x; i < list.count; i += THREADS) {
    args.gathered[blockIdx.x * CAPACITY + i] = list.ranks[i];
  }
  if (threadIdx.x == 0) args.counts()[blockIdx.x] = list.count;
}

KERNEL(sort_gathered, Arguments) {
  const u32 parts = args.parts, first = blockIdx.x * parts, mine = threadIdx.x < parts ? args.counts()[first + threadIdx.x] : 0;
  Shared& shared = shared_memory<Shared>();
  const Scanned<u32> scanned = block_scan<Count>(mine, shared.sort.scan);
  shared.part_starts[threadIdx.x] = scanned.before;
  if (threadIdx.x == 0) shared.part_starts[THREADS] = scanned.total;
  SampledSearch list(shared, args.batch, blockIdx.x);
  list.gather(Gathered{args.gathered + first * CAPACITY, shared.part_starts, parts, scanned.total, threadIdx.x});
  list.finish();
}
