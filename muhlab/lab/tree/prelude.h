// Comes before each of a tree's headers, so that a host compiler can read it.
#define __host__
#define __device__
#define __forceinline__ inline

// common.cuh takes CUB's enums if it finds CUB, which a host compiler cannot build.
#if __has_include(<cub/config.cuh>)
#include <version>
#undef __has_include
#define __has_include(header) 0
#endif
