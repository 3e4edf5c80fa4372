# Sizes on both sides of the vector width (4), the step (8) and the tile (128), with more than one block each way.
tests:
  - name: affine
    op: Affine
    dtype: [float32, bfloat16]
    matrix: {n: [0, 1, 3, 4, 1023, 1024, 2051]}
    inputs: [[n]]
    attrs: {alpha: -2.6, beta: 0.3}

  - name: gemm
    op: Gemm
    shapes:
      - {m: [1, 127, 132], k: [0, 1, 8, 12, 23], n: [1, 4, 131]}
      - {m: 260, k: 40, n: 256}
    matrix: {flip: [0, 1]}
    inputs: {A: {shape: "[[m, k], [k, m]][flip]"}, B: {shape: "[[k, n], [n, k]][flip]"}}
    attrs: {transA: $flip, transB: $flip}

  - name: gemm-misaligned
    op: Gemm
    inputs: {A: {shape: [8, 16], layout: misaligned}, B: {shape: [16, 8], layout: misaligned}}

  - name: gemm-addend
    op: Gemm
    dtype: float16
    matrix: {c: [[], [1], [133], [130, 1], [1, 133], [130, 133]]}
    inputs: {A: [130, 20], B: [133, 20], C: $c}
    attrs: {transB: 1, alpha: 0.7, beta: -1.5}

  - name: matmul
    op: MatMul
    shapes:
      - {a: [[2, 3, 5, 7], [5, 7], [7]], b: [[2, 3, 7, 9], [1, 7, 9], [7]]}
      - {a: [[2, 130, 9]], b: [[2, 9, 129]]}
    inputs: [$a, $b]

  - name: conv
    op: Conv
    dtype: [float32, bfloat16]
    shapes:
      - {x: [[3, 6, 13, 11]], w: [[4, 3, 3, 2]], group: 2, strides: [[1, 2]], dilations: [[2, 1]], pads: [[2, 0, 1, 3]]}
      - {x: [[2, 8, 9, 9]], w: [[262, 4, 1, 1]], group: 2, strides: [[1, 1]], dilations: [[1, 1]], pads: [[0, 0, 0, 0]]}
      - {x: [[2, 5, 150]], w: [[5, 1, 11]], group: 5, strides: [[2]], dilations: [[3]], pads: [[7, 40]]}
    inputs: {X: $x, W: $w, B: {shape: "[w[0]]"}}
    attrs: {group: $group, strides: $strides, dilations: $dilations, pads: $pads}

  - name: conv-same
    op: Conv
    matrix: {padding: [SAME_UPPER, SAME_LOWER]}
    inputs: {X: [1, 3, 4, 7, 6], W: [2, 3, 2, 3, 4]}
    attrs: {auto_pad: $padding, strides: [1, 2, 1]}

  - name: conv-48-bits
    op: ConvIntegerBias
    dtype: int16
    description: Every sum needs more than 32 bits.
    inputs:
      x: {shape: [1, 41, 3, 4, 5], data: {constant: -32768}}
      w: {shape: [130, 41, 3, 3, 3], dtype: int8, data: {constant: -128}}
      bias: {shape: [1], dtype: int64}

  - name: max-pool
    op: MaxPool
    dtype: [int16, float16]
    matrix: {ceil: [0, 1]}
    inputs: {X: {shape: [2, 3, 5, 12, 11], data: {uniform: [-900, -1]}}}
    attrs: {kernel_shape: [2, 3, 2], strides: [2, 2, 3], dilations: [1, 2, 1], pads: [0, 2, 1, 1, 0, 0], ceil_mode: $ceil}
