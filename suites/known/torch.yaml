# What `conformance` finds in PyTorch on an x86-64 CPU with AVX2 or AVX-512; plugins/opvet-torch/README.md explains each cause.
# Which kernel runs depends on the processor, so every entry has `some`.
format: 1
known:
  - reason: a 16-bit product is kept in 16 bits
    op: ReduceProd
    <<: &narrow {dtype: [float16, bfloat16], some: true, backend: "torch:", version: ">=2.13"}
  - reason: a 16-bit transposed convolution is rounded after each tap
    op: ConvTranspose
    <<: *narrow
  - reason: 16-bit gradients of a convolution are rounded after each image or tap
    id: conformance/grad-*
    op: Conv
    <<: *narrow
  - reason: 16-bit gradients of a scale and a bias are summed over the rows in 16 bits
    id: conformance/grad-*
    op: LayerNormalization
    <<: *narrow
  - reason: 16-bit losses are summed in 16 bits
    op: [NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss]
    <<: *narrow
  - reason: an intermediate overflows although the result fits
    id: [conformance/function-ranges*, conformance/function-whole-range*]
    op: [Sinh, Cosh, Gelu, HardSwish]
    <<: &cpu {some: true, backend: "torch:", version: ">=2.13"}
  - reason: the AVX-512 kernel for Gelu is NaN at infinity
    id: conformance/function-special*
    op: Gelu
    <<: *cpu
  - reason: the vectorised fmod is NaN where the quotient overflows
    id: conformance/mod-floats[special-*]
    <<: *cpu
  - reason: the AVX2 kernel for a channels-last weight gradient of few channels corrupts the heap
    id: conformance/grad-conv-few-channels[*channels_last-float32]
    status: [fail, crash, timeout]
    <<: *cpu
  - reason: that corruption may end the worker only in its next case
    id: conformance/grad-conv-few-channels[*layout_null-float32]
    status: [crash, timeout]
    <<: *cpu
