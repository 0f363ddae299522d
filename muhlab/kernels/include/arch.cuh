// Everything that differs between cards. Each HAS_ capability has a portable twin.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;
struct alignas(16) u128 { u64 low, high; };

#define DEVICE __device__ __forceinline__
#define SELDOM __device__ __noinline__  // for a large function on a rare path, which inlined would slow the usual one
#define ROLLED _Pragma("unroll 1")  // for a loop that runs a few times, where more code costs more than it saves
#define CONSTEXPR __host__ __device__ constexpr  // these also size structs, which a compiler's host pass sees

#ifndef MUHLAB_EMULATOR
#ifndef LAUNCHER
#define LAUNCHER(name, Arguments)
#endif
// RESIDENT_BLOCKS, where a launcher sets it, tells the compiler how many registers it may spend on loads in flight.
#ifdef RESIDENT_BLOCKS
#define BOUNDS __launch_bounds__(THREADS_PER_BLOCK, RESIDENT_BLOCKS)
#else
#define BOUNDS __launch_bounds__(THREADS_PER_BLOCK)
#endif
// Every kernel takes one struct of 8-byte fields, so all devices launch it alike.
#define ENTRY(name, Arguments) extern "C" __global__ void BOUNDS name(const Arguments args)
#define KERNEL(name, Arguments) ENTRY(name, Arguments); LAUNCHER(name, Arguments) ENTRY(name, Arguments)
extern __shared__ u128 dynamic_shared[];
DEVICE void* shared_base() { return dynamic_shared; }
#endif

// A build ends with an assertion for each member that Python packs. Before CUDA 13, NVRTC has no __builtin_offsetof.
#if defined(__CUDACC_RTC__) && !defined(__clang__)
#define ARGUMENT_OFFSET(member) __INTADDR__(&((Arguments*)0)->member)
#else
#define ARGUMENT_OFFSET(member) __builtin_offsetof(Arguments, member)
#endif
#define ASSERT_ARGUMENT(member, place)                                                        \
  static_assert(ARGUMENT_OFFSET(member) == 8 * place && sizeof(((Arguments*)0)->member) == 8, \
                "Python packs " #member " as 8-byte word " #place ", but Arguments differs")

template <class Layout> DEVICE Layout& shared_memory() {
  static_assert(sizeof(Layout) == SHARED_BYTES, "the launcher's footprint is not the kernel's");
  return *static_cast<Layout*>(shared_base());
}

// Untyped shared memory in whole 16-byte words.
template <int Bytes> struct Storage {
  u128 words[Bytes > 0 ? (Bytes + 15) / 16 : 1];
  template <class T> DEVICE T* as() { return reinterpret_cast<T*>(words); }
};

template <bool Test, class Then, class Else> struct Conditional { using Type = Then; };
template <class Then, class Else> struct Conditional<false, Then, Else> { using Type = Else; };
template <bool Test, class Then, class Else> using If = typename Conditional<Test, Then, Else>::Type;
template <int Bytes>
using Word = If<Bytes == 1, u8, If<Bytes == 2, u16, If<Bytes == 4, u32, If<Bytes == 8, u64, u128>>>>;

template <class T, int N> struct Array { T at[N]; };
template <class T> CONSTEXPR T lesser(T a, T b) { return b < a ? b : a; }
template <class T> CONSTEXPR T greater(T a, T b) { return a < b ? b : a; }

template <class To, class From> DEVICE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "bit_cast keeps every bit");
  union { From from; To to; } both = {from};
  return both.to;
}

DEVICE int lowest_bit(u32 bits) { return __ffs(bits) - 1; }
DEVICE int lowest_bit(u64 bits) { return __ffsll(bits) - 1; }
DEVICE int bit_width(u32 bits) { return 32 - __clz(bits); }
DEVICE int bit_width(u64 bits) { return bits >> 32 ? 32 + bit_width(u32(bits >> 32)) : bit_width(u32(bits)); }
DEVICE int count_bits(u32 bits) { return __popc(bits); }
DEVICE int count_bits(u64 bits) { return __popcll(bits); }

// --- Arithmetic

