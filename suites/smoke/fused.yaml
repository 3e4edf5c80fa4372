suite: smoke
tests:
  - {name: ms-gelu, op: com.microsoft.Gelu, inputs: [[3, 17]]}
  - {name: ms-biasgelu, op: com.microsoft.BiasGelu, inputs: [[3, 17], [17]]}
  - {name: ms-fastgelu, op: com.microsoft.FastGelu, inputs: [[3, 17], [17]]}
  - {name: ms-quickgelu, op: com.microsoft.QuickGelu, inputs: [[3, 17]]}
  - {name: ms-fusedconv, op: com.microsoft.FusedConv, inputs: [[1, 3, 6, 7], [4, 3, 3, 3]], attrs: {activation: Relu}}
  - {name: ms-fusedgemm, op: com.microsoft.FusedGemm, inputs: [[5, 19], [19, 7]], attrs: {activation: Tanh}}
  - {name: ms-fusedmatmul, op: com.microsoft.FusedMatMul, inputs: [[5, 19], [7, 19]], attrs: {transB: 1, alpha: 0.3}}

  - {name: ms-simplifiednorm, op: SimplifiedLayerNormalization, inputs: [[3, 17], [17]]}
  - {name: ms-skipnorm, op: com.microsoft.SkipLayerNormalization, inputs: [[1, 3, 17], [1, 3, 17], [17], [17]]}
  - {name: ms-skipsimplifiednorm, op: com.microsoft.SkipSimplifiedLayerNormalization, inputs: [[3, 17], [3, 17], [17]]}
  - name: ms-embednorm
    op: com.microsoft.EmbedLayerNormalization
    inputs: [[2, 5], null, [9, 17], [6, 17], null, [17], [17], [2, 5]]
    outputs: [mask_index]

  - {name: ms-attention, op: com.microsoft.Attention, inputs: [[1, 5, 9], [9, 48], [48]], attrs: {num_heads: 2}}
  - {name: ms-multihead, op: com.microsoft.MultiHeadAttention, inputs: [[1, 3, 16], [1, 5, 16], [1, 5, 16]], attrs: {num_heads: 2}}
  - {name: ms-rotary, op: com.microsoft.RotaryEmbedding, inputs: [[1, 5, 16], [1, 5], [9, 4], [9, 4]]}
  - name: ms-groupquery
    op: com.microsoft.GroupQueryAttention
    inputs: [[1, 5, 32], [1, 5, 16], [1, 5, 16], null, null, {values: [4]}, {values: 5}]
    attrs: {num_heads: 4, kv_num_heads: 2}
    outputs: [present_key, present_value]

  - {name: ms-nbits, op: com.microsoft.MatMulNBits, inputs: [[3, 64], [5, 2, 16], [5, 2]], attrs: {K: 64, N: 5, block_size: 32}}
  - {name: ms-dynamicmatmul, op: com.microsoft.DynamicQuantizeMatMul, inputs: [[5, 19], {shape: [19, 7], dtype: uint8}, []]}
  - {name: ms-integertofloat, op: com.microsoft.MatMulIntegerToFloat, inputs: [[5, 19], [19, 7], [], [7], [], []]}
  - {name: ms-qgemm, op: com.microsoft.QGemm, inputs: [[5, 19], [], [], [19, 7], [], [], [7], [], []]}
  - {name: ms-quantize, op: com.microsoft.QuantizeLinear, inputs: [[3, 17], [], []]}
  - {name: ms-dequantize, op: com.microsoft.DequantizeLinear, inputs: [[3, 17], [], []]}
  - {name: ms-qadd, op: com.microsoft.QLinearAdd, inputs: &binary [[3, 17], [], [], [17], [], [], [], []]}
  - {name: ms-qmul, op: com.microsoft.QLinearMul, inputs: *binary}
  - {name: ms-qleakyrelu, op: com.microsoft.QLinearLeakyRelu, inputs: &unary [[2, 3, 5, 7], [], [], [], []]}
  - {name: ms-qsigmoid, op: com.microsoft.QLinearSigmoid, inputs: *unary}
  - {name: ms-qsoftmax, op: com.microsoft.QLinearSoftmax, inputs: *unary, attrs: {opset: 13}}
  - {name: ms-qaveragepool, op: com.microsoft.QLinearAveragePool, inputs: *unary, attrs: {kernel_shape: [3, 2]}}
  - {name: ms-qglobalpool, op: com.microsoft.QLinearGlobalAveragePool, inputs: *unary}
  - {name: ms-qmean, op: com.microsoft.QLinearReduceMean, inputs: *unary, attrs: {axes: [1], keepdims: 1}}
  - {name: ms-qwhere, op: com.microsoft.QLinearWhere, inputs: [[3, 17], [3, 17], [], [], [17], [], [], [], []]}
  - name: ms-qconcat
    op: com.microsoft.QLinearConcat
    dtype: uint8
    inputs: [[], [], [3, 5], &scale {shape: [], dtype: float32}, [], [3, 9], *scale, []]
    attrs: {axis: 1}
  - name: ms-qconv
    op: com.microsoft.QLinearConv
    inputs: [[1, 6, 7, 3], [], [], [4, 3, 3, 3], [], [], [], [], [4]]
    attrs: {channels_last: 1}
