description: One large case of each kind of work, for wide.py.
defaults: {dtype: [float32, float16]}
tests:
  - {name: depthwise, op: Conv, inputs: [[8, 144, 56, 56], [144, 1, 3, 3]], attrs: {group: 144, pads: [1, 1, 1, 1]}}
  - {name: grouped, op: Conv, inputs: [[8, 256, 28, 28], [256, 8, 3, 3], [256]], attrs: {group: 32, pads: [1, 1, 1, 1]}}
  - {name: conv-1d, op: Conv, inputs: [[4, 80, 3000], [384, 80, 3], [384]], attrs: {pads: [1, 1]}}
  - {name: conv-3d, op: Conv, inputs: [[1, 32, 16, 48, 48], [64, 32, 3, 3, 3]], attrs: {pads: [1, 1, 1, 1, 1, 1]}}
  - {name: transposed, op: ConvTranspose, inputs: [[4, 128, 32, 32], [128, 64, 4, 4]], attrs: {strides: [2, 2]}}
  - {name: gemm, op: Gemm, dtype: [float32, float16, float64], inputs: [[1000, 1500], [1500, 1200], [1200]]}
  - {name: gemv, op: MatMul, inputs: [[1, 4096], [4096, 4096]]}
  - {name: batched, op: MatMul, inputs: [[96, 128, 64], [96, 64, 128]]}
  - {name: int8-product, op: MatMulInteger, dtype: uint8, inputs: [[1000, 1500], {shape: [1500, 1200], dtype: int8}]}
  - {name: int8-conv, op: ConvInteger, dtype: uint8, inputs: [[4, 64, 56, 56], [64, 64, 3, 3]]}
  - {name: attention, op: Attention, inputs: [[1, 8, 512, 64], [1, 8, 512, 64], [1, 8, 512, 64]], attrs: {is_causal: 1}}
  - {name: einsum, op: Einsum, inputs: [[32, 200, 96], [32, 180, 96]], attrs: {equation: "bik,bjk->bij"}}
  - {name: max-pool, op: MaxPool, inputs: [[8, 64, 112, 112]], attrs: {kernel_shape: [3, 3], strides: [2, 2]}}
  - {name: average-pool, op: AveragePool, inputs: [[8, 64, 112, 112]], attrs: {kernel_shape: [3, 3], strides: [2, 2]}}
  - {name: softmax, op: Softmax, inputs: [[4000, 1000]]}
  - {name: layer-norm, op: LayerNormalization, inputs: [[4000, 1024], [1024], [1024]]}
  - {name: batch-norm, op: BatchNormalization, inputs: [[16, 64, 64, 64], [64], [64], [64], [64]]}
  - {name: reduce-rows, op: ReduceSum, inputs: [[4000, 1000], {values: [1]}]}
  - {name: reduce-columns, op: ReduceMean, inputs: [[4000, 1000], {values: [0]}]}
  - {name: top-k, op: TopK, inputs: [[128, 32000], {values: [50]}]}
  - {name: add, op: Add, dtype: [float32, float16, float64, int32], inputs: [[4000, 1000], [1000]]}
  - {name: relu, op: Relu, inputs: [[4000, 1000]]}
  - {name: gelu, op: Gelu, inputs: [[4000, 1000]]}
  - {name: exp, op: Exp, dtype: [float32, float16, float64], inputs: [[4000, 1000]]}
  - {name: cast, op: Cast, dtype: float32, inputs: [[4000, 1000]], attrs: {to: bfloat16}}
  - {name: quantize, op: QuantizeLinear, inputs: [[4000, 1000], [], []]}
  - {name: transpose, op: Transpose, inputs: [[200, 200, 100]]}
  - {name: gather, op: Gather, inputs: [[30000, 128], [32, 512]]}
  - {name: resize, op: Resize, inputs: [[4, 16, 128, 128], null, {values: [1, 1, 2, 2]}], attrs: {mode: linear}}
  - {name: conv-relu, inputs: {X: [8, 64, 56, 56], W: [64, 64, 3, 3]}, steps: [Conv, Relu]}
  - name: add-norm
    inputs: {X: [4000, 1024], R: [4000, 1024], Scale: [1024]}
    steps: [{op: Add, inputs: [X, R]}, {op: LayerNormalization, inputs: [_, Scale]}]
  - name: two-layers
    inputs: {X: [1024, 512], V: [512, 2048], W: [2048, 512]}
    steps: [{op: MatMul, inputs: [X, V]}, Relu, {op: MatMul, inputs: [_, W]}]
