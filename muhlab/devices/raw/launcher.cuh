// Launches a user's kernel from a toolchain's shared library. `shape` is the grid, the block and the shared bytes.
#include <cuda_runtime.h>
#include <float.h>
#include <stdint.h>
#include <stdio.h>

namespace muhlab_raw {

template <class... P, int... I>
void start(void (*kernel)(P...), const unsigned* shape, cudaStream_t stream, void** values, Places<I...>) {
  const dim3 grid(shape[0], shape[1], shape[2]), block(shape[3], shape[4], shape[5]);
  kernel<<<grid, block, shape[6], stream>>>(*static_cast<P*>(values[I])...);
}

template <class... P> int launch(void (*kernel)(P...), const unsigned* shape, cudaStream_t stream, void** values) {
#if MUHLAB_OPTS_IN
  cudaFuncSetAttribute((const void*)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shape[6]);
#endif
  start(kernel, shape, stream, values, Count<sizeof...(P)>());
  return cudaGetLastError();
}

}  // namespace muhlab_raw
