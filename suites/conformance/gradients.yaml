# Backward kernels. A backend without gradients reports these as unsupported.
suite: conformance
defaults: {grad: true, dtype: [float32, float16, bfloat16]}
tests:
  - name: grad-conv
    description: >
      A weight's gradient sums over images and pixels, so its kernels block by batch. Pointwise, strided and
      depthwise convolutions each have their own.
    op: Conv
    shapes:
      - {label: pointwise, n: 5, c: 16, k: 24, size: 9, taps: 1, stride: 1, pad: 0, group: 1}
      - {label: shortcut, n: 3, c: 32, k: 16, size: 15, taps: 1, stride: 2, pad: 0, group: 1}
      - {label: stem, n: 2, c: 3, k: 16, size: 23, taps: 7, stride: 2, pad: 3, group: 1}
      - {label: block, n: 5, c: 17, k: 33, size: 7, taps: 3, stride: 1, pad: 1, group: 1}
      - {label: grouped, n: 3, c: 12, k: 18, size: 10, taps: 3, stride: 2, pad: 1, group: 3}
      - {label: depthwise, n: 3, c: 20, k: 20, size: 11, taps: 3, stride: 2, pad: 1, group: 20}
      - {label: gaps, n: 2, c: 8, k: 8, size: 12, taps: 2, stride: 3, pad: 0, group: 1}
    matrix: {layout: &images [null, channels_last]}
    layout: $layout
    inputs: {X: [n, c, size, size], W: [k, c // group, taps, taps], B: [k]}
    attrs: {strides: [$stride, $stride], pads: [$pad, $pad, $pad, $pad], group: $group}

  - name: grad-conv-few-channels
    description: Fewer channels than a vector holds, where a strided kernel that packs its input may overrun its buffer.
    op: Conv
    dtype: float32
    shapes: [{n: 32, c: 4, k: 8, size: 32}, {n: 2, c: [3, 7], k: 16, size: 56}]
    matrix: {layout: *images}
    layout: $layout
    inputs: {X: [n, c, size, size], W: [k, c, 1, 1]}
    attrs: {strides: [2, 2]}

  - name: grad-windows
    op: $op
    matrix:
      use:
        - {label: Conv-1d, op: Conv, in: [[3, 6, 19], [8, 6, 4], [8]], with: {pads: [3, 0], dilations: [2]}}
        - {label: Conv-3d, op: Conv, in: [[2, 4, 5, 6, 7], [6, 4, 3, 2, 3]], with: {strides: [1, 2, 2], pads: [1, 0, 1, 1, 0, 1]}}
        - {label: Conv-dilated, op: Conv, in: [&image [3, 6, 9, 10], [8, 3, 3, 2]], with: {group: 2, dilations: [2, 3], pads: [2, 1, 2, 1]}}
        - {label: ConvTranspose, op: ConvTranspose, in: [*image, [6, 4, 3, 3], [8]], with: {group: 2, strides: [2, 2], pads: [1, 1, 1, 1], output_padding: [1, 0]}}
        - {label: MaxPool, op: MaxPool, in: [*image], with: {kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1]}}
        - {label: MaxPool-ceil, op: MaxPool, in: [*image], with: {kernel_shape: [2, 3], strides: [2, 2], dilations: [2, 1], ceil_mode: 1}}
        - {label: AveragePool, op: AveragePool, in: [*image], with: {kernel_shape: [3, 3], strides: [2, 1], pads: [1, 1, 1, 1]}}
        - {label: AveragePool-ceil, op: AveragePool, in: [*image], with: {kernel_shape: [3, 3], strides: [2, 2], pads: [1, 1, 1, 1], ceil_mode: 1, count_include_pad: 1}}
        - {label: GlobalAveragePool, op: GlobalAveragePool, in: [*image], with: {}}
        - {label: GlobalMaxPool, op: GlobalMaxPool, in: [*image], with: {}}
        - {label: BatchNormalization, op: BatchNormalization, in: &batch [*image, [6], [6], [6], [6]], with: {epsilon: 0.1}}
        - {label: BatchNormalization-training, op: BatchNormalization, in: *batch, with: {training_mode: 1}}
        - {label: GroupNormalization, op: GroupNormalization, in: &scaled [*image, [6], [6]], with: {num_groups: 3}}
        - {label: InstanceNormalization, op: InstanceNormalization, in: *scaled, with: {}}
        - {label: PRelu, op: PRelu, in: [*image, [6, 1, 1]], with: {}}
        - {label: Resize, op: Resize, in: [*image, null, {values: [1, 1, 2, 3]}], with: {mode: nearest, coordinate_transformation_mode: asymmetric, nearest_mode: floor}}
        - {label: Pad, op: Pad, in: [*image, {values: [0, 0, 2, 1, 0, 0, 3, 2]}], with: {mode: reflect}}
      layout: *images
    layout: $layout
    inputs: $in
    attrs: $with

  - name: grad-rows
    description: The layout is the cotangent's too, which a backward kernel often takes to be dense.
    op: $op
    matrix:
      use:
        - {label: MatMul, op: MatMul, in: [[33, 65], [65, 17]], with: {}}
        - {label: MatMul-shared, op: MatMul, in: [[3, 2, 9, 16], [2, 16, 24]], with: {}}
        - {label: MatMul-vector, op: MatMul, in: [[33, 65], [65]], with: {}}
        - {label: Gemm, op: Gemm, in: [[33, 24], [17, 24], [17]], with: {transB: 1, alpha: 2.5, beta: -0.5}}
        - {label: Gemm-transposed, op: Gemm, in: [[16, 16], [16, 16], [16, 1]], with: {transA: 1}}
        - {label: Softmax, op: Softmax, in: [&logits {shape: &x [3, 5, 67], data: {normal: [0, 3]}}], with: {}}
        - {label: Softmax-inner, op: Softmax, in: [*logits], with: {axis: 1}}
        - {label: LogSoftmax, op: LogSoftmax, in: [*logits], with: {}}
        - {label: CrossEntropy, op: SoftmaxCrossEntropyLoss, in: [{shape: [17, 131], data: {normal: [0, 3]}}, [17]], with: {ignore_index: -100}}
        - {label: CrossEntropy-weighted, op: SoftmaxCrossEntropyLoss, in: [*logits, [3, 67], [5]], with: {reduction: none}}
        - {label: LayerNormalization, op: LayerNormalization, in: [*x, [67], [67]], with: {}}
        - {label: LayerNormalization-offset, op: LayerNormalization, in: [{shape: *x, data: {normal: [4, 1]}}, [5, 67]], with: {axis: 1, epsilon: 0.1}}
        - {label: RMSNormalization, op: RMSNormalization, in: [*x, [67]], with: {}}
        - {label: ReduceSum, op: ReduceSum, in: &reduced [*x, {values: [1]}], with: {keepdims: 0}}
        - {label: ReduceMean, op: ReduceMean, in: [*x, {values: [0, 2]}], with: {}}
        - {label: ReduceMax, op: ReduceMax, in: *reduced, with: {}}
        - {label: ReduceL2, op: ReduceL2, in: *reduced, with: {}}
        - {label: ReduceLogSumExp, op: ReduceLogSumExp, in: *reduced, with: {}}
        - {label: CumSum, op: CumSum, in: [*x, {values: 1}], with: {}}
        - {label: Add, op: Add, in: &broadcast [[3, 1, 67], [5, 1]], with: {}}
        - {label: Mul, op: Mul, in: *broadcast, with: {}}
        - {label: Div, op: Div, in: *broadcast, with: {}}
        - {label: Where, op: Where, in: [*x, *x, [67]], with: {}}
        - {label: Gather-repeats, op: Gather, in: [[7, 33], [4, 9]], with: {}}
        - {label: GatherElements, op: GatherElements, in: [*x, *x], with: {axis: 1}}
        - {label: Expand, op: Expand, in: [[5, 1], {values: *x}], with: {}}
        - {label: Concat, op: Concat, in: [*x, [3, 2, 67]], with: {axis: 1}}
        - {label: Slice, op: Slice, in: [*x, {values: [3]}, {values: [60]}, {values: [2]}, {values: [4]}], with: {}}
      layout: [null, transposed, broadcast]
    where: &one_type_for_layouts layout == null or dtype == 'float32'
    layout: $layout
    inputs: $in
    attrs: $with

  - name: grad-activations
    description: Both tails, and a length that leaves a remainder after any vector.
    op: $op
    matrix:
      use:
        - {label: Relu, op: Relu, with: {}}
        - {label: LeakyRelu, op: LeakyRelu, with: {alpha: 0.3}}
        - {label: Elu, op: Elu, with: {alpha: 2.5}}
        - {label: Selu, op: Selu, with: {}}
        - {label: Sigmoid, op: Sigmoid, with: {}}
        - {label: Tanh, op: Tanh, with: {}}
        - {label: Gelu, op: Gelu, with: {}}
        - {label: Gelu-tanh, op: Gelu, with: {approximate: tanh}}
        - {label: Swish, op: Swish, with: {}}
        - {label: Mish, op: Mish, with: {}}
        - {label: Softplus, op: Softplus, with: {}}
        - {label: HardSwish, op: HardSwish, with: {}}
        - {label: HardSigmoid, op: HardSigmoid, with: {}}
      layout: [null, strided]
    where: *one_type_for_layouts
    layout: $layout
    inputs: [{shape: [3, 203], data: {normal: [0, 3]}}]
    attrs: $with

  - name: grad-many-rows
    description: A parameter's gradient sums over every row, which a 16-bit accumulator cannot.
    op: $op
    matrix:
      use:
        - {label: Gemm, op: Gemm, in: [[515, 8], [8, 8], [8]]}
        - {label: LayerNormalization, op: LayerNormalization, in: [[515, 8], [8], [8]]}
        - {label: RMSNormalization, op: RMSNormalization, in: [[515, 8], [8]]}
        - {label: Tile, op: Tile, in: [[1, 8], {values: [515, 1]}]}
    inputs: $in

  - name: grad-attention
    op: Attention
    shapes:
      - {label: causal, heads: 2, kv: 2, q: 35, k: 35, causal: 1, mask: null, spread: 1}
      - {label: peaked, heads: 2, kv: 2, q: 33, k: 70, causal: 0, mask: null, spread: 4}
      - {label: grouped, heads: 4, kv: 2, q: 9, k: 35, causal: 0, mask: null, spread: 1}
      - {label: masked, heads: 2, kv: 2, q: 9, k: 35, causal: 0, mask: [[9, 35]], spread: 1}
    matrix: {layout: [null, permuted]}
    where: *one_type_for_layouts
    layout: $layout
    inputs:
      Q: {shape: [2, heads, q, 16], data: {normal: [0, $spread]}}
      K: [2, kv, k, 16]
      V: [2, kv, k, 16]
      attn_mask: $mask
    attrs: {is_causal: $causal}

  - name: grad-layer-sizes
    description: Backward kernels have size classes of their own, for rows, channels, heads and windows.
    op: $op
    pairwise: true
    matrix:
      use:
        - {label: Conv-patch, op: Conv, in: [[2, 3, 28, 28], [8, 3, 14, 14], [8]], with: {strides: [14, 14]}}
        - {label: Conv-column, op: Conv, in: [[2, 8, 5, 1], [8, 1, 5, 1]], with: {group: 8, strides: [2, 1], pads: [2, 0, 2, 0]}}
        - {label: Conv-multiplier, op: Conv, in: [[2, 8, 9, 9], [16, 1, 7, 7]], with: {group: 8, pads: [3, 3, 3, 3]}}
        - {label: Conv-wide, op: Conv, in: [[2, 64, 4, 4], [72, 64, 3, 3]], with: {pads: [1, 1, 1, 1]}}
        - {label: Conv-batch, op: Conv, in: [[67, 8, 3, 3], [8, 8, 3, 3], [8]], with: {}}
        - {label: AveragePool-whole, op: AveragePool, in: [&image [2, 8, 7, 7]], with: {kernel_shape: [7, 7]}}
        - {label: MaxPool-overlapping, op: MaxPool, in: [*image], with: {kernel_shape: [5, 5], pads: [2, 2, 2, 2]}}
        - {label: MaxPool-3d, op: MaxPool, in: [&volume [2, 4, 3, 6, 6]], with: {kernel_shape: [2, 3, 3], strides: [1, 2, 2]}}
        - {label: AveragePool-3d, op: AveragePool, in: [*volume], with: {kernel_shape: [2, 3, 3], strides: [1, 2, 2]}}
        - {label: BatchNormalization-3d, op: BatchNormalization, in: [*volume, [4], [4], [4], [4]], with: {training_mode: 1}}
        - {label: GroupNormalization-batch, op: GroupNormalization, in: [[130, 8, 2, 2], [8], [8]], with: {num_groups: 2}}
        - {label: GroupNormalization-pixels, op: GroupNormalization, in: [[2, 4, 33, 36], [4], [4]], with: {num_groups: 2}}
        - {label: LayerNormalization-rows, op: LayerNormalization, in: [[1027, 16], [16], [16]], with: {}}
        - {label: LayerNormalization-wide, op: LayerNormalization, in: [&wide [2, 4100], [4100], [4100]], with: {}}
        - {label: RMSNormalization-rows, op: RMSNormalization, in: [[1027, 16], [16]], with: {}}
        - {label: RMSNormalization-wide, op: RMSNormalization, in: [*wide, [4100]], with: {}}
        - {label: Softmax-wide, op: Softmax, in: [*wide], with: {}}
        - {label: LogSoftmax-wide, op: LogSoftmax, in: [*wide], with: {}}
        - {label: CrossEntropy-wide, op: SoftmaxCrossEntropyLoss, in: [[2, 33000], [2]], with: {reduction: none}}
        - {label: Gather-many, op: Gather, in: [[300, 4], [4100]], with: {}}
        - {label: Rotary, op: RotaryEmbedding, in: [[2, 3, 9, 16], [23, 4], [23, 4], [2, 9]], with: {rotary_embedding_dim: 8}}
        - {label: Attention-blocks, op: Attention, in: [&long [1, 1, 130, 64], *long, *long], with: {is_causal: 1}}
        - {label: Attention-deep, op: Attention, in: [[1, 2, 9, 256], &deep [1, 1, 17, 256], *deep], with: {softcap: 2.0}}
        - {label: Attention-one-query, op: Attention, in: [[2, 2, 1, 40], &keys [2, 2, 65, 40], *keys], with: {}}
      layout: *images
    layout: $layout
    inputs: $in
    attrs: $with
