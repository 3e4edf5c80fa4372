__global__ void relu(const float* x, float* y, long long size) {
  const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
  if (i < size) y[i] = x[i] < 0 ? 0 : x[i];
}
