# As every-operator.yaml, for the recurrent layers and ONNX Runtime's own operators.
suite: conformance
defaults: {matrix: {layout: [null, strided]}, layout: $layout, op: $op, attrs: $with}
tests:
  - name: options-recurrent
    dtype: &floats [float32, float16, bfloat16, float64]
    matrix:
      use:
        - {label: RNN, op: RNN, g: 1, more: [], with: &hidden {hidden_size: 5}}
        - {label: GRU, op: GRU, g: 3, more: [], with: *hidden}
        - {label: LSTM, op: LSTM, g: 4, more: [[1, 2, 5], [1, 15]], with: *hidden}
    inputs: "[[3, 2, 4], [1, $g * 5, 4], [1, $g * 5, 5], [1, $g * 10], null, [1, 2, 5]] + $more"
    outputs: [Y, Y_h]

  - name: options-ms
    dtype: *floats
    matrix:
      use:
        - {label: Gelu, op: com.microsoft.Gelu, in: [&x [2, 3, 16]], with: {}, out: []}
        - {label: FastGelu, op: com.microsoft.FastGelu, in: [*x, [16]], with: {}, out: []}
        - {label: BiasGelu, op: com.microsoft.BiasGelu, in: [*x, [16]], with: {}, out: []}
        - {label: QuickGelu, op: com.microsoft.QuickGelu, in: [*x], with: {alpha: 0.5}, out: []}
        - {label: SimplifiedNorm, op: SimplifiedLayerNormalization, in: [*x, [3, 16]], with: {axis: 1, epsilon: 0.5}, out: []}
        - {label: SkipNorm, op: com.microsoft.SkipLayerNormalization, in: [*x, *x, [16], [16], [16]], with: {epsilon: 0.5}, out: []}
        - {label: SkipSimplifiedNorm, op: com.microsoft.SkipSimplifiedLayerNormalization, in: [*x, *x, [16], [16]], with: {epsilon: 0.5}, out: []}
        - {label: Rotary, op: com.microsoft.RotaryEmbedding, in: [[2, 5, 48], [2, 5], [20, 6], [20, 6]], with: {interleaved: 1, rotary_embedding_dim: 12, num_heads: 3}, out: []}
        - {label: FusedConv, op: com.microsoft.FusedConv, in: [[2, 3, 6, 6], [4, 3, 3, 3], [4], [2, 4, 6, 6]], with: {activation: Relu, auto_pad: SAME_LOWER}, out: []}
        - label: FusedConv-grouped
          op: com.microsoft.FusedConv
          in: [[2, 4, 7, 8], [6, 2, 3, 3]]
          with: {activation: LeakyRelu, activation_params: [0.3], group: 2, pads: [1, 0, 1, 2], strides: [2, 1], dilations: [1, 2]}
          out: []
        - label: FusedGemm
          op: com.microsoft.FusedGemm
          in: [[8, 8], [8, 8], [8]]
          with: {transA: 1, transB: 1, alpha: 0.5, beta: 2.0, activation: HardSigmoid, activation_alpha: 0.4, activation_beta: 0.2}
          out: []
        - {label: FusedMatMul, op: com.microsoft.FusedMatMul, in: [[4, 4, 4], [4, 4, 4]], with: {transA: 1, transB: 1, transBatchA: 1, transBatchB: 1, alpha: 0.5}, out: []}
        - {label: DynamicMatMul, op: com.microsoft.DynamicQuantizeMatMul, in: [*x, [16, 8], [8], [8], [8]], with: {}, out: []}
        - {label: Quantize, op: com.microsoft.QuantizeLinear, in: [*x, [16], [16]], with: {axis: 2}, out: []}
        - {label: EmbedNorm, op: com.microsoft.EmbedLayerNormalization, in: [&ids [3, 7], *ids, [50, 16], [12, 16], [2, 16], [16], [16], *ids, *ids], with: {epsilon: 0.5}, out: [mask_index]}
        - {label: Attention, op: com.microsoft.Attention, in: [[2, 4, 20], [20, 72], [72], {shape: [2, 4], data: {choice: [0, 1, 1]}}], with: {num_heads: 3, mask_filter_value: -1.0}, out: []}
        - {label: Attention-bias, op: com.microsoft.Attention, in: [[2, 4, 20], [20, 54], [54], null, null, [2, 2, 4, 4]], with: {num_heads: 2, qkv_hidden_sizes: [16, 16, 22]}, out: []}
        - {label: Attention-past, op: com.microsoft.Attention, in: [[2, 4, 20], [20, 72], [72], null, [2, 2, 3, 6, 8]], with: {num_heads: 3, unidirectional: 1, scale: 0.9}, out: [present]}
        - label: MultiHead
          op: com.microsoft.MultiHeadAttention
          in: [&new [2, 4, 24], *new, *new, [72], {shape: [2, 4], data: {choice: [0, 1, 1]}}]
          with: {num_heads: 3, scale: 0.9, mask_filter_value: -1.0}
          out: []
        - label: MultiHead-past
          op: com.microsoft.MultiHeadAttention
          in: [*new, *new, *new, null, null, [2, 1, 4, 10], [2, 3, 6, 8], [2, 3, 6, 8]]
          with: {num_heads: 3, unidirectional: 1}
          out: &caches [present_key, present_value]
        - label: GroupQuery
          op: com.microsoft.GroupQueryAttention
          in: [[1, 4, 64], [1, 4, 32], [1, 4, 32], &past [1, 2, 6, 16], *past, {values: [9]}, {values: 10}, [16, 8], [16, 8], [1, 4], [1, 4, 4, 10], [4]]
          with: {num_heads: 4, kv_num_heads: 2, scale: 0.5, do_rotary: 1, rotary_interleaved: 1, softcap: 1.5, local_window_size: 5}
          out: *caches
        - label: GroupQuery-prompt
          op: com.microsoft.GroupQueryAttention
          in: [[1, 4, 64], [1, 4, 32], [1, 4, 32], null, null, {values: [3]}, {values: 4}]
          with: {num_heads: 4, kv_num_heads: 2, smooth_softmax: 1, causal: 0}
          out: *caches
    inputs: $in
    outputs: $out

  - name: options-ms-nbits
    dtype: *floats
    matrix:
      use:
        - {label: zero_points, op: com.microsoft.MatMulNBits, in: [[3, 64], [8, 2, 16], [8, 2], [8, 1], null, [8]], with: {K: 64, N: 8, bits: 4, block_size: 32}}
        - {label: reordered, op: com.microsoft.MatMulNBits, in: [[3, 64], [8, 2, 16], [8, 2], null, [64]], with: {K: 64, N: 8, bits: 4, block_size: 32}}
        - {label: bytes, op: com.microsoft.MatMulNBits, in: [[3, 64], [8, 2, 32], [8, 2]], with: {K: 64, N: 8, bits: 8, block_size: 32}}
    inputs: $in

  - name: options-ms-integers
    matrix:
      use:
        - {label: IntegerToFloat, op: com.microsoft.MatMulIntegerToFloat, in: [*x, [16, 8], [], [8], [], [8], [8]], with: {}}
        - {label: QGemm, op: com.microsoft.QGemm, in: [[8, 8], [], [], [8, 8], [8], [8], [8]], with: {transA: 1}}
        - {label: QLinearConv, op: com.microsoft.QLinearConv, in: &conv [[1, 3, 7, 7], [], [], [4, 3, 3, 3], [4], [4], [], [], [4]], with: {auto_pad: SAME_LOWER}}
        - {label: QLinearConv-dilated, op: com.microsoft.QLinearConv, in: *conv, with: {dilations: [2, 1]}}
        - {label: QLinearAdd, op: com.microsoft.QLinearAdd, in: &two [*x, [], [], *x, [], [], [], []], with: {}}
        - {label: QLinearMul, op: com.microsoft.QLinearMul, in: *two, with: {}}
        - {label: QLinearLeakyRelu, op: com.microsoft.QLinearLeakyRelu, in: &one [[2, 3, 6, 6], [], [], [], []], with: {}}
        - {label: QLinearSigmoid, op: com.microsoft.QLinearSigmoid, in: *one, with: {}}
        - {label: QLinearSoftmax, op: com.microsoft.QLinearSoftmax, in: *one, with: {opset: 13}}
        - {label: QLinearAveragePool, op: com.microsoft.QLinearAveragePool, in: *one, with: {kernel_shape: [3, 3], auto_pad: SAME_LOWER}}
        - {label: QLinearAveragePool-ceil, op: com.microsoft.QLinearAveragePool, in: *one, with: {kernel_shape: [3, 3], strides: [2, 2], ceil_mode: 1}}
        - {label: QLinearGlobalPool, op: com.microsoft.QLinearGlobalAveragePool, in: *one, with: {}}
        - {label: QLinearMean, op: com.microsoft.QLinearReduceMean, in: *one, with: {axes: [1], keepdims: 1}}
        - {label: QLinearWhere, op: com.microsoft.QLinearWhere, in: [*x, *x, [], [], *x, [], [], [], []], with: {}}
        - {label: QLinearConcat, op: com.microsoft.QLinearConcat, in: [[], &zero {shape: [], dtype: uint8}, {shape: *x, dtype: uint8}, {shape: [], dtype: float32}, *zero], with: {axis: 0}}
        - {label: Dequantize, op: com.microsoft.DequantizeLinear, in: [*x, [16], [16]], with: {axis: 2}}
    inputs: $in
