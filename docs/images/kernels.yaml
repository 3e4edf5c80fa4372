defaults: {dtype: [float32, float16, bfloat16]}
tests:
  - name: matmul
    op: MatMul
    matrix: {m: [1, 48], k: [64, 100], n: [64, 75]}
    inputs: {A: [m, k], B: [k, n]}
  - name: layer-norm
    op: LayerNormalization
    matrix: {n: [64, 768], mean: [0, 100]}
    inputs: {X: {shape: [8, n], data: {normal: [$mean, 1]}}, Scale: [n]}
  - name: gelu
    op: Gelu
    matrix: {approximate: [none, tanh]}
    inputs: [[8, 768]]
    attrs: {approximate: $approximate}
  - name: unary
    op: $op
    matrix: {op: [Softmax, Sigmoid, Tanh, ReduceMean], n: [7, 64, 1000]}
    inputs: [[8, n]]
  - name: add
    op: Add
    matrix: {n: [7, 64, 1000]}
    inputs: [[8, n], [n]]
