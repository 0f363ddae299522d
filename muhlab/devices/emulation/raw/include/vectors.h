// The vector types, with CUDA's alignments.
#pragma once

#define VECTORS(name, T)                                                                       \
  struct name##1 { T x; };                                                                     \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                           \
  struct name##3 { T x, y, z; };                                                               \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };                \
  EMULATED constexpr name##1 make_##name##1(T x) { return {x}; }                               \
  EMULATED constexpr name##2 make_##name##2(T x, T y) { return {x, y}; }                       \
  EMULATED constexpr name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }               \
  EMULATED constexpr name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(char, signed char) VECTORS(uchar, unsigned char) VECTORS(short, short) VECTORS(ushort, unsigned short)
VECTORS(int, int) VECTORS(uint, unsigned) VECTORS(long, long) VECTORS(ulong, unsigned long)
VECTORS(longlong, long long) VECTORS(ulonglong, unsigned long long) VECTORS(float, float) VECTORS(double, double)
#undef VECTORS

struct dim3 {
  unsigned x, y, z;
  EMULATED constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  EMULATED constexpr dim3(uint3 size) : x(size.x), y(size.y), z(size.z) {}
  EMULATED constexpr operator uint3() const { return {x, y, z}; }
};
