// Counts the blocks whose items all lie between their bounds. Counting the right ones means that a launch
// which did nothing cannot pass.
#include "include/tile.cuh"
#include "include/types.cuh"

using Element = ELEMENT_TYPE;
using Bits = Element::Bits;

struct Arguments {
  const Bits *got, *least, *most;
  i64 size;
  u32* right_blocks;
};

KERNEL(count_right_blocks, Arguments) {
  bool wrong = false;
  for (int i = 0; i < ITEMS; ++i) {
    const i64 at = i64(blockIdx.x) * TILE + position<Pattern::BLOCK_STRIPED>(i);
    if (at >= args.size) break;
    const auto order = Element::order(args.got[at]);
    wrong |= order < Element::order(args.least[at]) || order > Element::order(args.most[at]);
  }
  if (!any_in_block(wrong, shared_memory<Storage<sizeof(u32)>>()) && threadIdx.x == 0) atomicAdd(args.right_blocks, 1u);
}
