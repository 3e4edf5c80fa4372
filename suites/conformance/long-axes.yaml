# Sizes at which a 16-bit index, a grid of 65,535 blocks or a kernel for one block of a row runs out.
suite: conformance
shape_sets:
  long_axes:
    use:
      - {label: MatMul-batch, op: MatMul, in: [[65537, 1, 2], [65537, 2, 2]], with: {}}
      - {label: MatMul-rows, op: MatMul, in: [[65537, 3], [3, 2]], with: {}}
      - {label: MatMul-columns, op: MatMul, in: [[2, 3], [3, 65537]], with: {}}
      - {label: Gemm-rows, op: Gemm, in: [[3, 65537], [3, 2], [2]], with: {transA: 1}}
      - {label: Gemm-columns, op: Gemm, in: [[2, 3], [65537, 3], [65537]], with: {transB: 1}}
      - {label: Einsum-batch, op: Einsum, in: [[65537, 2, 2], [65537, 2]], with: {equation: "bij,bj->bi"}}
      - {label: MatMulInteger-rows, op: MatMulInteger, in: [[65537, 3], [3, 2]], with: {}}
      - {label: MatMulInteger-columns, op: MatMulInteger, in: [[2, 3], [3, 65537]], with: {}}
      - {label: Conv-batch, op: Conv, in: [[65537, 1, 2, 2], [1, 1, 2, 1]], with: {}}
      - {label: Conv-filters, op: Conv, in: [[1, 1, 2, 2], [65537, 1, 2, 1], [65537]], with: {}}
      - {label: Conv-filters-1d, op: Conv, in: [[1, 1, 3], [65537, 1, 2]], with: {}}
      - {label: Conv-channels, op: Conv, in: [[1, 65537, 1, 2], [2, 65537, 1, 1]], with: {}}
      - {label: Conv-groups, op: Conv, in: [[1, 65537, 1, 2], [65537, 1, 1, 2]], with: {group: 65537}}
      - {label: Conv-samples, op: Conv, in: [[1, 2, 70001], [2, 2, 3]], with: {}}
      - {label: Conv-height, op: Conv, in: [[1, 1, 65540, 2], [1, 1, 3, 1]], with: {}}
      - {label: ConvTranspose-batch, op: ConvTranspose, in: [[65537, 1, 1, 1], [1, 1, 2, 1]], with: {}}
      - {label: ConvTranspose-filters, op: ConvTranspose, in: [[1, 2, 1, 1], [2, 65537, 1, 2]], with: {}}
      - {label: ConvTranspose-samples, op: ConvTranspose, in: [[1, 2, 35001], [2, 1, 4]], with: {strides: [2]}}
      - {label: Attention-batch, op: Attention, in: [[65537, 1, 1, 1], [65537, 1, 2, 1], [65537, 1, 2, 1]], with: {}}
      - {label: Attention-heads, op: Attention, in: [[257, 256, 1, 1], [257, 2, 2, 1], [257, 2, 2, 1]], with: {}}
      - {label: Attention-queries, op: Attention, in: [[1, 1, 65537, 2], [1, 1, 3, 2], [1, 1, 3, 2]], with: {}}
      - {label: Rotary-tokens, op: RotaryEmbedding, in: [[1, 1, 65537, 2], [65537, 1], [65537, 1], [1, 65537]], with: {}}
      - {label: Rotary-positions, op: RotaryEmbedding, in: [[1, 2, 33, 4], [131072, 2], [131072, 2], [1, 33]], with: {}}
      - {label: BatchNorm-batch, op: BatchNormalization, in: [[65537, 2, 1], [2], [2], [2], [2]], with: {}}
      - {label: BatchNorm-channels, op: BatchNormalization, in: [[1, 65537, 2], [65537], [65537], [65537], [65537]], with: {}}
      - {label: InstanceNorm-batch, op: InstanceNormalization, in: [[65537, 1, 2], [1], [1]], with: {epsilon: 4.0}}
      - {label: InstanceNorm-pixels, op: InstanceNormalization, in: [[1, 2, 257, 257], [2], [2]], with: {}}
      - {label: GroupNorm-batch, op: GroupNormalization, in: [[65537, 2, 1], [2], [2]], with: {num_groups: 1, epsilon: 4.0}}
      - {label: GroupNorm-pixels, op: GroupNormalization, in: [[1, 2, 257, 257], [2], [2]], with: {num_groups: 1}}
      - {label: LayerNorm-rows, op: LayerNormalization, in: [[65537, 2], [2]], with: {epsilon: 4.0}}
      - {label: RMSNorm-rows, op: RMSNormalization, in: [[65537, 2], [2]], with: {}}
      - {label: CrossEntropy-rows, op: SoftmaxCrossEntropyLoss, in: [[65537, 2], [65537]], with: {reduction: none}}
      - {label: TopK-rows, op: TopK, in: [[65537, 2], {values: [1]}], with: {}}
      - {label: CumSum-rows, op: CumSum, in: [[65537, 2], {values: 1}], with: {}}
      - {label: CumSum-columns, op: CumSum, in: [[2, 65537], {values: 0}], with: {}}
      - {label: Gather-table, op: Gather, in: [[128256, 2], [33]], with: {}}
      - {label: Gather-indices, op: Gather, in: [[33, 2], [65537]], with: {}}
      - {label: GatherElements, op: GatherElements, in: [[1, 70001], [1, 70001]], with: {axis: 1}}
      - {label: GatherND, op: GatherND, in: [[70001, 2], [65537, 1]], with: {}}
      - {label: ScatterElements, op: ScatterElements, in: [[131073], [65537], [65537]], with: {}}
      - {label: ScatterND, op: ScatterND, in: [[131073], [65537, 1], [65537]], with: {}}
      - {label: TensorScatter, op: TensorScatter, in: [[1, 70001, 2], [1, 3, 2], {values: [69000]}], with: {}}
      - {label: Transpose-rows, op: Transpose, in: [[65537, 2]], with: {}}
      - {label: Transpose-columns, op: Transpose, in: [[2, 65537]], with: {}}
      - {label: Transpose-batch, op: Transpose, in: [[65537, 2, 2]], with: {perm: [0, 2, 1]}}
      - {label: Concat-rows, op: Concat, in: [[65537, 1], [65537, 2]], with: {axis: 1}}
      - {label: Concat-length, op: Concat, in: [[65537], [9]], with: {axis: 0}}
      - {label: Split, op: Split, in: [[65537, 2]], with: {axis: 1, num_outputs: 2}}
      - {label: Slice, op: Slice, in: [[70001, 2], {values: [3, 1]}, {values: [70000, 2]}], with: {}}
      - {label: Pad-batch, op: Pad, in: [[65537, 1, 2], {values: [0, 0, 1, 0, 0, 0]}], with: {mode: reflect}}
      - {label: Pad-length, op: Pad, in: [[1, 1, 70001], {values: [0, 0, 2, 0, 0, 3]}], with: {}}
      - {label: Expand, op: Expand, in: [[65537, 1], {values: [1, 2]}], with: {}}
      - {label: Tile, op: Tile, in: [[65537, 1], {values: [1, 2]}], with: {}}
      - {label: Where, op: Where, in: [[65537, 1], [65537, 2], [2]], with: {}}
      - {label: Trilu, op: Trilu, in: [[65537, 2, 2]], with: {}}
      - {label: Cast, op: Cast, in: [[65537, 2]], with: {to: float16}}
      - {label: Resize-batch, op: Resize, in: [[65537, 1, 1, 2], null, {values: [1, 1, 1, 1.5]}], with: {mode: linear}}
      - {label: Resize-width, op: Resize, in: [[1, 1, 1, 35001], null, {values: [1, 1, 1, 2]}], with: {}}
      - {label: GridSample-points, op: GridSample, in: [[1, 1, 2, 2], [1, 65537, 1, 2]], with: {}}
      - {label: Quantize-rows, op: QuantizeLinear, in: [[65537, 2], [65537], [65537]], with: {axis: 0}}
      - {label: Dequantize-rows, op: DequantizeLinear, in: [[65537, 2], [65537], [65537]], with: {axis: 0}}
