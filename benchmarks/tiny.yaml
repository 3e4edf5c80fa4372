description: The 20,000 products of plain_module.py.
tests:
  - name: matmul
    op: MatMul
    matrix:
      m: {range: [1, 20]}
      k: {range: [1, 50]}
      n: {range: [1, 20]}
    inputs: {A: [m, k], B: [k, n]}
