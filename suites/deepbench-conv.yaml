suite: deepbench-conv
description: DeepBench's 94 training convolutions, forward.
include: shapes/deepbench.yaml
tests:
  - name: forward
    op: Conv
    shapes: deepbench-training
    inputs:
      X: [n, c, h, w]
      W: [k, c, r, s]
    attrs:
      strides: [$stride, $stride]
      pads: [$pad, $pad, $pad, $pad]
