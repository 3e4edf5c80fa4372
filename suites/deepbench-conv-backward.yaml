suite: deepbench-conv-backward
description: The two gradients of DeepBench's 94 training convolutions. A backend without gradients gets forward operators.
include: shapes/deepbench.yaml
defaults:
  op: Conv
  shapes: deepbench-training
  matrix:
    # The output's size, and how many padded rows and columns no window reads. They are part of the ids.
    p: ($h + 2 * pad - r) // stride + 1
    q: ($w + 2 * pad - s) // stride + 1
    spare_h: ($h + 2 * pad - r) % stride
    spare_w: ($w + 2 * pad - s) % stride
  inputs:
    X: [n, c, h, w]
    W: [k, c, r, s]
  attrs:
    strides: [$stride, $stride]
    pads: [$pad, $pad, $pad, $pad]
  outputs:
    Y: {shape: [n, k, p, q]}
tests:
  - {name: backward-data, grad: {inputs: [X], lower: true}}
  - {name: backward-weights, grad: {inputs: [W], lower: true}}
