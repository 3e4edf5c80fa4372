// Max pool, one output a thread. Neighbouring threads read overlapping windows, which the L1 cache serves.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "window.cuh"

// float holds every value of the types that this is used for. `lowest` is not zero, since a window may be all negative.
template <class T>
__global__ void max_pool(const T* __restrict__ x, T* __restrict__ y, Window window, int size, float lowest) {
  const int index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index >= size) return;
  const T* channel = x + index / window.outputs() * window.inputs();
  const Patch patch(window, index % window.outputs());

  float largest = lowest;
  int tap[3];
  for (tap[0] = 0; tap[0] < window.kernel[0]; ++tap[0])
    for (tap[1] = 0; tap[1] < window.kernel[1]; ++tap[1])
      for (tap[2] = 0; tap[2] < window.kernel[2]; ++tap[2]) {
        const int offset = patch.offset(window, tap);
        if (offset >= 0) largest = fmaxf(largest, float(channel[offset]));
      }
  y[index] = T(largest);
}
