# Tensors past 2³¹ bytes and past 2³¹ elements, where a 32-bit offset wraps. Large inputs are zeros, which take no memory,
# but for patches at their ends and around each power of two. A large output takes the backend up to 8.6 GB.
suite: large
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

  - name: any-axis
    description: Along the first axis an offset is a large stride times a position, and along a middle one the sum of two such.
    op: $op
    shapes: sizes
    matrix:
      use:
        - {label: ReduceSum, op: ReduceSum, others: [{values: [$axis]}], with: {}}
        - {label: ReduceMean, op: ReduceMean, others: [{values: [$axis]}], with: {}}
        - {label: ReduceMin, op: ReduceMin, others: [{values: [$axis]}], with: {}}
        - {label: ReduceL2, op: ReduceL2, others: [{values: [$axis]}], with: {}}
        - {label: ArgMax, op: ArgMax, others: [], with: &along {axis: $axis}}
        - {label: ArgMin, op: ArgMin, others: [], with: *along}
        - {label: TopK, op: TopK, others: [{values: [2]}], with: *along}
        - {label: Gather, op: Gather, others: [{values: [0, -1]}], with: *along}
        - {label: Slice, op: Slice, others: [{values: [-2]}, {values: [128]}, {values: [$axis]}], with: {}}
      place: &places
        - {label: first, x: [128, rows * 32], thin: [1, rows * 32], axis: 0}
        - {label: middle, x: [rows // 2, 128, 64], thin: [rows // 2, 1, 64], axis: 1}
        - {label: last, x: [rows * 32, 128], thin: [rows * 32, 1], axis: -1}
    inputs: "[$x] + others"
    attrs: $with

  - name: whole-tensor
    description: One axis holds every element, so a position passes the limit too.
    op: $op
    shapes: sizes
    matrix:
      use:
        - {label: ReduceSum, op: ReduceSum, others: []}
        - {label: ReduceMean, op: ReduceMean, others: []}
        - {label: Gather, op: Gather, others: [{values: [0, $rows * 4096 - 300, -1]}]}
        - {label: GatherElements, op: GatherElements, others: [{values: [0, $rows * 4096 - 300, -1]}]}
    where: op != 'ReduceMean' or past == 'bytes'
    inputs: "[[$rows * 4096]] + others"

  - name: last-position
    op: ArgMax
    shapes: sizes
    inputs: [[rows * 4096]]
    data: {constant: 1, patches: true}
    attrs: {select_last_index: 1}

  - name: few-results
    op: $op
    shapes: sizes
    matrix:
      use:
        - {label: GatherND, op: GatherND, in: [[rows, 4096], {values: [[0], [$rows - 1]]}], with: {}}
        - {label: GatherElements, op: GatherElements, in: [[rows, 4096], [rows, 2]], with: {axis: 1}}
        - {label: NLL, op: NegativeLogLikelihoodLoss, in: [[rows, 4096], [rows]], with: {reduction: none}}
        - {label: Gemm-weights, op: Gemm, in: [{shape: [2, 4096], data: uniform}, [rows, 4096]], with: {transB: 1}}
        - {label: MatMul-weights, op: MatMul, in: [{shape: [2, 4096], data: uniform}, [4096, rows]], with: {}}
        - {label: MatMul-vector, op: MatMul, in: [[rows, 4096], {shape: [4096], data: uniform}], with: {}}
        - {label: Conv-depthwise, op: Conv, in: [&images [rows // 16, 16, 64, 64], {shape: [16, 1, 3, 3], data: uniform}], with: {group: 16, strides: [8, 8]}}
        - {label: MaxPool, op: MaxPool, in: [*images], with: &window {kernel_shape: [3, 3], strides: [8, 8]}}
        - {label: AveragePool, op: AveragePool, in: [*images], with: *window}
        - {label: MaxPool-volume, op: MaxPool, in: [&volumes [rows // 16, 4, 4, 64, 64]], with: &cube {kernel_shape: [2, 2, 2], strides: [2, 8, 8]}}
        - {label: AveragePool-volume, op: AveragePool, in: [*volumes], with: *cube}
        - {label: GlobalMaxPool, op: GlobalMaxPool, in: [*images], with: {}}
        - {label: Resize-down, op: Resize, in: [*images, null, {values: [1, 1, 0.125, 0.125]}], with: {mode: linear}}
        - {label: GridSample, op: GridSample, in: [*images, {shape: [rows // 16, 2, 2, 2], data: uniform}], with: {}}
    inputs: $in
    attrs: $with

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

  - name: any-axis-kept
    op: $op
    shapes: sizes
    matrix:
      use:
        - {label: Softmax, op: Softmax, others: [], with: *along}
        - {label: CumSum, op: CumSum, others: [{values: $axis}], with: {}}
        - {label: Concat, op: Concat, others: [$thin], with: *along}
        - {label: Split, op: Split, others: [{values: [1, 127]}], with: *along}
        - {label: Pad, op: Pad, others: [{values: [1, 2]}, null, {values: [$axis]}], with: {mode: reflect}}
      place: *places
    where: past == 'elements'
    inputs: "[$x] + others"
    attrs: $with

  - name: many-results
    op: $op
    shapes: sizes
    matrix:
      use:
        - {label: Cast, op: Cast, in: [&matrix [rows, 4096]], with: {to: bfloat16}}
        - {label: Gelu, op: Gelu, in: [*matrix], with: {}}
        - {label: Swish, op: Swish, in: [*matrix], with: {}}
        - {label: Mul, op: Mul, in: [*matrix, *matrix], with: {}}
        - {label: Add-outer, op: Add, in: [{shape: [rows, 1], data: uniform}, &row {shape: [4096], data: uniform}], with: {}}
        - {label: Where, op: Where, in: [{shape: [4096], data: {choice: [0, 1]}}, *matrix, *row], with: {}}
        - {label: Quantize, op: QuantizeLinear, in: [*matrix, {values: 0.01}], with: {output_dtype: int8}}
        - {label: LayerNorm, op: LayerNormalization, in: [*matrix, *row, *row], with: {}}
        - {label: LayerNorm-short, op: LayerNormalization, in: [[rows * 32, 129], {shape: [129], data: uniform}], with: {}}
        - {label: RMSNorm-short, op: RMSNormalization, in: [[rows * 32, 129], {shape: [129], data: uniform}], with: {}}
        - {label: Softmax-short, op: Softmax, in: [[rows * 32, 129]], with: {}}
        - {label: Softmax-vocabulary, op: Softmax, in: [[rows // 32, 131075]], with: {}}
        - {label: BatchNorm, op: BatchNormalization, in: [*images, &channels {shape: [16], data: {uniform: [0.5, 2]}}, *channels, *channels, *channels], with: {}}
        - {label: GroupNorm, op: GroupNormalization, in: [*images, *channels, *channels], with: {num_groups: 4}}
        - {label: InstanceNorm, op: InstanceNormalization, in: [*images, *channels, *channels], with: {}}
        - {label: Rotary, op: RotaryEmbedding, in: [[rows // 64, 32, 64, 128], &table {shape: [64, 64], data: uniform}, *table, [rows // 64, 64]], with: {}}
        - {label: Attention, op: Attention, in: [[rows // 64, 32, 64, 128], &keys {shape: [rows // 64, 1, 2, 128], data: normal}, *keys], with: {}}
        - {label: Conv, op: Conv, in: [&small [rows // 16, 1, 64, 64], {shape: [16, 1, 3, 3], data: uniform}], with: {pads: [1, 1, 1, 1]}}
        - {label: ConvTranspose, op: ConvTranspose, in: [*small, {shape: [1, 4, 2, 2], data: uniform}], with: {strides: [2, 2]}}
        - {label: Resize-nearest, op: Resize, in: [*small, null, {values: [1, 1, 4, 4]}], with: {}}
        - {label: Resize-linear, op: Resize, in: [*small, null, {values: [1, 1, 4, 4]}], with: {mode: linear}}
        - {label: Embedding, op: Gather, in: [{shape: [33, 4096], data: uniform}, [rows]], with: {}}
        - {label: Expand, op: Expand, in: [{shape: [rows, 1], data: uniform}, {values: [1, 4096]}], with: {}}
        - {label: Tile, op: Tile, in: [[rows, 64], {values: [1, 64]}], with: {}}
        - {label: Trilu, op: Trilu, in: [*images], with: {}}
        - {label: Transpose, op: Transpose, in: [*matrix], with: {}}
        - {label: DepthToSpace, op: DepthToSpace, in: [*images], with: {blocksize: 2}}
        - {label: TensorScatter, op: TensorScatter, in: [[rows // 32, 1024, 128], {shape: [rows // 32, 1, 128], data: uniform}, [rows // 32]], with: {}}
    where: past == 'elements'
    inputs: $in
    attrs: $with

  - name: views
    description: A view's strides take a kernel of their own, with its own offsets.
    op: $op
    shapes: sizes
    matrix:
      use:
        - {label: Relu, op: Relu, others: [], with: {}}
        - {label: ReduceSum, op: ReduceSum, others: [{values: [2, 3]}], with: {}}
        - {label: Conv, op: Conv, others: [{shape: [2, 16, 3, 3], data: uniform}], with: {strides: [8, 8]}}
        - {label: MaxPool, op: MaxPool, others: [], with: *window}
        - {label: Resize, op: Resize, others: [null, {values: [1, 1, 1, 1.03125]}], with: {}}
        - {label: GroupNorm, op: GroupNormalization, others: [*channels, *channels], with: {num_groups: 4}}
    where: past == 'elements'
    layout: [channels_last, null]
    inputs: "[[$rows // 16, 16, 64, 64]] + others"
    attrs: $with
