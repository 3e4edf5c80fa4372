suite: large
description: >
  Tensors past 2³¹ bytes and past 2³¹ elements, where a 32-bit offset wraps. Large inputs are zeros, which take no memory,
  but for patches at their ends and around each power of two. A large output takes the backend up to 8.6 GB.
defaults: {data: {patches: true}}

shape_sets:
  # In rows of 4,096.
  sizes:
    - {past: bytes, dtype: float32, rows: 131200}
    - {past: elements, dtype: float16, rows: 524416}
  sizes-and-unsigned:
    - sizes
    - {past: unsigned, dtype: float16, rows: 1048704}

tests:
  # Small outputs
  - name: embedding
    op: Gather
    shapes: sizes-and-unsigned
    inputs: [[rows, 4096], {values: [0, $rows - 129, $rows - 128, $rows - 1]}]

  - name: last-rows
    op: Slice
    shapes: sizes-and-unsigned
    inputs: [[rows, 4096], {values: [$rows - 160]}, {values: [$rows]}]

  - name: row-reductions
    op: $op
    shapes: sizes
    matrix: {op: [ReduceSum, ReduceMax]}
    inputs: [[rows, 4096], {values: [1]}]
    data: {normal: [0, 1], patches: true}

  - name: row-argmax
    op: ArgMax
    shapes: sizes
    inputs: [[rows, 4096]]
    attrs: {axis: 1}

  - name: tall-product
    op: MatMul
    shapes: sizes
    inputs: [[rows, 4096], {shape: [4096, 2], data: uniform}]

  - name: batched-product
    op: MatMul
    shapes: sizes
    inputs: [[rows // 32, 32, 4096], {shape: [rows // 32, 4096, 1], data: {patches: true}}]

  - name: strided-conv
    op: Conv
    shapes: sizes
    inputs: [[rows // 16, 16, 64, 64], {shape: [2, 16, 3, 3], data: uniform}]
    attrs: {strides: [8, 8]}

  - name: pool
    op: GlobalAveragePool
    shapes: sizes
    inputs: [[rows // 16, 16, 64, 64]]

  - name: cross-entropy
    description: Not in float32, where the same small error in every row of zeros takes the judge many minutes.
    op: SoftmaxCrossEntropyLoss
    shapes: sizes
    where: past == 'elements'
    inputs: [[rows // 32, 131072], [rows // 32]]
    attrs: {reduction: none}

  - name: cache
    description: One query for each sample of a huge cache.
    op: Attention
    shapes: sizes
    inputs: {Q: {shape: [rows // 32, 1, 1, 128], data: normal}, K: [rows // 32, 1, 1024, 128], V: {shape: [rows // 32, 1, 1024, 1], data: normal}}

  - name: mask
    description: In float32, since 16 bits would take the judge many minutes.
    op: Attention
    shapes: [{past: bytes, rows: 131200}, {past: elements, rows: 524416}]
    inputs:
      Q: {shape: [rows // 64, 1, 64, 1], data: normal}
      K: {shape: [rows // 64, 1, 4096, 1], data: normal}
      V: {shape: [rows // 64, 1, 4096, 1], data: {normal: [0, 1], patches: true}}
      attn_mask: {shape: [rows // 64, 1, 64, 4096], data: {normal: [0, 3], patches: true}}

  # Large outputs
  - name: elementwise
    op: Add
    shapes: sizes
    inputs: [[rows, 4096], {shape: [4096], data: uniform}]

  - name: activation
    op: Relu
    shapes: sizes
    inputs: [[rows, 4096]]

  - name: softmax
    op: $op
    shapes: sizes-and-unsigned
    matrix: {op: [Softmax, LogSoftmax]}
    where: op == 'Softmax' or past == 'elements'
    inputs: [[rows, 4096]]

  - name: scan
    op: CumSum
    shapes: sizes-and-unsigned
    inputs: [[rows, 4096], {values: 1}]

  - name: norm
    op: RMSNormalization
    shapes: sizes
    inputs: [[rows, 4096], {shape: [4096], data: uniform}]

  - name: transpose
    op: Transpose
    shapes: sizes
    inputs: [[rows // 64, 64, 4096]]
    attrs: {perm: [0, 2, 1]}

  - name: wide-product
    op: MatMul
    shapes: sizes-and-unsigned
    inputs: [{shape: [rows // 64, 64, 2], layout: transposed}, [rows // 64, 2, 4096]]
    data: uniform

  - name: state-update
    op: ScatterND
    shapes: sizes
    inputs: [[rows, 4096], {values: [[0], [$rows - 128], [$rows - 1]]}, {shape: [3, 4096], data: uniform}]
