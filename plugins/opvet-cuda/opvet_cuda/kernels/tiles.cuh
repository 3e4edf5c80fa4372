// The core of a matrix product. A block of 256 threads computes 128 x 128 outputs, each thread 8 x 8 of them in
// registers. The sum advances 8 terms a step, through two slabs of shared memory per operand: while one is multiplied,
// the loads for the other are in flight, so a step needs one barrier.
#pragma once
#include "four.cuh"

constexpr int THREADS = 256, TILE = 128, DEPTH = 8;

// A row of the left operand or a column of the right one is a "line". The padding spreads a warp's transposing
// writes over all 32 banks.
template <class V> struct alignas(16) Slab { V at[DEPTH][TILE + 4]; };

// An operand hands its block one slab a step: each thread calls fetch() for its four elements, and later stash().
// `left` is the number of terms that remain. It and `aligned` are the same in all threads, so no warp diverges on them.

// An operand in which the terms of a line lie side by side: row-major A, or transposed B.
template <class T> struct AlongTerms {
  const T* next;
  bool aligned;

  __device__ AlongTerms(const T* matrix, int first_line, int lines, int length) {
    const int line = first_line + threadIdx.x / 2, term = threadIdx.x % 2 * 4;
    // Lines past the edge repeat the last one. Their sums are never stored.
    next = matrix + (long long)min(line, lines - 1) * length + term;
    aligned = is_aligned(matrix) && length % 4 == 0;
  }
  __device__ Four<T> fetch(int left) {
    const Four<T> four = aligned && left >= DEPTH ? load_whole(next) : load_part(next, left - int(threadIdx.x % 2 * 4));
    next += DEPTH;
    return four;
  }
  template <class V> __device__ static void stash(Slab<V>& slab, Four<T> four) {
#pragma unroll
    for (int i = 0; i < 4; ++i) slab.at[threadIdx.x % 2 * 4 + i][threadIdx.x / 2] = V(four.at[i]);
  }
};

// An operand in which the lines lie side by side: row-major B, or transposed A.
template <class T> struct AlongLines {
  const T* next;
  int lines, width;  // width: how many lines there are from this thread's first
  bool aligned;

  __device__ AlongLines(const T* matrix, int first_line, int lines, int) : lines(lines) {
    aligned = is_aligned(matrix) && lines % 4 == 0;
    // Past the edge, a thread repeats the first four lines.
    int line = first_line + threadIdx.x % 32 * 4;
    if (line >= lines) line = 0;
    next = matrix + (long long)(threadIdx.x / 32) * lines + line;
    width = lines - line;
  }
  __device__ Four<T> fetch(int left) {
    const Four<T> four =
        aligned && left >= DEPTH ? load_whole(next) : load_part(next, int(threadIdx.x / 32) < left ? width : 0);
    next += (long long)DEPTH * lines;
    return four;
  }
  template <class V> __device__ static void stash(Slab<V>& slab, Four<T> four) {
    Four<V> wide;
#pragma unroll
    for (int i = 0; i < 4; ++i) wide.at[i] = V(four.at[i]);
    *reinterpret_cast<Four<V>*>(&slab.at[threadIdx.x / 32][threadIdx.x % 32 * 4]) = wide;
  }
};

// Where in the tile a thread's i-th row and column lie: two runs of four, half a tile apart. A warp covers 4 x 8
// runs, so that its reads of a slab are broadcasts without bank conflicts.
__device__ __forceinline__ int tile_row(int i) {
  return (threadIdx.x / 64 * 4 + threadIdx.x % 32 / 8) * 4 + i / 4 * (TILE / 2) + i % 4;
}
__device__ __forceinline__ int tile_column(int i) {
  return (threadIdx.x / 32 % 2 * 8 + threadIdx.x % 8) * 4 + i / 4 * (TILE / 2) + i % 4;
}

// Adds the product of the operands to `sums`. V is the type that they have in shared memory.
template <class V, class Sum, class Rows, class Columns>
__device__ __forceinline__ void multiply(Rows down, Columns across, int length, Sum (&sums)[8][8]) {
  __shared__ Slab<V> rows[2], columns[2];
  Rows::stash(rows[0], down.fetch(length));
  Columns::stash(columns[0], across.fetch(length));
  __syncthreads();

  for (int left = length - DEPTH, now = 0; left > -DEPTH; left -= DEPTH, now ^= 1) {
    // Past the last term these are zeros, and read nothing.
    const auto next_rows = down.fetch(left);
    const auto next_columns = across.fetch(left);
#pragma unroll
    for (int term = 0; term < DEPTH; ++term) {
      const V *row = rows[now].at[term], *column = columns[now].at[term];
      const Four<V> a[2] = {load_whole(row + tile_row(0)), load_whole(row + tile_row(4))};
      const Four<V> b[2] = {load_whole(column + tile_column(0)), load_whole(column + tile_column(4))};
#pragma unroll
      for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int j = 0; j < 8; ++j) sums[i][j] += Sum(a[i / 4].at[i % 4]) * Sum(b[j / 4].at[j % 4]);
    }
    Rows::stash(rows[now ^ 1], next_rows);
    Columns::stash(columns[now ^ 1], next_columns);
    __syncthreads();
  }
}
