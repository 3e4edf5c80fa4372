suite: weblas-sscal
description: The 48 cases of a·X + b from weblas.
include: shapes/weblas.yaml
tests:
  - name: sscal
    op: Affine
    shapes: weblas-sscal
    inputs:
      X: {shape: [m, n], data: {uniform: [0, $high]}}
    attrs: {alpha: $a, beta: $b}