#if HAS_PTX  // exp2f spends three more instructions on results too small to matter
DEVICE float power_of_two(float exponent) {
  float power;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(power) : "f"(exponent));
  return power;
}
DEVICE float widen_half(u16 bits) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}
#else  // operators.cuh widens a half as bits
DEVICE float power_of_two(float exponent) { return exp2f(exponent); }
#endif

// --- Loads

enum class CacheLoadModifier { DEFAULT, CA, CG, CS, CV, LDG };

#if HAS_CACHE_HINTS
template <class T> DEVICE T load_word(const T* from) {
  switch (LOAD_MODIFIER) {
    case CacheLoadModifier::CA: return __ldca(from);
    case CacheLoadModifier::CG: return __ldcg(from);
    case CacheLoadModifier::CS: return __ldcs(from);
    case CacheLoadModifier::CV: return __ldcv(from);
    case CacheLoadModifier::LDG: return __ldg(from);
    default: return *from;
  }
}
DEVICE u128 load_word(const u128* from) {
  return bit_cast<u128>(load_word(reinterpret_cast<const uint4*>(from)));
}
#else
template <class T> DEVICE T load_word(const T* from) { return *from; }
#endif

// Asks for this line of memory to be brought to L2.
DEVICE void prefetch(const void* address) {
#if HAS_CACHE_HINTS && HAS_PTX
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

#if HAS_PTX  // two 64-bit words in one access that other blocks see
DEVICE void store_pair(volatile u64* to, u64 low, u64 high) {
  asm volatile("st.volatile.global.v2.u64 [%0], {%1, %2};" ::"l"(to), "l"(low), "l"(high) : "memory");
}
DEVICE u128 load_pair(const volatile u64* from) {
  u128 pair;
  asm volatile("ld.volatile.global.v2.u64 {%0, %1}, [%2];" : "=l"(pair.low), "=l"(pair.high) : "l"(from) : "memory");
  return pair;
}
#else
DEVICE void store_pair(volatile u64* to, u64 low, u64 high) { to[0] = low, to[1] = high; }
DEVICE u128 load_pair(const volatile u64* from) { return {from[0], from[1]}; }
#endif

// --- Waiting

#if HAS_SLEEP
DEVICE void pause_for(u32 nanoseconds) { __nanosleep(nanoseconds); }
#else
DEVICE void pause_for(u32) { __threadfence_block(); }
#endif

// For words that each carry their own status: after their stores, and before a poll is repeated. Elsewhere than on
// NVIDIA's cards, a volatile word may stay in an SM's cache until a fence.
DEVICE void fence_polled_words() {
  if (!HAS_UNFENCED_POLLS) __threadfence();
}

// The card's wall clock in nanoseconds, for instrumented builds; 0 where there is none.
DEVICE u64 now() {
  u64 nanoseconds = 0;
#if TRACE && HAS_PTX
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds)::"memory");
#endif
  return nanoseconds;
}

// A hung kernel can block a card until it is reset, so every wait draws on one of these.
struct SpinBudget {
  volatile u32* fault;  // the device's sticky flag
  u32 spent;

  // A poll costs one unit, and one more for each 256 ns slept before it.
  DEVICE bool allows(u32 slept) {
    spent += 1 + slept / 256;
    if (spent <= SPIN_LIMIT) return true;
    *fault = 1;
    return false;
  }
};

// --- A launch that overlaps the one before it (programmatic dependent launch). Its blocks may start once all of that
// one's have allowed it, and must wait before they touch what it writes. Without the overlap, both do nothing.

#if HAS_PTX && __CUDA_ARCH__ >= 900
DEVICE void let_next_launch_start() { asm volatile("griddepcontrol.launch_dependents;"); }
DEVICE void wait_for_previous_launch() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
DEVICE void let_next_launch_start() {}
DEVICE void wait_for_previous_launch() {}
#endif

// --- Bulk copies from global to shared memory. One thread starts them and waits; all sizes are in 16-byte words.

#if HAS_BULK_COPY && HAS_PTX
DEVICE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

DEVICE void bulk_open(u64* ticket) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(shared_address(ticket)) : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// For sm_120 the second compiles to a system call, but it is all that CUDA has before 12.8.
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
#define BULK_SPACE "shared::cta"
#else
#define BULK_SPACE "shared::cluster"
#endif

