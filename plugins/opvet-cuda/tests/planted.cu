// Copies, all but the first with a planted fault.
#define PLANTED(name, body) \
  template <class T> __global__ void name(T* x, T* y, int n) { const int i = blockIdx.x * blockDim.x + threadIdx.x; body; }

PLANTED(sound, if (i < n) y[i] = x[i])
PLANTED(past_the_end, if (i <= n + 1) y[i] = x[i])
PLANTED(before_the_start, if (i < n) y[i] = x[i]; if (i == 0) y[-3] = 0)
PLANTED(beside_the_input, if (i < n) y[i] = x[i]; if (i == 0) x[n] = 0)
PLANTED(skips_the_tail, if (i < n - 5) y[i] = x[i])
PLANTED(changes_its_input, if (i < n) y[i] = x[i]; if (i == 7) x[i] = 99)
PLANTED(reads_past_the_end, if (i < n) y[i] = x[i] + 0 * x[i + 1])
PLANTED(adds_to_its_output, if (i < n) y[i] += x[i])
PLANTED(illegal_address, if (i < n) y[i + (1LL << 40)] = x[i])
