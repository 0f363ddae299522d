// Plain streaming kernels for measuring: a copy, which is the roof, and a read, which flushes the L2 cache.
#include "include/tile.cuh"

using T = Word<WORD_BYTES>;

struct Arguments {
  T* from;
  T* to;
  i64 words;
};

DEVICE i64 word_index(int i) { return i64(blockIdx.x) * TILE + position<Pattern::BLOCK_STRIPED>(i); }

DEVICE void fetch(const Arguments& args, T (&words)[ITEMS]) {
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) words[i] = word_index(i) < args.words ? args.from[word_index(i)] : T{};
}

// Odd, scrambled numbers: zeros can move faster than real data.
KERNEL(fill_words, Arguments) {
  for (int i = 0; i < ITEMS; ++i) {
    Array<u32, WORD_BYTES / 4> word;
    for (int part = 0; part < WORD_BYTES / 4; ++part) word.at[part] = u32(4 * word_index(i) + part) * 2654435761u | 1;
    if (word_index(i) < args.words) args.to[word_index(i)] = bit_cast<T>(word);
  }
}

KERNEL(copy_words, Arguments) {
  T words[ITEMS];
  fetch(args, words);
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    if (word_index(i) < args.words) args.to[word_index(i)] = words[i];
  }
}

// Reading leaves no dirty lines for the next kernel to write back. The store keeps the loads alive and never happens.
KERNEL(read_words, Arguments) {
  T words[ITEMS];
  fetch(args, words);
  u32 seen = 0;
#pragma unroll
  for (int i = 0; i < ITEMS; ++i) {
    for (u32 part : bit_cast<Array<u32, WORD_BYTES / 4>>(words[i]).at) seen |= part;
  }
  if (seen == 2) *args.to = T{};
}
