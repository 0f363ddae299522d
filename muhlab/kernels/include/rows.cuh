// Where the rows of an array begin, for a view with up to four leading axes.
#pragma once
#include "arch.cuh"

struct LeadingAxes {
  struct { i64 size, stride; } axes[4];  // innermost first; unused ones are never read

  template <class T> DEVICE T* row(T* start, u32 number) const {
#pragma unroll
    for (int axis = 0; axis < 4 && number; ++axis) {
      start += number % u32(axes[axis].size) * axes[axis].stride;
      number /= u32(axes[axis].size);
    }
    return start;
  }
};
