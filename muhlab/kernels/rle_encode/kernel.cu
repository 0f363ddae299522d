// Run-length encode: a run's result is the distance from the last run's end to its own.
#include "include/operators.cuh"
#include "include/tails.cuh"

struct Tally {
  struct T { u32 count, end; };  // `end` is the index just past the last run
  using Inputs = Input<u8>;  // never read
  using Note = u16;  // the tail's position, so both lists are one
  using Result = u32;
  static constexpr int TILE_BYTES = greater<int>(exchange_bytes(LOAD_PATTERN, sizeof(Bits)), TILE * sizeof(u16));

  static DEVICE T identity() { return {0, 0}; }
  static DEVICE T combine(T a, T b) { return {a.count + b.count, greater(a.end, b.end)}; }

  template <class Shared> static DEVICE u16* tails(Shared& shared) { return shared.tile.template as<u16>(); }
  template <class Shared> static DEVICE Note* notes(Shared& shared) { return tails(shared); }

  template <class Arguments, class Shared> static DEVICE T list(const Arguments& args, i64 first, Shared& shared) {
    ItemMask ends = find_tails(args.keys, args.size, first, shared.tile.template as<Bits>());
    const Scanned<u32> scanned = block_scan<Count>(count_bits(ends), shared.scan);
    for (u32 slot = scanned.before; ends; ends &= ends - 1) tails(shared)[slot++] = threadIdx.x * ITEMS + lowest_bit(ends);
    __syncthreads();
    return {scanned.total, scanned.total ? u32(first) + tails(shared)[scanned.total - 1] + 1 : 0};
  }

  static DEVICE Result result(Note tail, Note previous, u32 run, u32 first, T before) {
    return run ? tail - previous : first + tail + 1 - before.end;
  }
};

#include "include/runs.cuh"
