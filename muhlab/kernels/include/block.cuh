// The block-wide scan, by the policy's algorithm.
#pragma once
#include "warp.cuh"

enum class BlockScanAlgorithm { RAKING, RAKING_MEMOIZE, WARP_SCANS };

constexpr int THREADS = THREADS_PER_BLOCK, WARPS = THREADS / WARP_SIZE;
static_assert(THREADS % WARP_SIZE == 0, "whole warps only");

constexpr bool RAKING = SCAN_ALGORITHM != BlockScanAlgorithm::WARP_SCANS;
template <class T> using ScanStorage = Storage<(RAKING ? THREADS + 1 : WARPS) * sizeof(T)>;

template <class T> struct Scanned { T before, total; };

// Every warp scans its own lanes, then every thread adds up the earlier warps.
template <class Op, class T> DEVICE Scanned<T> scan_by_warps(T value, T* warp_totals) {
  const T inclusive = warp_inclusive_scan<Op>(value), within_warp = exclusive_from_inclusive<Op>(inclusive);
  if (lane_index() == WARP_SIZE - 1) warp_totals[warp_index()] = inclusive;
  __syncthreads();
  if (sizeof(T) > 4 && WARPS > 4 && WARPS <= WARP_SIZE) {  // fewer instructions: a lane takes each warp's total
    const T running = warp_inclusive_scan<Op, WARPS>(warp_totals[lesser(lane_index(), WARPS - 1)]);
    const T before = from_lane(running, warp_index() - 1);
    return {warp_index() ? Op::combine(before, within_warp) : within_warp, from_lane(running, WARPS - 1)};
  }
  T before = Op::identity(), total = warp_totals[0];
#pragma unroll
  for (int warp = 1; warp < WARPS; ++warp) {
    if (warp == warp_index()) before = total;
    total = Op::combine(total, warp_totals[warp]);
  }
  return {Op::combine(before, within_warp), total};
}

// The first warp does all the work, a strip of values to a lane. Memoizing keeps the strip in registers.
template <class Op, class T> DEVICE Scanned<T> scan_by_raking(T value, T* values) {
  values[threadIdx.x] = value;
  __syncthreads();
  if (warp_index() == 0) {
    T* strip = values + lane_index() * WARPS;
    T memo[WARPS], running = Op::identity();
#pragma unroll
    for (int i = 0; i < WARPS; ++i) running = Op::combine(running, memo[i] = strip[i]);
    const T inclusive = warp_inclusive_scan<Op>(running);
    if (lane_index() == WARP_SIZE - 1) values[THREADS] = inclusive;
    running = exclusive_from_inclusive<Op>(inclusive);
#pragma unroll
    for (int i = 0; i < WARPS; ++i) {
      const T item = SCAN_ALGORITHM == BlockScanAlgorithm::RAKING_MEMOIZE ? memo[i] : strip[i];
      strip[i] = running;
      running = Op::combine(running, item);
    }
  }
  __syncthreads();
  return {values[threadIdx.x], values[THREADS]};
}

// Gives each thread the earlier threads' values combined, and all of them. Needs a barrier before `storage` is reused.
template <class Op, int Bytes> DEVICE Scanned<typename Op::T> block_scan(typename Op::T value, Storage<Bytes>& storage) {
  using T = typename Op::T;
  static_assert(sizeof(storage) >= sizeof(ScanStorage<T>), "storage is too small for this type");
  return RAKING ? scan_by_raking<Op>(value, storage.template as<T>()) : scan_by_warps<Op>(value, storage.template as<T>());
}
