// Convolution over one to three axes as an implicit matrix product: filters x (channel, tap) times
// (channel, tap) x (image, pixel). The right operand is never built; each slab is gathered from the input.
#include "tiles.cuh"
#include "window.cuh"

// Floats sum in float32. int16 x int8 sums in 64 bits, which hold TOSA's 48 exactly.
template <class Y> struct Arithmetic { using Value = float; using Sum = float; static constexpr int blocks = 2; };
template <> struct Arithmetic<long long> { using Value = int; using Sum = long long; static constexpr int blocks = 1; };

// A thread keeps to one pixel, so a warp reads neighbouring pixels, and fetches four terms of it a step.
template <class T> struct Patches {
  const Window& window;
  const T* image;
  Patch patch;
  int term, channels;

  __device__ Patches(const Window& window, const T* image, int pixel, int channels)
      : window(window), image(image), patch(window, pixel), term(threadIdx.x / TILE * 4), channels(channels) {}

  __device__ Four<T> fetch(int) {
    int tap[3], channel = term;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) tap[axis] = channel % window.kernel[axis], channel /= window.kernel[axis];
    Four<T> four;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int offset = patch.offset(window, tap);
      four.at[i] = offset >= 0 && channel < channels ? image[channel * window.inputs() + offset] : T(0.0f);
      // Counting on to the next term is cheaper than dividing again.
      if (++tap[2] == window.kernel[2]) tap[2] = 0, ++tap[1];
      if (tap[1] == window.kernel[1]) tap[1] = 0, ++tap[0];
      if (tap[0] == window.kernel[0]) tap[0] = 0, ++channel;
    }
    term += DEPTH;
    return four;
  }
  template <class V> __device__ static void stash(Slab<V>& slab, Four<T> four) {
#pragma unroll
    for (int i = 0; i < 4; ++i) slab.at[threadIdx.x / TILE * 4 + i][threadIdx.x % TILE] = V(four.at[i]);
  }
};

// `channels` and `filters` count those of one group. bias may be null; a bias_step of 0 broadcasts it.
template <class X, class W, class Y>
__global__ void __launch_bounds__(THREADS, Arithmetic<Y>::blocks)
    conv(const X* __restrict__ x, const W* __restrict__ w, const Y* __restrict__ bias, Y* __restrict__ y,
         const Window window, int images, int groups, int channels, int filters, int bias_step) {
  using Sum = typename Arithmetic<Y>::Sum;
  const int pixels = window.outputs(), columns = images * pixels, length = channels * window.taps();
  const int across = (columns + TILE - 1) / TILE, down = (filters + TILE - 1) / TILE;
  const int left = blockIdx.x % across * TILE, top = blockIdx.x / across % down * TILE;
  const int group = blockIdx.x / across / down;

  const int gathered = min(left + int(threadIdx.x) % TILE, columns - 1);  // as in AlongTerms, the edge repeats
  const X* image = x + (gathered / pixels * groups + group) * channels * window.inputs();
  Sum sums[8][8] = {};
  multiply<typename Arithmetic<Y>::Value>(AlongTerms<W>(w + (long long)group * filters * length, top, filters, length),
                                          Patches<X>(window, image, gathered % pixels, channels), length, sums);

#pragma unroll
  for (int j = 0; j < 8; ++j) {
    const int column = left + tile_column(j);
    if (column >= columns) continue;
    Y* target = y + (column / pixels * groups + group) * filters * pixels + column % pixels;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int filter = top + tile_row(i);
      if (filter >= filters) continue;
      const Sum start = bias ? Sum(bias[(group * filters + filter) * bias_step]) : Sum(0);
      target[filter * pixels] = Y(sums[i][j] + start);
    }
  }
}
