// The part of CUDA that muhlab's kernels may use, for the host's compiler. What a profile lacks is left out,
// and so are 64-bit atomics and __syncwarp: using any of them fails the build.
#define MUHLAB_EMULATOR 1
#undef HAS_PTX
#define HAS_PTX 0
#define __device__
#define __host__
#define __forceinline__ inline
#define __noinline__

// The kernel's argument struct is passed by address.
#define KERNEL(name, Arguments) extern "C" __attribute__((visibility("default"))) void name(const Arguments& args)

struct Index { unsigned x; };

#pragma GCC visibility push(default)
extern "C" {
// Constant for the life of a fiber.
__attribute__((const)) unsigned emulator_thread();
__attribute__((const)) unsigned emulator_block();
__attribute__((const)) unsigned emulator_blocks();
__attribute__((const)) void* emulator_shared();
int emulator_barrier(int vote);
unsigned emulator_shuffle(unsigned word, int lane);
unsigned long long emulator_ballot(int vote);
unsigned emulator_atomic_add(unsigned* address, unsigned amount);
void emulator_sleep(unsigned nanoseconds);
void emulator_bulk_copy(void* to, const void* from, int words);
}
#pragma GCC visibility pop

#define threadIdx (Index{emulator_thread()})
#define blockIdx (Index{emulator_block()})
#define gridDim (Index{emulator_blocks()})

inline void* shared_base() { return emulator_shared(); }
inline void __syncthreads() { emulator_barrier(0); }
inline void __threadfence() { emulator_sleep(0); }
inline void __threadfence_block() { emulator_sleep(0); }
inline unsigned __shfl_sync(unsigned, unsigned word, int lane, int) { return emulator_shuffle(word, lane); }
inline unsigned atomicAdd(unsigned* address, unsigned amount) { return emulator_atomic_add(address, amount); }
inline float sqrtf(float value) { return __builtin_sqrtf(value); }
inline float exp2f(float value) { return __builtin_exp2f(value); }
inline float log2f(float value) { return __builtin_log2f(value); }
inline float fminf(float a, float b) { return b < a || a != a ? b : a; }
inline float fmaxf(float a, float b) { return b > a || a != a ? b : a; }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __ffsll(unsigned long long bits) { return __builtin_ffsll(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }

#if HAS_BALLOT && WARP_SIZE == 64
inline unsigned long long __ballot(int vote) { return emulator_ballot(vote); }
#elif HAS_BALLOT
inline unsigned __ballot_sync(unsigned, int vote) { return emulator_ballot(vote); }
#endif

#if HAS_BLOCK_VOTE
inline int __syncthreads_or(int vote) { return emulator_barrier(vote); }
#endif

#if HAS_SLEEP
inline void __nanosleep(unsigned nanoseconds) { emulator_sleep(nanoseconds); }
#endif

#if HAS_CACHE_HINTS
struct alignas(16) uint4 { unsigned x, y, z, w; };
template <class T> T __ldg(const T* from) { return *from; }
#define __ldca __ldg
#define __ldcg __ldg
#define __ldcs __ldg
#define __ldcv __ldg
#endif

#if HAS_BULK_COPY
struct SpinBudget;
inline void bulk_open(void*) {}
inline void bulk_copy(void*, void* to, const void* from, int words) { emulator_bulk_copy(to, from, words); }
inline void bulk_wait(void*, const SpinBudget&) {}
#endif
