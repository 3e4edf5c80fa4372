// Enough of CUDA to run a kernel's source on the host. A block's threads are fibers that take turns between barriers.
// It checks indexing, tiling, barriers and alignment. It is not a GPU, and says nothing of speed.
#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
using std::max;
using std::min;

struct Index { unsigned x, y, z; };
static Index gridDim, blockDim, blockIdx, threadIdx;

namespace emulation {
constexpr size_t STACK_BYTES = 1 << 15;
struct Fiber { ucontext_t context; bool finished; };
static ucontext_t scheduler;
static Fiber* running;
static std::function<void()> body;

inline Index unravel(size_t i, Index sizes) {
  return {unsigned(i % sizes.x), unsigned(i / sizes.x % sizes.y), unsigned(i / sizes.x / sizes.y)};
}

// Each thread runs as far as it can before the next starts, so a missing barrier gives a wrong result.
inline void run_block(std::vector<Fiber>& fibers, char* stacks, bool backwards) {
  for (size_t i = 0; i < fibers.size(); ++i) {
    fibers[i].finished = false;
    fibers[i].context.uc_stack = {stacks + i * STACK_BYTES, 0, STACK_BYTES};
    fibers[i].context.uc_link = &scheduler;
    makecontext(&fibers[i].context, [] { body(), running->finished = true; }, 0);
  }
  for (size_t waiting = fibers.size(); waiting;) {
    waiting = 0;
    for (size_t turn = 0; turn < fibers.size(); ++turn) {
      const size_t i = backwards ? fibers.size() - 1 - turn : turn;
      running = &fibers[i], threadIdx = unravel(i, blockDim);
      swapcontext(&scheduler, &running->context);
      waiting += !running->finished;
    }
    if (waiting && waiting != fibers.size()) abort();  // a barrier that only some threads reach
  }
}

// Like the driver, it copies each parameter's bytes from where the caller points.
template <class... P, size_t... I> void set_body(void (*kernel)(P...), void** args, std::index_sequence<I...>) {
  body = [=] { kernel(*static_cast<P*>(args[I])...); };
}

template <class... P> void launch(void (*kernel)(P...), Index grid, Index block, void** args) {
  gridDim = grid, blockDim = block;
  set_body(kernel, args, std::index_sequence_for<P...>());
  std::vector<Fiber> fibers(block.x * block.y * block.z);
  std::unique_ptr<char[]> stacks(new char[fibers.size() * STACK_BYTES]);
  for (Fiber& fiber : fibers) getcontext(&fiber.context);
  for (size_t i = 0; i < size_t(grid.x) * grid.y * grid.z; ++i) {
    blockIdx = unravel(i, grid);
    run_block(fibers, stacks.get(), i % 2);
  }
}
}  // namespace emulation

inline void __syncthreads() { swapcontext(&emulation::running->context, &emulation::scheduler); }