tests:
  - name: long-elementwise
    description: Past a grid in rows and in columns. Broadcasting keeps the axes from being merged.
    op: $op
    shapes:
      - {count: 1, op: [Relu, Neg, Sqrt, Exp, Tanh, Sigmoid, Gelu, Swish, Identity]}
      - {count: 2, op: [Add, Sub, Mul, Div, Max, Less, PRelu]}
    matrix: {sizes: [{a: [65537, 2], b: [65537, 1]}, {a: [2, 65537], b: [65537]}]}
    inputs: "[$a] if $count == 1 else [$a, $b]"

  - name: long-axes
    description: Each axis of an operator in turn. A large epsilon keeps rows of two values well conditioned.
    op: $op
    shapes: long_axes
    inputs: $in
    attrs: $with

  - name: long-whole
    description: No axis is long, but the whole is past 2²⁰ elements, where a grid is capped and threads share the work.
    op: $op
    matrix:
      use:
        - {label: Relu, op: Relu, in: [&whole [1031, 1029]], with: {}}
        - {label: Add, op: Add, in: [*whole, [1029]], with: {}}
        - {label: Cast, op: Cast, in: [*whole], with: {to: float64}}
        - {label: Transpose, op: Transpose, in: [*whole], with: {}}
        - {label: ReduceSum, op: ReduceSum, in: [*whole], with: {}}
        - {label: ReduceMax, op: ReduceMax, in: [*whole, {values: [0]}], with: {}}
        - {label: Softmax, op: Softmax, in: [*whole], with: {}}
        - {label: LayerNorm, op: LayerNormalization, in: [*whole, [1029]], with: {}}
        - {label: MatMul, op: MatMul, in: [[1031, 8], [8, 1029]], with: {}}
        - {label: Conv, op: Conv, in: [&picture [1, 4, 515, 513], [2, 4, 3, 3]], with: {strides: [2, 2]}}
        - {label: MaxPool, op: MaxPool, in: [*picture], with: {kernel_shape: [2, 2], strides: [2, 2]}}
    inputs: $in
    attrs: $with

  - name: long-pools
    op: $op
    matrix:
      op: [MaxPool, AveragePool]
      shape: [[65537, 1, 1, 2], [1, 65537, 1, 2], [1, 1, 2, 65539]]
    inputs: [$shape]
    attrs: {kernel_shape: [1, 2]}

  - name: long-global-pools
    op: $op
    dtype: [float32, float16]
    matrix:
      op: [GlobalMaxPool, GlobalAveragePool]
      shape: [[65537, 1, 1, 2], [1, 65537, 1, 2], [1, 2, 257, 257]]
    inputs: [$shape]
    data: {uniform: [0.5, 2]}

  - name: long-many-rows
    description: More independent rows, or columns, than a grid has blocks.
    op: $op
    matrix:
      op: [Softmax, LogSoftmax, ArgMax, ArgMin, LpNormalization]
      rows: [{shape: [65537, 2], axis: 1}, {shape: [2, 65537], axis: 0}]
    inputs: [$shape]
    attrs: {axis: $axis}

  - name: long-reductions
    description: Many rows, and few that are so long that they are summed in parts.
    op: $op
    dtype: [float32, float16, bfloat16]
    pairwise: true
    matrix:
      op: [ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceL2, ReduceLogSumExp]
      shape: [[65537, 2], [2, 70001]]
      axis: [0, 1]
    where:
      - dtype == 'float32' or (shape[0] == 2 and axis == 1)
      - op != 'ReduceLogSumExp' or shape[0] == 2 or axis == 1
    inputs: [$shape, {values: [$axis]}]

  - name: long-vocabulary
    description: A row of logits. Where they rise, the largest is the last and every block raises the maximum.
    op: $op
    dtype: [float32, float16, bfloat16]
    pairwise: true
    matrix:
      op: [Softmax, LogSoftmax, ArgMax]
      row: [{n: 50257, order: null}, {n: 128256, order: ascending}]
    inputs: [{shape: [1, n], data: {normal: [0, 3], order: $order}}]
    attrs: {axis: 1}

  - name: long-sampling
    op: $op
    dtype: [float32, float16]
    matrix:
      use:
        - {label: TopK, op: TopK, in: [[2, 128256], {values: [50]}], data: normal}
        - {label: TopK-close, op: TopK, in: [[1, 70001], {values: [2048]}], data: {uniform: [1, 1.1]}}
        - {label: CumSum, op: CumSum, in: [[1, 70001], {values: 1}], data: {uniform: [0, 1e-3]}}
        - {label: CrossEntropy, op: SoftmaxCrossEntropyLoss, in: [[1, 128256], {values: [128255]}], data: null}
        - {label: ArgMin, op: ArgMin, in: [[70001]], data: {normal: [0, 1], order: descending}}
    inputs: $in
    data: $data

  - name: long-norms
    description: Hidden sizes past one block, and past the largest block.
    op: $op
    dtype: [float32, float16, bfloat16]
    matrix: {op: [LayerNormalization, RMSNormalization], n: [8200, 16384, 65544]}
    where: n < 65536 or dtype == 'float32'
    inputs: [[2, n], [n]]

  - name: long-sums
    description: Long enough to be split between blocks.
    op: MatMul
    dtype: [float32, float16, bfloat16]
    shapes: [{m: 1, k: 70001, n: 2}, {m: 4, k: 14336, n: 8}]
    inputs: [[m, k], [k, n]]

  - name: long-tiles
    description: Several tiles along every axis, and a part of one.
    op: MatMul
    dtype: [float32, float16, bfloat16]
    shapes: [{m: 264, k: 136, n: 264}, {m: 129, k: 520, n: 130}]
    inputs: [[m, k], [k, n]]

  - name: long-contexts
    description: >
      Decoding splits the keys and merges the parts. With a mean in V, an output that is not yet divided by its sum
      outgrows float16.
    op: Attention
    dtype: [float32, float16, bfloat16]
    shapes: [{q: 1, kv: 4099, d: 16}, {q: 2, kv: 70001, d: 2}]
    inputs:
      Q: {shape: [1, 2, q, d], data: {normal: [0, 0.3]}}
      K: [1, 1, kv, d]
      V: {shape: [1, 1, kv, d], data: {normal: [20, 10]}}

  - name: long-contexts-ending
    description: The keys that count lie past 65,535.
    op: Attention
    opset: 25
    dtype: [float32, float16, bfloat16]
    inputs:
      Q: [2, 1, 1, 2]
      K: [2, 1, 70001, 2]
      V: [2, 1, 70001, 2]
      nonpad_kv_seqlen: {values: [70001, 65600]}
    attrs: {is_causal: 1, left_window_size: 128}

  - name: long-prefill
    description: Several blocks of queries and keys, at the head sizes that have kernels of their own.
    op: Attention
    dtype: [float32, float16, bfloat16]
    shapes: [{q: 257, kv: 257, d: 64, dv: 64}, {q: 33, kv: 130, d: [80, 96, 256], dv: 80}, {q: 2, kv: 70, d: 576, dv: 512}, {q: 130, kv: 33, d: 192, dv: 128}]
    inputs: {Q: [1, 1, q, d], K: [1, 1, kv, d], V: [1, 1, kv, dv]}
    attrs: {is_causal: 1}

  - name: attention-head-sizes
    description: Each has kernels of its own in 16 bits, for decoding and with a causal mask.
    op: Attention
    dtype: [float16, bfloat16]
    pairwise: true
    matrix:
      d: [32, 40, 64, 72, 80, 96, 112, 120, 128, 160, 192, 224, 256]
      use: [{q: 1, causal: 0}, {q: 5, causal: 1}]
    inputs: {Q: [2, 2, q, d], K: [2, 1, 7, d], V: [2, 1, 7, d]}
    attrs: {is_causal: $causal}
