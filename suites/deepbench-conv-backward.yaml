suite: deepbench-conv-backward
description: The two gradients of DeepBench's 94 training convolutions, as ordinary ONNX operators.
include: shapes/deepbench.yaml
defaults:
  shapes: deepbench-training
  matrix:
    # The forward output's size, and how many padded rows and columns no window reads.
    p: ($h + 2 * pad - r) // stride + 1
    q: ($w + 2 * pad - s) // stride + 1
    spare_h: ($h + 2 * pad - r) % stride
    spare_w: ($w + 2 * pad - s) % stride
tests:
  - name: backward-data
    description: X is the output's gradient, and the result is the input's.
    op: ConvTranspose
    inputs:
      X: [n, k, p, q]
      W: [k, c, r, s]
    attrs:
      strides: [$stride, $stride]
      pads: [$pad, $pad, "max($pad - spare_h, 0)", "max($pad - spare_w, 0)"]
      output_padding: ["max($spare_h - pad, 0)", "max($spare_w - pad, 0)"]

  - name: backward-weights
    description: >
      X is the part of the input that was read and W is the output's gradient, each with images and channels
      exchanged. The result is the weights' gradient, as [c, k, r, s].
    op: Conv
    inputs:
      X: [c, n, "h - max(spare_h - pad, 0)", "w - max(spare_w - pad, 0)"]
      W: [k, n, p, q]
    attrs:
      dilations: [$stride, $stride]
      pads: [$pad, $pad, "max($pad - spare_h, 0)", "max($pad - spare_w, 0)"]
