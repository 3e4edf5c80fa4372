suite: smoke
tests:
  - {name: conv, op: Conv, inputs: [[1, 4, 6, 7], [6, 2, 3, 3], [6]], attrs: {group: 2, pads: [1, 0, 1, 1]}}
  - {name: convtranspose, op: ConvTranspose, inputs: [[1, 3, 4, 5], [3, 2, 3, 3], [2]], attrs: {strides: [2, 2]}}
  - {name: matmul, op: MatMul, inputs: [[2, 5, 19], [19, 7]]}
  - {name: gemm, op: Gemm, inputs: [[5, 19], [7, 19], [7]], attrs: {transB: 1, alpha: 0.5}}
  - {name: einsum, op: Einsum, inputs: [[2, 5, 9], [2, 7, 9]], attrs: {equation: "bik,bjk->bij"}}

  - {name: maxpool, op: MaxPool, inputs: [[1, 3, 7, 8]], attrs: &window {kernel_shape: [3, 2], strides: [2, 2]}}
  - {name: averagepool, op: AveragePool, inputs: [[1, 3, 7, 8]], attrs: *window}
  - {name: lppool, op: LpPool, inputs: [[1, 3, 7, 8]], attrs: *window}
  - {name: maxunpool, op: MaxUnpool, inputs: [[1, 3, 3, 4], [1, 3, 3, 4]], attrs: *window}
  - {name: globalmaxpool, op: GlobalMaxPool, inputs: [[2, 3, 5, 7]]}
  - {name: globalaveragepool, op: GlobalAveragePool, inputs: [[2, 3, 5, 7]]}
  - {name: globallppool, op: GlobalLpPool, opset: 21, inputs: [[2, 3, 5, 7]]}

  - {name: softmax, op: Softmax, inputs: [[3, 17]]}
  - {name: logsoftmax, op: LogSoftmax, inputs: [[3, 17]]}
  - {name: hardmax, op: Hardmax, inputs: [[3, 17]]}

  - {name: layernorm, op: LayerNormalization, inputs: [[3, 17], [17], [17]]}
  - {name: rmsnorm, op: RMSNormalization, inputs: [[3, 17], [17]]}
  - {name: batchnorm, op: BatchNormalization, inputs: [[2, 3, 5, 7], [3], [3], [3], [3]]}
  - {name: instancenorm, op: InstanceNormalization, inputs: [[2, 3, 5, 7], [3], [3]]}
  - {name: groupnorm, op: GroupNormalization, inputs: [[2, 6, 5, 7], [6], [6]], attrs: {num_groups: 2}}
  - {name: meanvariancenorm, op: MeanVarianceNormalization, inputs: [[2, 3, 5, 7]]}
  - {name: lpnorm, op: LpNormalization, inputs: [[3, 17]]}
  - {name: lrn, op: LRN, inputs: [[1, 7, 3, 5]], attrs: {size: 3}}

  - {name: attention, op: Attention, inputs: [[1, 4, 5, 8], [1, 2, 5, 8], [1, 2, 5, 8]], attrs: {is_causal: 1}}
  - {name: rotary, op: RotaryEmbedding, inputs: [[1, 2, 5, 8], [9, 4], [9, 4], [1, 5]]}

  - {name: quantize, op: QuantizeLinear, inputs: [[3, 17], [], []]}
  - {name: dequantize, op: DequantizeLinear, inputs: [[3, 17], [3], [3]], attrs: {axis: 0}}
  - {name: dynamicquantize, op: DynamicQuantizeLinear, inputs: [[3, 17]]}
  - {name: matmulinteger, op: MatMulInteger, inputs: [[5, 19], [19, 7], [], []]}
  - {name: qlinearmatmul, op: QLinearMatMul, inputs: [[5, 19], [], [], [19, 7], [], [], [], []]}
  - {name: convinteger, op: ConvInteger, inputs: [[1, 3, 6, 7], [4, 3, 3, 3], [], []]}
  - {name: convintegerbias, op: ConvIntegerBias, inputs: [[1, 3, 6, 7], [4, 3, 3, 3], [4]]}
  - {name: qlinearconv, op: QLinearConv, inputs: [[1, 3, 6, 7], [], [], [4, 3, 3, 3], [], [], [], [], [4]]}
