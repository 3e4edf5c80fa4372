suite: googlenet-gemm
description: The 64 matrix products of GoogLeNet (Inception v1).
include: shapes/googlenet.yaml
tests:
  - name: gemm
    op: Gemm
    shapes: googlenet-gemm
    inputs:
      A: [m, k]
      B: [k, n]
