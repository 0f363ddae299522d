// Top-k for a k that outgrows shared memory: radix select over the row itself, then a merge sort.
// It needs no scratch: each 64-bit slot of the result's indices holds two 32-bit ones, and the sort goes between them.
#include "radix_select.cuh"

struct Arguments {
  Batch batch;
  i64 width;  // of the runs that are sorted so far
  i64 side;   // which half of each slot holds them
};

DEVICE u32* slots_of(const Batch& batch, i64 number) { return reinterpret_cast<u32*>(batch.indices + number * batch.k); }

KERNEL(collect_rows, Arguments) {
  const Batch& batch = args.batch;
  const Team team(shared_memory<SelectStorage>(), 1, batch.trace);
  const Input<Bits> row = batch.row(blockIdx.x);
  const u32 valid = batch.valid_items(blockIdx.x);
  const Rank bound = team.select(valid, batch.k, batch.k, batch.place_bits(), [&](u32 i) { return batch.rank(row, i); });
  u32* slots = slots_of(batch, blockIdx.x);
  for (u32 i = threadIdx.x; i < valid; i += THREADS) {
    if (!bound.beats(batch.rank(row, i))) slots[2 * i64(atomicAdd(&team.tally().gathered, 1u))] = i;
  }
}

// Calls visit(row number, slot, filled slots of that row) for this thread's share of all result slots.
template <class Visit> DEVICE void for_each_slot(const Batch& batch, Visit visit) {
  for (i64 at = i64(blockIdx.x) * THREADS + threadIdx.x; at < batch.rows * batch.k; at += i64(gridDim.x) * THREADS) {
    const i64 number = at / batch.k;
    visit(number, at - number * batch.k, lesser<i64>(batch.k, batch.valid_items(number)));
  }
}

KERNEL(merge_runs, Arguments) {
  const Batch& batch = args.batch;
  for_each_slot(batch, [&](i64 number, i64 slot, i64 filled) {
    if (slot >= filled) return;
    const Input<Bits> row = batch.row(number);
    u32* slots = slots_of(batch, number);
    const u32* from = slots + args.side;
    const i64 to = merged_position(slot, args.width, filled, [&](i64 i) { return batch.rank(row, from[2 * i]); });
    slots[2 * to + 1 - args.side] = from[2 * slot];
  });
}

KERNEL(write_results, Arguments) {
  const Batch& batch = args.batch;
  for_each_slot(batch, [&](i64 number, i64 slot, i64 filled) {
    const int index = slot < filled ? int(slots_of(batch, number)[2 * slot + args.side]) : -1;
    batch.write(batch.row(number), number * batch.k + slot, index);
  });
}
