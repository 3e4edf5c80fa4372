// A sliding window over depth, height and width. Along each axis, output o reads the inputs at
// o * stride - before + tap * dilation.
#pragma once

struct Window {
  int size[3], kernel[3], stride[3], dilation[3], before[3], output[3];

  __device__ int inputs() const { return size[0] * size[1] * size[2]; }
  __device__ int outputs() const { return output[0] * output[1] * output[2]; }
  __device__ int taps() const { return kernel[0] * kernel[1] * kernel[2]; }
};

// The window of one output pixel.
struct Patch {
  int corner[3];

  __device__ Patch(const Window& window, int pixel) {
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      corner[axis] = pixel % window.output[axis] * window.stride[axis] - window.before[axis];
      pixel /= window.output[axis];
    }
  }

  // Where in its channel a tap lies, or -1 if it lies in the padding.
  __device__ int offset(const Window& window, const int (&tap)[3]) const {
    unsigned offset = 0;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      const unsigned position = corner[axis] + tap[axis] * window.dilation[axis];  // a negative one wraps to huge
      inside &= position < (unsigned)window.size[axis];
      offset = offset * window.size[axis] + position;
    }
    return inside ? (int)offset : -1;
  }
};
