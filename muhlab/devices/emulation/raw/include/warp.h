// The shuffles and votes. Masks and ballots are as wide as the profile's warp.
#pragma once

namespace emulator {

enum Operation { SYNC, SHUFFLE, MATCH, ADD, MIN, MAX, AND, OR, XOR };  // as in meetings.h

#if EMULATOR_WARP_SIZE == 64
using Lanes = u64;
#else
using Lanes = unsigned;
#endif

EMULATED int lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % EMULATOR_WARP_SIZE; }
EMULATED Lanes ballot(Lanes mask, bool vote) { return emulator_warp(mask, OR, u64(vote) << lane()); }

// Types narrower than int are promoted, as CUDA's overloads do.
template <class T> struct Shuffled { using Type = T; };
#define PROMOTED(T) template <> struct Shuffled<T> { using Type = int; };
PROMOTED(bool) PROMOTED(char) PROMOTED(signed char) PROMOTED(unsigned char) PROMOTED(short) PROMOTED(unsigned short)
#undef PROMOTED

// `source` counts within a group of `width` lanes. Outside it, a lane gets its own value.
template <class T> EMULATED T shuffle(Lanes mask, T value, long source, int width, bool may_look_back = false) {
  if (width < 1 || width > EMULATOR_WARP_SIZE || width & (width - 1)) {
    emulator_fail("a shuffle's width must be a power of two, and at most warpSize");
  }
  if (sizeof(T) > 4 && !EMULATOR_IS_NVIDIA) emulator_remark("shuffles 64 bits, which is doubtful on this card: shuffle two 32-bit words");
  const int from = source >= width || (source < 0 && !may_look_back) ? lane() : (lane() & -width) + source;
  return bits_as<T>(emulator_warp(mask, SHUFFLE, bits_as<u64>(value), from));
}

}  // namespace emulator

EMULATED emulator::Lanes __activemask() { return emulator_active_lanes(); }
EMULATED void __syncwarp(emulator::Lanes mask = -1) { emulator_warp(mask, emulator::SYNC, 0); }
EMULATED int __any_sync(emulator::Lanes mask, int vote) { return emulator::ballot(mask, vote) != 0; }
EMULATED int __all_sync(emulator::Lanes mask, int vote) { return !emulator::ballot(mask, !vote); }
EMULATED int __uni_sync(emulator::Lanes mask, int vote) { return __all_sync(mask, vote) | !__any_sync(mask, vote); }

template <class Mask> EMULATED emulator::Lanes __ballot_sync(Mask mask, int vote) {
  if (sizeof mask < sizeof(emulator::Lanes)) {
    emulator_remark("takes a ballot with a 32-bit mask, which is unproven on this card: pass ~0ull, and keep the result in 64 bits");
  }
  return emulator::ballot(mask, vote);
}

// NVIDIA's cards no longer have the forms without a mask.
#if EMULATOR_IS_NVIDIA
#define MASKLESS(name) EMULATOR_LACKS(name);
#else
#define MASKLESS(name)
#endif
EMULATED emulator::Lanes __ballot(int vote) { MASKLESS(__ballot) return emulator::ballot(__activemask(), vote); }
EMULATED int __any(int vote) { MASKLESS(__any) return __any_sync(__activemask(), vote); }
EMULATED int __all(int vote) { MASKLESS(__all) return __all_sync(__activemask(), vote); }

#define SHUFFLE(name, Step, ...)                                                                                   \
  template <class T> EMULATED auto name##_sync(emulator::Lanes mask, T value, Step step, int width = EMULATOR_WARP_SIZE) { \
    const long lane = emulator::lane(), own = lane & (width - 1);                                                  \
    return emulator::shuffle<typename emulator::Shuffled<T>::Type>(mask, value, __VA_ARGS__);                      \
  }                                                                                                                \
  template <class T> EMULATED auto name(T value, Step step, int width = EMULATOR_WARP_SIZE) {                      \
    MASKLESS(name) return name##_sync(__activemask(), value, step, width);                                         \
  }
// A card looks only at the bits of a step that can number a lane.
SHUFFLE(__shfl, int, step & (width - 1), width)
SHUFFLE(__shfl_up, unsigned, own - step % EMULATOR_WARP_SIZE, width)
SHUFFLE(__shfl_down, unsigned, own + step % EMULATOR_WARP_SIZE, width)
SHUFFLE(__shfl_xor, int, (lane ^ (step & (EMULATOR_WARP_SIZE - 1))) - (lane - own), width, true)
#undef SHUFFLE
#undef MASKLESS

#if EMULATOR_IS_NVIDIA
template <class T> EMULATED unsigned __match_any_sync(unsigned mask, T value) {
  return emulator_warp(mask, emulator::MATCH, emulator::bits_as<emulator::u64>(value));
}
template <class T> EMULATED unsigned __match_all_sync(unsigned mask, T value, int* all) {
  const unsigned alike = __match_any_sync(mask, value);
  return (*all = alike == emulator::ballot(mask, true)) ? mask : 0;
}
#define REDUCE(name, operation)                                                                                     \
  EMULATED int name(unsigned mask, int value) { return emulator_warp(mask, emulator::operation, value); }           \
  EMULATED unsigned name(unsigned mask, unsigned value) { return emulator_warp(mask, emulator::operation, value); }
#else
EMULATOR_LACKS_FUNCTION(__match_any_sync)
EMULATOR_LACKS_FUNCTION(__match_all_sync)
#define REDUCE(name, operation) EMULATOR_LACKS_FUNCTION(name)
#endif
REDUCE(__reduce_add_sync, ADD) REDUCE(__reduce_min_sync, MIN) REDUCE(__reduce_max_sync, MAX)
REDUCE(__reduce_and_sync, AND) REDUCE(__reduce_or_sync, OR) REDUCE(__reduce_xor_sync, XOR)
#undef REDUCE
