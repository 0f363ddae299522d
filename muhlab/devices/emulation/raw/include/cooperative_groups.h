// The thread block. The other groups are only declared, so that a source may hold them beside the kernel that is run.
#pragma once

namespace cooperative_groups {

struct thread_group {
  static EMULATED void sync(int line = __builtin_LINE()) { __syncthreads(line); }
  static EMULATED unsigned thread_rank() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
  static EMULATED unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static EMULATED unsigned num_threads() { return size(); }
};

struct thread_block : thread_group {
  static EMULATED dim3 group_index() { return blockIdx; }
  static EMULATED dim3 thread_index() { return threadIdx; }
  static EMULATED dim3 group_dim() { return blockDim; }
  static EMULATED dim3 dim_threads() { return blockDim; }
};

EMULATED thread_block this_thread_block() { return {}; }
EMULATED void sync(const thread_group&, int line = __builtin_LINE()) { __syncthreads(line); }
EMULATED void synchronize(const thread_group&, int line = __builtin_LINE()) { __syncthreads(line); }

struct other_group : thread_group {
  unsigned meta_group_rank() const, meta_group_size() const, block_rank() const, num_blocks() const;
  unsigned any(int) const, all(int) const, ballot(int) const;
  template <class T> T shfl(T, int) const;
  template <class T> T shfl_up(T, int) const;
  template <class T> T shfl_down(T, int) const;
  template <class T> T shfl_xor(T, int) const;
};
template <unsigned Size, class Parent = void> using thread_block_tile = other_group;
using coalesced_group = other_group;
using grid_group = other_group;
template <unsigned Size = 1024> struct block_tile_memory {};
template <unsigned Size> EMULATED thread_block this_thread_block(block_tile_memory<Size>&) { return {}; }

template <unsigned Size = 0, class... T> EMULATED other_group tiled_partition(T...) { EMULATOR_LACKS(tiled_partition); }
EMULATED other_group coalesced_threads() { EMULATOR_LACKS(coalesced_threads); }
EMULATED other_group this_grid() { EMULATOR_LACKS(this_grid); }

#define COLLECTIVE(name) template <class T, class... Rest> EMULATED T name(const thread_group&, T, Rest...) { EMULATOR_LACKS(name); }
COLLECTIVE(reduce) COLLECTIVE(inclusive_scan) COLLECTIVE(exclusive_scan)
#undef COLLECTIVE
template <class T> struct plus {};
template <class T> struct less {};
template <class T> struct greater {};

}  // namespace cooperative_groups
