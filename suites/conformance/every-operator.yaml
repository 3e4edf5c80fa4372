# One table in which every attribute and optional input changes the result, crossed with the types and the layouts.
# `opvet audit conformance` names what a new operator still lacks here.
suite: conformance
tests:
  - name: options
    description: Kernels are written once for each type, and one of them may forget an option.
    op: $op
    dtype: &floats [float32, float16, bfloat16, float64]
    matrix:
      use: &uses
        # Elementwise
        - {label: Affine, op: Affine, in: &one [&x [2, 3, 5, 8]], with: {alpha: 2.5, beta: -0.75}}
        - {label: Celu, op: Celu, in: *one, with: {alpha: 2.5}}
        - {label: Elu, op: Elu, in: *one, with: {alpha: 2.5}}
        - {label: Gelu, op: Gelu, in: [{shape: [2, 3, 5, 64], data: {uniform: [-4, 3]}}], with: {approximate: tanh}}
        - {label: HardSigmoid, op: HardSigmoid, in: *one, with: {alpha: 0.5, beta: 0.25}}
        - {label: LeakyRelu, op: LeakyRelu, in: *one, with: {alpha: 0.3}}
        - {label: Selu, op: Selu, in: *one, with: {alpha: 2.5, gamma: 0.5}}
        - {label: Shrink, op: Shrink, in: *one, with: {bias: 0.125, lambd: 0.25}}
        - {label: Swish, op: Swish, in: *one, with: {alpha: 2.5}}
        - {label: ThresholdedRelu, op: ThresholdedRelu, in: *one, with: {alpha: 0.25}}
        - {label: IsInf-positive, op: IsInf, in: &infinite [{shape: *x, data: {special: [.inf, -.inf, .nan]}}], with: {detect_negative: 0}}
        - {label: IsInf-negative, op: IsInf, in: *infinite, with: {detect_positive: 0}}
        - {label: IsNaN, op: IsNaN, in: *infinite, with: {}}
        - {label: Clip, op: Clip, in: [*x, {values: -0.5}, {values: 0.25}], with: {}}
        - {label: Mod, op: Mod, in: [*x, *x], with: {fmod: 1}}
        - {label: PRelu, op: PRelu, in: [*x, [3, 1, 8]], with: {}}
        - {label: Where, op: Where, in: [*x, *x, *x], with: {}}
        - {label: Dropout, op: Dropout, in: *one, with: {}}
        - {label: Cast, op: Cast, in: [&beyond {shape: *x, data: {choice: [-600, 0.3, 7, 900]}}], with: {to: float8_e4m3fn, saturate: 0}}
        - {label: Cast-scale, op: Cast, in: *one, with: {to: float8_e8m0fnu, round_mode: down}}
        - {label: CastLike, op: CastLike, in: [*beyond, {shape: [1], dtype: float8_e4m3fn}], with: {saturate: 0}}
        - {label: CastLike-scale, op: CastLike, in: [*x, {shape: [1], dtype: float8_e8m0fnu}], with: {round_mode: nearest}}
        - {label: Quantize, op: QuantizeLinear, in: [*x, [2, 3, 5, 2], [2, 3, 5, 2]], with: {axis: 3, block_size: 4}}
        - {label: Quantize-float8, op: QuantizeLinear, in: [*beyond, {values: 0.5}], with: {output_dtype: float8_e4m3fn, saturate: 0}}
        # Products
        - {label: MatMul, op: MatMul, in: [[2, 3, 5, 16], [2, 3, 16, 8]], with: {}}
        - {label: MatMul-broadcast, op: MatMul, in: [[1, 3, 5, 16], [2, 3, 16, 8]], with: {}}
        - {label: MatMul-matrices, op: MatMul, in: [[9, 16], [16, 24]], with: {}}
        - {label: MatMul-vector, op: MatMul, in: [[9, 16], [16]], with: {}}
        - {label: Gemm, op: Gemm, in: [[9, 16], [16, 24], [9, 24]], with: {alpha: 2.5, beta: -0.5}}
        - {label: Gemm-transposed, op: Gemm, in: [[16, 16], [16, 16], [16]], with: {transA: 1, transB: 1}}
        - {label: Einsum, op: Einsum, in: [*x, [2, 3, 7, 8]], with: {equation: "bhqd,bhkd->bhqk"}}
        - {label: Conv, op: Conv, in: &conv [[2, 4, 7, 8], [6, 2, 3, 3], [6]], with: {group: 2, pads: [1, 0, 1, 2], strides: [2, 1], dilations: [1, 2]}}
        - {label: Conv-same, op: Conv, in: *conv, with: {group: 2, auto_pad: SAME_LOWER, strides: [2, 2]}}
        - {label: Conv-pointwise, op: Conv, in: [[2, 16, 5, 8], [8, 16, 1, 1]], with: {}}
        - {label: Conv-depthwise, op: Conv, in: [[2, 16, 5, 8], [16, 1, 3, 3]], with: {group: 16, pads: [1, 1, 1, 1]}}
        - {label: ConvTranspose, op: ConvTranspose, in: &deconv [[2, 4, 4, 5], [4, 3, 3, 3], [6]], with: {group: 2, pads: [1, 0, 0, 1], strides: [2, 2], dilations: [1, 2], output_padding: [1, 0]}}
        - {label: ConvTranspose-shape, op: ConvTranspose, in: *deconv, with: {group: 2, strides: [2, 2], output_shape: [7, 10], auto_pad: SAME_UPPER}}
        # Attention
        - {label: Attention, op: Attention, in: [&q [2, 4, 9, 16], &kv [2, 2, 9, 16], *kv, [2, 4, 9, 9]], with: {is_causal: 1, scale: 0.5, softcap: 1.5}}
        - {label: Attention-plain, op: Attention, in: [*q, *q, *q], with: {}}
        - {label: Attention-3d, op: Attention, in: [[2, 9, 64], [2, 9, 32], [2, 9, 32]], with: {q_num_heads: 4, kv_num_heads: 2}}
        - {label: Attention-lengths, op: Attention, in: [*q, *kv, *kv, null, null, null, {shape: [2], data: {integers: [3, 7]}}], with: {}}
        - {label: Rotary, op: RotaryEmbedding, in: [*q, [23, 4], [23, 4], [2, 9]], with: {interleaved: 1, rotary_embedding_dim: 8}}
        - {label: Rotary-3d, op: RotaryEmbedding, in: [[2, 9, 32], [2, 9, 4], [2, 9, 4]], with: {num_heads: 4}}
        # Normalisations
        - {label: Softmax, op: Softmax, in: *one, with: {}}
        - {label: Softmax-axis, op: Softmax, in: *one, with: {axis: 1}}
        - {label: LogSoftmax, op: LogSoftmax, in: *one, with: {axis: 2}}
        - {label: Hardmax, op: Hardmax, in: *one, with: {axis: 2}}
        - {label: LayerNorm, op: LayerNormalization, in: [*x, [8], [8]], with: {epsilon: 0.5}}
        - {label: LayerNorm-axis, op: LayerNormalization, in: [*x, [5, 8], [5, 8]], with: {axis: 2}}
        - {label: RMSNorm, op: RMSNormalization, in: [*x, [8]], with: {epsilon: 0.5}}
        - {label: RMSNorm-axis, op: RMSNormalization, in: [*x, [5, 8]], with: {axis: 2}}
        - {label: BatchNorm, op: BatchNormalization, in: [*x, [3], [3], [3], [3]], with: {epsilon: 0.5}}
        - {label: InstanceNorm, op: InstanceNormalization, in: [*x, [3], [3]], with: {epsilon: 0.5}}
        - {label: GroupNorm, op: GroupNormalization, in: [[2, 6, 5, 8], [6], [6]], with: {num_groups: 2, epsilon: 0.5}}
        - {label: MeanVarianceNorm, op: MeanVarianceNormalization, in: *one, with: {axes: [1, 3]}}
        - {label: LpNorm, op: LpNormalization, in: *one, with: {axis: 1, p: 1}}
        - {label: LRN, op: LRN, in: [{shape: *x, data: normal}], with: {size: 3, alpha: 0.5, beta: 1.3, bias: 2.0}}
        - {label: CrossEntropy, op: SoftmaxCrossEntropyLoss, in: &loss [[4, 5, 3, 2], {shape: [4, 3, 2], data: {integers: [0, 4]}}, [5]], with: {reduction: none, ignore_index: 2}}
        - {label: CrossEntropy-mean, op: SoftmaxCrossEntropyLoss, in: *loss, with: {ignore_index: 2}}
        - {label: NLL, op: NegativeLogLikelihoodLoss, in: *loss, with: {reduction: none, ignore_index: 2}}
        # Windows
        - {label: MaxPool, op: MaxPool, in: &image [[2, 3, 7, 8]], with: &window {kernel_shape: [3, 2], pads: [1, 0, 0, 1], strides: [2, 2], dilations: [1, 2], ceil_mode: 1}}
        - {label: MaxPool-same, op: MaxPool, in: *image, with: &same {kernel_shape: [2, 3], auto_pad: SAME_LOWER}}
        - {label: AveragePool, op: AveragePool, in: *image, with: *window}
        - {label: AveragePool-same, op: AveragePool, in: *image, with: {kernel_shape: [2, 3], auto_pad: SAME_LOWER, count_include_pad: 1}}
        - {label: LpPool, op: LpPool, in: *image, with: *window}
        - {label: LpPool-same, op: LpPool, in: *image, with: {kernel_shape: [2, 3], auto_pad: SAME_LOWER, p: 1}}
        - {label: GlobalAveragePool, op: GlobalAveragePool, in: *one, with: {}}
        - {label: GlobalMaxPool, op: GlobalMaxPool, in: *one, with: {}}
        - {label: GlobalLpPool, op: GlobalLpPool, in: *one, with: {p: 1}}
        - {label: MaxUnpool, op: MaxUnpool, in: [*x, *x], with: {kernel_shape: [3, 3], strides: [2, 2], pads: [1, 0, 0, 1]}}
        - {label: MaxUnpool-shape, op: MaxUnpool, in: [*x, *x, {values: [2, 3, 11, 17]}], with: {kernel_shape: [2, 2], strides: [2, 2]}}
        - {label: Col2Im, op: Col2Im, in: [[2, 12, 12], {values: [5, 6]}, {values: [2, 2]}], with: {dilations: [1, 2], pads: [1, 0, 0, 0], strides: [2, 1]}}
        - {label: GridSample, op: GridSample, in: [*x, {shape: [2, 4, 6, 2], data: {uniform: [-1.4, 1.4]}}], with: {align_corners: 1, mode: cubic, padding_mode: reflection}}
        - {label: Resize-nearest, op: Resize, in: [*x, null, {values: [1, 1, 1.5, 2]}], with: {nearest_mode: ceil, coordinate_transformation_mode: asymmetric}}
        - {label: Resize-cubic, op: Resize, in: [*x, null, null, {values: [9, 13]}], with: {mode: cubic, cubic_coeff_a: -0.25, exclude_outside: 1, axes: [2, 3]}}
        - {label: Resize-antialias, op: Resize, in: [*x, null, null, {values: [3, 3]}], with: {mode: linear, antialias: 1, axes: [2, 3], keep_aspect_ratio_policy: not_smaller}}
        - {label: Resize-crop, op: Resize, in: [*x, {values: [0, 0, -0.3, 0.1, 1, 1, 0.8, 1.3]}, null, {values: [2, 3, 7, 6]}], with: {mode: linear, coordinate_transformation_mode: tf_crop_and_resize, extrapolation_value: 3.0}}
        # Ranks and scans
        - {label: ArgMax, op: ArgMax, in: &ties [{shape: *x, data: {integers: [0, 3]}}], with: &last {axis: 2, keepdims: 0, select_last_index: 1}}
        - {label: ArgMin, op: ArgMin, in: *ties, with: *last}
        - {label: TopK, op: TopK, in: [*x, {values: [3]}], with: {axis: 2, largest: 0}}
        - {label: CumSum, op: CumSum, in: [*x, {values: 2}], with: {exclusive: 1, reverse: 1}}
        # Indexing
        - {label: Gather, op: Gather, in: [*x, [3, 4]], with: {axis: 2}}
        - {label: GatherElements, op: GatherElements, in: [*x, [2, 3, 4, 8]], with: {axis: 2}}
        - {label: GatherND, op: GatherND, in: [*x, [2, 4, 2]], with: {batch_dims: 1}}
        - {label: ScatterElements, op: ScatterElements, in: [*x, [2, 3, 4, 8], [2, 3, 4, 8]], with: {axis: 2, reduction: max}}
        - {label: ScatterND, op: ScatterND, in: [*x, [2, 4, 3], [2, 4, 8]], with: {reduction: max}}
        - {label: TensorScatter, op: TensorScatter, in: [*x, [2, 2, 5, 8], {shape: [2], data: {choice: [2, 5]}}], with: {axis: 1, mode: circular}}
        - {label: Compress, op: Compress, in: [*x, {values: [true, false, true]}], with: {axis: 2}}
        - {label: OneHot, op: OneHot, in: [[2, 3, 5], {values: 6}, [2]], with: {axis: 1}}
        - {label: ReverseSequence, op: ReverseSequence, in: [[5, 5, 3, 4], [5]], with: {batch_axis: 0, time_axis: 1}}
        - {label: Trilu, op: Trilu, in: [*x, {values: 2}], with: {upper: 0}}
        # Movement
        - {label: Concat, op: Concat, in: [*x, [2, 3, 2, 8]], with: {axis: 2}}
        - {label: Split, op: Split, in: [*x, {values: [1, 4]}], with: {axis: 2}}
        - {label: Split-evenly, op: Split, in: *one, with: {axis: 3, num_outputs: 2}}
        - {label: Slice, op: Slice, in: [*x, {values: [1, 6]}, {values: [5, 0]}, {values: [2, 3]}, {values: [2, -1]}], with: {}}
        - {label: Pad, op: Pad, in: [*x, {values: [1, 2, 0, 3]}, {values: 1.5}, {values: [1, 3]}], with: {}}
        - {label: Pad-reflect, op: Pad, in: [*x, {values: [0, 0, 1, 2, 0, 0, 3, 1]}], with: {mode: reflect}}
        - {label: CenterCropPad, op: CenterCropPad, in: [*x, {values: [3, 11]}], with: {axes: [2, 3]}}
        - {label: Expand, op: Expand, in: [[2, 1, 5, 8], {values: [2, 3, 1, 8]}], with: {}}
        - {label: Tile, op: Tile, in: [*x, {values: [1, 2, 1, 2]}], with: {}}
        - {label: Transpose, op: Transpose, in: *one, with: {perm: [0, 2, 3, 1]}}
        - {label: Reshape, op: Reshape, in: [*x, {values: [6, 40]}], with: {}}
        - {label: Reshape-empty, op: Reshape, in: [[3, 0], {values: [0, 3]}], with: {allowzero: 1}}
        - {label: Flatten, op: Flatten, in: *one, with: {axis: 2}}
        - {label: Squeeze, op: Squeeze, in: [[2, 1, 5, 1, 8], {values: [1]}], with: {}}
        - {label: Unsqueeze, op: Unsqueeze, in: [*x, {values: [1]}], with: {}}
        - {label: DepthToSpace, op: DepthToSpace, in: [[2, 8, 3, 4]], with: {blocksize: 2, mode: CRD}}
        - {label: SpaceToDepth, op: SpaceToDepth, in: [[2, 3, 4, 8]], with: {blocksize: 2}}
        - {label: Shape, op: Shape, in: *one, with: {start: 1, end: 3}}
        - {label: Size, op: Size, in: *one, with: {}}
        - {label: EyeLike, op: EyeLike, in: [[5, 8]], with: {k: 1, dtype: int32}}
    inputs: $in
    attrs: $with

  - name: options-strided
    op: $op
    dtype: *floats
    matrix: {use: *uses}
    layout: strided
    inputs: $in
    attrs: $with

  - name: options-views
    description: A kernel may also take every input to lie as the first does.
    op: $op
    matrix:
      use: *uses
      view: &views
        - {label: channels_last, layouts: channels_last}
        - {label: transposed, layouts: transposed}
        - {label: permuted, layouts: permuted}
        - {label: pitched, layouts: pitched}
        - {label: sliced, layouts: sliced}
        - {label: misaligned, layouts: misaligned}
        - {label: broadcast, layouts: [broadcast, null]}
        - {label: first_only, layouts: [channels_last, null]}
        - {label: others_only, layouts: [null, transposed]}
    layout: $layouts
    inputs: $in
    attrs: $with

  - name: options-output-views
    op: $op
    matrix: {use: *uses, layout: [transposed, pitched, strided]}
    inputs: $in
    attrs: $with
    outputs: [{layout: $layout}]

  - name: views-unit-axes
    description: An axis of length 1 may have any stride, even in a tensor that counts as contiguous.
    op: $op
    matrix:
      use:
        - {label: RMSNorm, op: RMSNormalization, in: [&one_head [6, 1, 16], [16]]}
        - {label: LayerNorm, op: LayerNormalization, in: [*one_head, [16]]}
        - {label: Softmax, op: Softmax, in: [*one_head]}
        - {label: Add, op: Add, in: [*one_head, *one_head]}
        - {label: MatMul, op: MatMul, in: [*one_head, [6, 16, 1]]}
        - {label: Conv, op: Conv, in: [[2, 1, 4, 4], [3, 1, 1, 1]]}
        - {label: Attention, op: Attention, in: [[2, 4, 1, 16], &one_key_head [2, 1, 9, 16], *one_key_head]}
      layout: [permuted, channels_last, transposed, sliced]
    layout: $layout
    inputs: $in

  - name: views-elementwise
    op: $op
    dtype: *floats
    shapes:
      - {count: 1, op: [Abs, Neg, Sign, Ceil, Floor, Round, Reciprocal, Sqrt, Exp, Log, Erf, Identity]}
      - {count: 1, op: [Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh]}
      - {count: 1, op: [Relu, HardSwish, Sigmoid, Softplus, Softsign, Mish]}
      - {count: 2, op: [Add, Sub, Mul, Div, Pow, Max, Min, Sum, Mean, Less, LessOrEqual, Greater, GreaterOrEqual, Equal]}
    matrix:
      view: &every_view
        - {label: strided, layouts: strided, out: null}
        - {label: channels_last, layouts: channels_last, out: null}
        - {label: pitched, layouts: pitched, out: null}
        - {label: sliced, layouts: sliced, out: null}
        - {label: misaligned, layouts: misaligned, out: misaligned}
        - {label: first_only, layouts: [transposed, null], out: null}
        - {label: last_broadcast, layouts: [null, broadcast], out: null}
        - {label: output, layouts: null, out: transposed}
        - {label: output_pitched, layouts: null, out: pitched}
    where:
      - dtype == 'float32' or label == 'strided'
      - count == 2 or label != 'last_broadcast'
    layout: $layouts
    inputs: "[[2, 3, 5, 8]] if $count == 1 else [[2, 3, 5, 8], [2, 3, 5, 8]]"
    outputs: [{layout: $out}]

  - name: views-reductions
    op: $op
    dtype: *floats
    pairwise: true
    matrix:
      op: &reductions [ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd, ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp]
      view: *every_view
      axes: [[3], [1, 2]]
    where: ["dtype == 'float32' or label == 'strided'", "label != 'last_broadcast'"]
    layout: $layouts
    inputs: [*x, {values: $axes}]
    attrs: {keepdims: 0}
    outputs: [{layout: $out}]

  - name: options-reduce-nothing
    op: $op
    dtype: *floats
    matrix: {op: *reductions}
    inputs: *one
    attrs: {noop_with_empty_axes: 1}

  - name: options-training
    description: What is kept must be scaled. Since anything may be dropped, a pass is inconclusive.
    op: Dropout
    dtype: *floats
    inputs: [*x, {values: 0.75}, {values: true}]

  - name: options-old-names
    op: BatchNormalization
    opset: 9
    layout: strided
    inputs: [*x, [3], [3], [3], [3]]

  - name: options-more-outputs
    op: $op
    dtype: *floats
    matrix:
      use:
        - {label: Attention-cache, op: Attention, in: [*q, *kv, *kv, null, [2, 2, 5, 16], [2, 2, 5, 16]], with: {is_causal: 1}, out: [present_key, present_value]}
        - {label: Attention-scores, op: Attention, in: [*q, *kv, *kv], with: {qk_matmul_output_mode: 3}, out: [qk_matmul_output]}
        - {label: BatchNorm-training, op: BatchNormalization, in: [*x, [3], [3], [3], [3]], with: {training_mode: 1, momentum: 0.25}, out: [running_mean, running_var]}
        - {label: MaxPool-indices, op: MaxPool, in: *image, with: {kernel_shape: [2, 3], storage_order: 1}, out: [Indices]}
        - {label: Unique, op: Unique, in: [{values: &repeats [[3, 1, 0], [0, 2, 2], [3, 1, 0]], layout: transposed}], with: {axis: 0, sorted: 0}, out: []}
        - {label: NonZero, op: NonZero, in: [{values: *repeats, layout: transposed}], with: {}, out: []}
      layout: [null, strided, sliced]
    where: dtype == 'float32' or layout != 'sliced'
    layout: $layout
    inputs: $in
    attrs: $with
    outputs: $out

  - name: options-integers
    op: $op
    matrix:
      use: &integer_uses
        - {label: And, op: And, in: &two [*x, *x], with: {}}
        - {label: Or, op: Or, in: *two, with: {}}
        - {label: Xor, op: Xor, in: *two, with: {}}
        - {label: Not, op: Not, in: *one, with: {}}
        - {label: BitwiseAnd, op: BitwiseAnd, in: *two, with: {}}
        - {label: BitwiseOr, op: BitwiseOr, in: *two, with: {}}
        - {label: BitwiseXor, op: BitwiseXor, in: *two, with: {}}
        - {label: BitwiseNot, op: BitwiseNot, in: *one, with: {}}
        - {label: BitShift, op: BitShift, in: *two, with: {direction: RIGHT}}
        - {label: MulShift, op: MulShift, in: *two, with: {shift: 3}}
        - {label: Dequantize, op: DequantizeLinear, in: [*x, [2, 3, 5, 2], [2, 3, 5, 2]], with: {axis: 3, block_size: 4}}
        - {label: DynamicQuantize, op: DynamicQuantizeLinear, in: *one, with: {}}
        - {label: MatMulInteger, op: MatMulInteger, in: [[9, 16], [16, 24], [], [24]], with: {}}
        - {label: MatMulInteger-per_row, op: MatMulInteger, in: [[9, 16], [16, 24], [9], []], with: {}}
        - {label: ConvInteger-per_channel, op: ConvInteger, in: [[2, 4, 7, 8], [6, 4, 3, 3], [], [6]], with: {}}
        - {label: QLinearMatMul, op: QLinearMatMul, in: [[9, 16], [], [], [16, 24], [24], [24], [], []], with: {}}
        - {label: ConvInteger, op: ConvInteger, in: [[2, 4, 7, 8], [6, 4, 3, 3], [], []], with: {}}
        - {label: ConvIntegerBias, op: ConvIntegerBias, in: [[2, 4, 7, 8], [6, 2, 3, 3], [6], [], []], with: {group: 2, auto_pad: SAME_LOWER}}
        - {label: QLinearConv, op: QLinearConv, in: [[2, 4, 7, 8], [], [], [6, 4, 3, 3], [6], [6], [], [], [6]], with: {}}
        - {label: QLinearConv-same, op: QLinearConv, in: [[2, 4, 7, 8], [], [], [6, 2, 3, 3], [6], [6], [], []], with: {group: 2, auto_pad: SAME_LOWER}}
        - {label: Rescale, op: Rescale, in: [*x, [8], [8], [], []], with: {}}
        - {label: Table, op: Table, in: [{shape: *x, dtype: int8}, [256]], with: {}}
        - {label: AveragePoolInteger, op: AveragePoolInteger, in: [*x, [], []], with: *same}
        - {label: ConvTransposeIntegerBias, op: ConvTransposeIntegerBias, in: [[2, 4, 4, 5], [4, 3, 3, 3], [6]], with: {group: 2, strides: [2, 2], dilations: [1, 2], output_padding: [1, 0]}}
        - {label: ConvTransposeIntegerBias-shape, op: ConvTransposeIntegerBias, in: [[2, 4, 4, 5], [4, 3, 3, 3], [3]], with: {strides: [2, 2], output_shape: [7, 10], auto_pad: SAME_UPPER}}
      layout: [null, strided, channels_last, transposed, pitched]
    layout: $layout
    inputs: $in
    attrs: $with

  - name: options-integer-output-views
    op: $op
    matrix: {use: *integer_uses, layout: [transposed, pitched]}
    inputs: $in
    attrs: $with
    outputs: [{layout: $layout}]
