// Moving a tile between global memory and registers. In registers each thread holds ITEMS neighbours.
#pragma once
#include "block.cuh"

enum class BlockLoadAlgorithm { DIRECT, VECTORIZE, TRANSPOSE, WARP_TRANSPOSE, WARP_TRANSPOSE_TIMESLICED, STRIPED };
enum class BlockStoreAlgorithm { DIRECT, WARP_TRANSPOSE, WARP_TRANSPOSE_TIMESLICED, STRIPED };

constexpr int ITEMS = ITEMS_PER_THREAD, TILE = THREADS * ITEMS;
using ItemMask = If<(ITEMS > 32), u64, u32>;  // a bit for each of a thread's items
static_assert(ITEMS <= 8 * sizeof(ItemMask), "at most 64 items a thread");

template <class T> struct Input {
  const T* data;
  i64 stride;  // in items; read only in a STRIDED_INPUT build

  DEVICE Input from(i64 first) const { return {data + (STRIDED_INPUT ? first * stride : first), stride}; }
  DEVICE T operator[](i64 index) const { return load_word(from(index).data); }
};

// The widest word, up to 16 bytes, that divides a thread's items.
template <class T> struct Vector {
  static constexpr int SPAN = ITEMS * sizeof(T), BYTES = (SPAN & -SPAN) > 16 ? 16 : SPAN & -SPAN;
  static constexpr int SIZE = BYTES / sizeof(T);

  static DEVICE int skew(const T* address) { return reinterpret_cast<u64>(address) % BYTES / sizeof(T); }

  // A Piece is an item, or several that stay packed.
  template <class Piece> static DEVICE void load_items(const T* aligned, Piece* pieces) {
    constexpr int PIECES = BYTES / sizeof(Piece);
#pragma unroll
    for (int load = 0; load < ITEMS / SIZE; ++load) {
      const auto word = bit_cast<Array<Piece, PIECES>>(load_word(reinterpret_cast<const Word<BYTES>*>(aligned) + load));
#pragma unroll
      for (int i = 0; i < PIECES; ++i) pieces[load * PIECES + i] = word.at[i];
    }
  }
};

// Which item of the tile a thread's i-th access touches. Striped accesses coalesce; blocked ones need no exchange.
enum class Pattern { BLOCKED, BLOCK_STRIPED, WARP_STRIPED, WARP_STRIPED_IN_TURN };

constexpr Pattern LOAD_PATTERN =
    LOAD_ALGORITHM == BlockLoadAlgorithm::TRANSPOSE                   ? Pattern::BLOCK_STRIPED
    : LOAD_ALGORITHM == BlockLoadAlgorithm::WARP_TRANSPOSE            ? Pattern::WARP_STRIPED
    : LOAD_ALGORITHM == BlockLoadAlgorithm::WARP_TRANSPOSE_TIMESLICED ? Pattern::WARP_STRIPED_IN_TURN
                                                                      : Pattern::BLOCKED;
constexpr Pattern STORE_PATTERN =
    STORE_ALGORITHM == BlockStoreAlgorithm::STRIPED                     ? Pattern::BLOCK_STRIPED
    : STORE_ALGORITHM == BlockStoreAlgorithm::WARP_TRANSPOSE            ? Pattern::WARP_STRIPED
    : STORE_ALGORITHM == BlockStoreAlgorithm::WARP_TRANSPOSE_TIMESLICED ? Pattern::WARP_STRIPED_IN_TURN
                                                                        : Pattern::BLOCKED;

template <Pattern P> DEVICE int position(int i) {
  if (P == Pattern::BLOCKED) return threadIdx.x * ITEMS + i;
  if (P == Pattern::BLOCK_STRIPED) return threadIdx.x + i * THREADS;
  return warp_index() * WARP_SIZE * ITEMS + lane_index() + i * WARP_SIZE;
}

// With a multiple of 8 items a thread, blocked accesses would crowd into a few banks.
CONSTEXPR int padded(int index) { return ITEMS % 8 ? index : index + index / 32; }

CONSTEXPR int exchange_bytes(Pattern pattern, int item_bytes) {
  if (pattern == Pattern::BLOCKED) return 0;
  return padded(pattern == Pattern::WARP_STRIPED_IN_TURN ? WARP_SIZE * ITEMS : TILE) * item_bytes;
}

// Rearranges the tile through shared memory. Needs a barrier before `buffer` is reused.
template <Pattern From, Pattern To, class T> DEVICE void exchange(T (&items)[ITEMS], T* buffer) {
  if (From == To) return;
  constexpr bool IN_TURN = From == Pattern::WARP_STRIPED_IN_TURN || To == Pattern::WARP_STRIPED_IN_TURN;
  for (int turn = 0; turn < (IN_TURN ? WARPS : 1); ++turn) {
    const bool mine = !IN_TURN || turn == warp_index();
    const int first = turn * WARP_SIZE * ITEMS;
    if (turn) __syncthreads();
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      if (mine) buffer[padded(position<From>(i) - first)] = items[i];
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      if (mine) items[i] = buffer[padded(position<To>(i) - first)];
    }
  }
}

// A load is a fetch and then an arrange, so that several fetches can be in flight before the first barrier.
template <class T> DEVICE void fetch_tile(Input<T> tile, int valid, T (&items)[ITEMS]) {
  const int first = position<LOAD_PATTERN>(0);
  const Input<T> mine = tile.from(first);
  if (valid < TILE) {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      items[i] = position<LOAD_PATTERN>(i) < valid ? mine[position<LOAD_PATTERN>(i) - first] : T{};
    }
  } else if (LOAD_ALGORITHM == BlockLoadAlgorithm::VECTORIZE && !STRIDED_INPUT && !Vector<T>::skew(tile.data)) {
    Vector<T>::load_items(mine.data, items);
  } else {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) items[i] = mine[position<LOAD_PATTERN>(i) - first];
  }
}

template <class T> DEVICE void arrange_tile(T (&items)[ITEMS], T* buffer) {
  static_assert(sizeof(T) && LOAD_ALGORITHM != BlockLoadAlgorithm::STRIPED, "striped loads part an item from its neighbours");
  exchange<LOAD_PATTERN, Pattern::BLOCKED>(items, buffer);
}

template <class T> DEVICE void store_tile(T* tile, int valid, T (&items)[ITEMS], T* buffer) {
  exchange<Pattern::BLOCKED, STORE_PATTERN>(items, buffer);
  const int first = position<STORE_PATTERN>(0);
  T* mine = tile + first;
  if (valid < TILE) {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
      if (position<STORE_PATTERN>(i) < valid) mine[position<STORE_PATTERN>(i) - first] = items[i];
    }
  } else {
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) mine[position<STORE_PATTERN>(i) - first] = items[i];
  }
}
