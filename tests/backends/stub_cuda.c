/* Stands in for the CUDA libraries, so that ONNX Runtime's real CUDA provider loads, assigns nodes and checks
   their attributes without a GPU. Memory is the host's and no kernel runs, so outputs mean nothing.
   Every function that is not here does nothing and succeeds. */
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

cudaError_t cudaGetDeviceCount(int *count) { *count = 1; return 0; }
cudaError_t cudaGetDevice(int *device) { *device = 0; return 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { *version = 13000; return 0; }
cudaError_t cudaDriverGetVersion(int *version) { *version = 13000; return 0; }
cudaError_t cudaMemGetInfo(size_t *left, size_t *all) { *left = *all = 1ul << 33; return 0; }
cudaError_t cudaMalloc(void **p, size_t size) { return (*p = calloc(size + 1, 1)) ? 0 : cudaErrorMemoryAllocation; }
cudaError_t cudaMallocHost(void **p, size_t size) { return cudaMalloc(p, size); }
cudaError_t cudaFree(void *p) { free(p); return 0; }
cudaError_t cudaFreeHost(void *p) { return cudaFree(p); }
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind) { memmove(to, from, size); return 0; }
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) { return cudaMemcpy(to, from, size, kind); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) { *stream = malloc(1); return 0; }
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) { *status = 0; return 0; }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) { *value = 1024; return 0; }
const char *cudaGetErrorString(cudaError_t error) { return "stub"; }
const char *cudaGetErrorName(cudaError_t error) { return "stub"; }

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *gpu, int device) {
  *gpu = (struct cudaDeviceProp){.name = "stub", .major = 8, .warpSize = 32, .multiProcessorCount = 100,
    .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 2048, .maxThreadsDim = {1024, 1024, 64},
    .maxGridSize = {2147483647, 65535, 65535}, .sharedMemPerBlock = 49152, .totalGlobalMem = 1ul << 33};
  return 0;
}

int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "stub, not a GPU"); return 0; }
static int math_mode;
int cublasSetMathMode(void *handle, int mode) { math_mode = mode; return 0; }
int cublasGetMathMode(void *handle, int *mode) { *mode = math_mode; return 0; }
int cublasGemmEx() { printf("product in math mode %d\n", math_mode); return fflush(stdout); }
int cublasGemmStridedBatchedEx() { return cublasGemmEx(); }
int cublasGemmBatchedEx() { return cublasGemmEx(); }

int cudnnCreate(void **handle) { *handle = malloc(1); return 0; }
size_t cudnnGetVersion(void) { return 91900; }
const char *cudnnGetErrorString(int status) { return "stub"; }
/* cuDNN's graphs cannot be faked, so convolutions end here. */
int cudnnBackendCreateDescriptor(int kind, void **descriptor) { return 1001; }
