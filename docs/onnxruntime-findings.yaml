# The smallest case of each cause in onnxruntime-findings.md. Every `expect` is worked out from ONNX's text.
suite: onnxruntime-findings
tests:
  # Wrong results
  - name: pool-same-dilated
    op: MaxPool
    inputs: [{values: [[[1, 2, 3]]]}]
    attrs: {kernel_shape: [2], dilations: [2], auto_pad: SAME_UPPER}
    expect: [{values: [[[2, 3, 2]]]}]
  - name: maxpool-neg-inf
    op: MaxPool
    inputs: [{values: [[[-.inf, -.inf]]]}]
    attrs: {kernel_shape: [2]}
    expect: [{values: [[[-.inf]]]}]
  - name: globalmaxpool-neg-inf
    op: GlobalMaxPool
    inputs: [{values: [[[-.inf]]]}]
    expect: [{values: [[[-.inf]]]}]
  - name: int64-sum
    op: ReduceSum
    dtype: int64
    inputs: [{values: [9007199254740993, 0]}]
    expect: [{values: [9007199254740993]}]
  - name: int64-einsum
    op: Einsum
    dtype: int64
    inputs: [{values: [9007199254740993, 0]}]
    attrs: {equation: "i->"}
    expect: [{values: 9007199254740993}]
  - name: int64-pow
    op: Pow
    dtype: int64
    inputs: [{values: [3]}, {values: [39]}]
    expect: [{values: [4052555153018976267]}]
  - name: shrink-int32
    op: Shrink
    dtype: int32
    inputs: [{values: [16777217]}]
    expect: [{values: [16777217]}]
  - name: qlinearmatmul-k0
    op: QLinearMatMul
    inputs: [[1, 0], [], [], [0, 1], [], [], [], {values: 77}]
    expect: [{values: [[77]]}]
  - name: matmulinteger-k0
    op: MatMulInteger
    inputs: [[1, 0], [0, 2]]
    expect: [{values: [[0, 0]]}]
  - name: logsumexp-masked-first
    op: ReduceLogSumExp
    inputs: [{values: [[-.inf, -200], [-.inf, -200]]}, {values: [1]}]
    expect: [{values: [[-200], [-200]]}]
  - name: logsumexp-int32
    op: ReduceLogSumExp
    dtype: int32
    inputs: [{values: [0, 0, 0, 0, 0, 1]}]
    expect: [{values: [2]}]
  - name: logsoftmax-nan
    op: LogSoftmax
    dtype: float64
    inputs: [{values: [[0, .nan]]}]
    expect: [{values: [[.nan, .nan]]}]
  - name: groupnorm-large-mean
    op: GroupNormalization
    inputs: [{values: [[[10000, 10001]]]}, {values: [1]}, {values: [0]}]
    attrs: {num_groups: 1}
    expect: [{values: [[[-0.99998, 0.99998]]]}]
  - name: lrn-infinity
    op: LRN
    inputs: [{shape: [1, 2, 1, 1], values: [.inf, 0]}]
    attrs: {size: 1}
    expect: [{shape: [1, 2, 1, 1], values: [.nan, 0]}]
  - name: attention-causal-one-query
    op: Attention
    inputs:
      Q: {values: [[[[0]]]]}
      K: {values: [[[[0], [0]]]]}
      V: {values: [[[[3], [8]]]]}
      past_key: {values: [[[[0]]]]}
      past_value: {values: [[[[1]]]]}
    attrs: {is_causal: 1}
    outputs: [present_key, present_value]
    expect: {Y: {values: [[[[2]]]]}}
  - name: attention-masked-scores
    op: Attention
    inputs: [{values: [[[[1]]]]}, {values: [[[[1], [1]]]]}, [1, 1, 2, 1]]
    attrs: {is_causal: 1, qk_matmul_output_mode: 2}
    outputs: [qk_matmul_output]
    expect: {qk_matmul_output: {values: [[[[1, -.inf]]]]}}
  - name: cast-e4m3-overflow
    op: Cast
    inputs: [{values: [480]}]
    attrs: {to: float8_e4m3fn, saturate: 0}
    expect: [{values: [.nan]}]
  - name: quantize-e5m2-overflow
    op: QuantizeLinear
    inputs: [{values: [62000]}, {values: 1}, {values: 0, dtype: float8_e5m2}]
    attrs: {saturate: 0}
    expect: [{values: [.inf]}]
  - name: cast-negative-zero
    op: Cast
    dtype: float8_e5m2
    inputs: [{values: [-0.0]}]
    attrs: {to: bool}
    expect: [{values: [false]}]
  - name: resize-crop-same-size
    op: Resize
    inputs: {X: {values: [[0, 1, 2]]}, roi: {values: [0, 0.25, 1, 0.75]}, sizes: {values: [1, 3]}}
    attrs: {mode: linear, coordinate_transformation_mode: tf_crop_and_resize}
    expect: [{values: [[0.5, 1, 1.5]]}]
  - name: resize-aspect-negative-axes
    op: Resize
    inputs: {X: {values: [[7]]}, sizes: {values: [2, 3]}}
    attrs: {axes: [-2, -1], keep_aspect_ratio_policy: not_larger}
    expect: [{values: [[7, 7], [7, 7]]}]
  - name: resize-antialias-int8
    op: Resize
    dtype: int8
    inputs: {X: {values: [[-100, -100]]}, sizes: {values: [1, 1]}}
    attrs: {mode: linear, antialias: 1}
    expect: [{values: [[-100]]}]
  - name: where-negative-zero
    op: Where
    inputs: [{values: [true]}, {values: [-0.0]}, {values: [1]}]
    expect: [{values: [-0.0]}]
  - name: col2im-3d-dilated
    op: Col2Im
    inputs: [{values: [[[1], [2], [3], [4]]]}, {values: [1, 2, 3]}, {values: [1, 2, 2]}]
    attrs: {dilations: [1, 1, 2]}
    expect: [{values: [[[[[1, 0, 2], [3, 0, 4]]]]]}]
  - name: slice-back-to-max
    op: Slice
    inputs: [{values: [1, 2, 3]}, {values: [2]}, {values: [9223372036854775807]}, {values: [0]}, {values: [-1]}]
    expect: [{values: []}]
  - name: rnn-default-threshold
    op: RNN
    inputs: [{values: [[[0.5], [2]]]}, {values: [[[1]]]}, {values: [[[1]]]}]
    attrs: {hidden_size: 1, activations: [ThresholdedRelu]}
    expect: [{values: [0, 2]}]
  - name: castlike-round-mode
    op: CastLike
    inputs: [{values: [3]}, {values: [1], dtype: float8_e8m0fnu}]
    attrs: {round_mode: down}
    tolerance: exact
    expect: [{values: [2]}]
  - name: attention-unused-slots
    op: Attention
    inputs:
      Q: {values: [[[[1]]]]}
      K: {values: [[[[1], [1]]]]}
      V: {values: [[[[2], [.nan]]]]}
      nonpad_kv_seqlen: {values: [1]}
    expect: [{values: [[[[2]]]]}]
  - name: qdq-softmax-scale
    inputs:
      x: {values: [[0]], dtype: uint8}
      x_scale: {values: 1.0, constant: true}
      zero: {values: 0, dtype: uint8, constant: true}
      y_scale: {values: 0.011, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [x, x_scale, zero]}
      - Softmax
      - {op: QuantizeLinear, inputs: [_, y_scale, zero]}
    expect: [{values: [[91]]}]
  - name: fastgelu-float64
    op: com.microsoft.FastGelu
    dtype: float64
    inputs: [{values: [-0.5]}]
    expect: [{values: [-0.15428599017485609]}]
  - name: dft-bluestein
    op: DFT
    inputs: [{shape: [1, 100, 1], data: {constant: 1}}]
    attrs: {onesided: 1}
    expect: [{shape: [1, 51, 2], values: [100, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
      0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]}]
  - name: dft-inverse-float64
    op: DFT
    dtype: float64
    inputs: [{values: [[[3, 0], [0, 0], [0, 0]]]}]
    attrs: {inverse: 1}
    expect: [{values: [[[1, 0], [1, 0], [1, 0]]]}]
  - name: dft-short-spectrum
    op: DFT
    inputs: [{values: [[[0, 0], [4, 0]]]}, {values: 4}]
    attrs: {inverse: 1, onesided: 1}
    expect: [{values: [2, 0, -2, 0]}]
  - name: matmulinteger-saturates
    op: MatMulInteger
    inputs: [{values: [[255, 255]], dtype: uint8}, {values: [[127], [127]], dtype: int8}]
    expect: [{values: [[64770]]}]

  # Valid cases that raise an error
  - name: conv-same-dilated
    op: Conv
    inputs: [{values: [[[1, 2, 3]]]}, {values: [[[1, 1]]]}]
    attrs: {dilations: [2], auto_pad: SAME_UPPER}
    expect: [{values: [[[2, 4, 2]]]}]
  - name: attention-padding-mask
    op: Attention
    inputs: [[1, 1, 2, 1], [1, 1, 2, 1], {values: [[[[3], [8]]]]}, {values: [[[[0, -.inf]]]]}]
    expect: [{values: [[[[3], [3]]]]}]
  - name: attention-short-mask
    op: Attention
    inputs: [[1, 1, 1, 1], [1, 1, 2, 1], {values: [[[[3], [8]]]]}, {values: [[0]]}, null, null, {values: [1]}]
    expect: [{values: [[[[3]]]]}]
  - name: rotary-packed
    op: RotaryEmbedding
    inputs: [{values: [[[[1, 2], [3, 4]]]]}, {values: [[1]]}, {values: [[0]]}, {values: [[0, 0]]}]
    expect: [{values: [[[[1, 2], [3, 4]]]]}]
  - name: lrn-even
    op: LRN
    inputs: [{values: [[[[2]]]]}]
    attrs: {size: 2, alpha: 1.5, beta: 1}
    expect: [{values: [[[[0.5]]]]}]
  - name: lrn-3d
    op: LRN
    inputs: [{values: [[[2]]]}]
    attrs: {size: 1, alpha: 0.75, beta: 1}
    expect: [{values: [[[0.5]]]}]
  - name: einsum-implicit-capital
    op: Einsum
    inputs: [{values: [1, 2]}]
    attrs: {equation: A}
    expect: [{values: [1, 2]}]
  - name: matmulinteger-per-row
    op: MatMulInteger
    inputs: [{values: [[5], [5]]}, {values: [[1]]}, {values: [1, 2]}]
    expect: [{values: [[4], [3]]}]
  - name: convinteger-per-filter
    op: ConvInteger
    inputs: [{values: [[[1]]]}, {values: [[[5]], [[5]]]}, {values: 0}, {values: [1, 2]}]
    expect: [{values: [[[4], [3]]]}]
  - name: quantize-one-block
    op: QuantizeLinear
    inputs: [{values: [2, 4]}, {values: [2]}]
    attrs: {axis: 0, block_size: 2}
    expect: [{values: [1, 2]}]
  - name: reducemax-empty-bool
    op: ReduceMax
    dtype: bool
    inputs: [[0]]
    expect: [{values: [false]}]
  - name: matmul-k0-unsigned
    op: MatMul
    dtype: uint32
    inputs: [[1, 0], [0, 1]]
    expect: [{values: [[0]]}]
  - name: resize-cubic-uint8
    op: Resize
    dtype: uint8
    inputs: {X: {values: [[7]]}, sizes: {values: [1, 2]}}
    attrs: {mode: cubic}
    expect: [{values: [[7, 7]]}]
  - name: resize-linear-vector
    op: Resize
    inputs: {X: {values: [0, 4]}, sizes: {values: [3]}}
    attrs: {mode: linear}
    expect: [{values: [0, 2, 4]}]
  - name: rnn-implied-size
    op: RNN
    inputs: [{values: [[[2]]]}, {values: [[[1]]]}, {values: [[[1]]]}]
    attrs: {activations: [Relu]}
    expect: [{values: [2]}]
  - name: stft-one-frame
    op: STFT
    inputs: [{values: [[[1], [2]]]}, {values: 1}]
    expect: [{values: [3, 0, -1, 0]}]
  - name: deformconv-sequence
    op: DeformConv
    inputs: [{values: [[[2]]]}, {values: [[[3]]]}, {values: [[[0]]]}]
    expect: [{values: [6]}]
  - name: causalconv-no-tokens
    op: CausalConvWithState
    inputs: [[1, 1, 0], [1, 1, 2], null, {values: [[[5]]]}]
    expect: {present_state: {values: [5]}}
  - name: pad-reflect-twice
    op: Pad
    inputs: [{values: [1, 2]}, {values: [2, 0]}]
    attrs: {mode: reflect}
    expect: [{values: [1, 2, 1, 2]}]
