suite: tosa-conv3d
description: >
  int16×int8 3-D convolutions into 48 bits, in the manner of TOSA's tests and in ONNX's layout.
  It claims no TOSA conformance.
optional: true  # ONNX has no such convolution, so its runtimes have no kernel
include: shapes/tosa.yaml
defaults: {op: ConvIntegerBias, dtype: int16}
tests:
  - name: published
    description: >
      The shape, attributes and bias of the TOSA conformance test
      conv3d_1x1x1_1x9x11x12x3_i16xi8_st222_pad001101_dilat221. Its input and weights are not published.
    inputs:
      x: [1, 3, 9, 11, 12]
      w: {shape: [1, 3, 1, 1, 1], dtype: int8, constant: true}
      bias: {values: [-50009601536732], dtype: int64, constant: true}
    attrs: {strides: [2, 2, 2], pads: [0, 1, 0, 0, 1, 1], dilations: [2, 2, 1]}

  - name: sweep
    shapes: tosa-volumes
    matrix:
      kernel: [[1, 1, 1], [2, 1, 3], [3, 3, 3]]
      strides: [[1, 1, 1], [2, 2, 2], [1, 2, 3]]
      pads: [[0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 1, 1], [1, 1, 2, 1, 0, 1]]
      dilations: [[1, 1, 1], [2, 2, 1]]
    inputs:
      x: [n, c, d, h, w]
      w: {shape: "[k, c] + kernel", dtype: int8, constant: true}
      bias: {shape: [k], dtype: int64, constant: true}
    attrs: {strides: $strides, pads: $pads, dilations: $dilations}