DEVICE void bulk_copy(u64* ticket, void* to, const void* from, int words) {
  const u32 barrier = shared_address(ticket), bytes = 16 * words;
  asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
  asm volatile("cp.async.bulk." BULK_SPACE ".global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(barrier) : "memory");
}

DEVICE void bulk_wait(u64* ticket, SpinBudget budget) {
  const u32 barrier = shared_address(ticket);
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
  for (u32 landed = 0; !landed && budget.allows(0);) {
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }"
                 : "=r"(landed) : "r"(barrier) : "memory");
  }
}
#endif

// --- Lanes

// Where a warp has 64 lanes, a shuffle with this mask is reported to cover all of them.
constexpr u32 ALL_LANES = 0xffffffffu;
using LaneMask = Word<WARP_SIZE / 8>;

DEVICE u32 word_from_lane(u32 word, int lane) { return __shfl_sync(ALL_LANES, word, lane, WARP_SIZE); }

#if !HAS_BALLOT  // each 32 lanes gather their votes in a word, and two such halves then swap theirs
DEVICE LaneMask ballot(bool vote) {
  const int lane = threadIdx.x % WARP_SIZE;
  u32 own = u32(vote) << lane % 32;
#pragma unroll
  for (int reach = 1; reach < 32; reach *= 2) own |= word_from_lane(own, lane ^ reach);
  if (WARP_SIZE == 32) return own;
  const u32 other = word_from_lane(own, lane ^ 32);
  return LaneMask(lane < 32 ? u64(other) << 32 | own : u64(own) << 32 | other);
}
#elif WARP_SIZE == 64 || defined(__ILUVATAR__)  // a ballot with a 32-bit mask is unproven there
DEVICE LaneMask ballot(bool vote) { return LaneMask(__ballot(vote)); }
#else
DEVICE LaneMask ballot(bool vote) { return __ballot_sync(ALL_LANES, vote); }
#endif

#if HAS_PTX && __CUDA_ARCH__ >= 800  // any other card takes warp.cuh's shuffles
DEVICE u32 warp_max(u32 word) { return __reduce_max_sync(ALL_LANES, word); }
#endif

// The lanes whose word has `bit` set.
DEVICE LaneMask lanes_with(u32 word, u32 bit) {
#if HAS_PTX && HAS_BALLOT  // the assembler then tests seven bits with one instruction
  LaneMask lanes;
  asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0; vote.sync.ballot.b32 %0, set, -1; }"
               : "=&r"(lanes) : "r"(word), "r"(bit));
  return lanes;
#else
  return ballot(word & bit);
#endif
}

// --- Blocks. Every thread must take part.

// A barrier that tells whether any thread voted. The built-in may take a word of static shared memory, for which a block
// at the limit has no room, so the twin borrows one. Nothing may have used that since the last barrier.
// A twin that starts with a ballot has a barrier less, but made top-k 15% slower on an H100.
template <int Bytes> DEVICE int any_in_block(bool vote, Storage<Bytes>& idle) {
#if HAS_BLOCK_VOTE
  return __syncthreads_or(vote);
#else
  u32* votes = idle.template as<u32>();
  if (threadIdx.x == 0) *votes = 0;
  __syncthreads();
  if (vote) atomicAdd(votes, 1u);
  __syncthreads();
  const u32 count = *votes;
  __syncthreads();
  return count;
#endif
}

// A warp's earlier accesses to shared memory take effect before its later ones.
DEVICE void order_warp_accesses() {
#if HAS_PTX
  __syncwarp();
#else
  __syncthreads();
#endif
}

// A block's turn among those of its launch; all with an earlier one have started. NVIDIA's cards start blocks in the
// order of their index, which CUB's scans count on too. Any other card needs `counter`, which is 0 at the launch.
DEVICE u32 turn_of_block(u32* counter, u32& shared_word) {
  if (HAS_PTX) return blockIdx.x;
  if (threadIdx.x == 0) shared_word = atomicAdd(counter, 1u);
  __syncthreads();
  return shared_word;
}
