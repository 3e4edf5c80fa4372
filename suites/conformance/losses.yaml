# Classification losses.
suite: conformance

tests:
  - name: loss-modes
    op: $op
    dtype: float32
    shapes:
      - {label: rows, x: [[17, 33]], labels: [[17]]}
      - {label: images, x: [[2, 33, 3, 5]], labels: [[2, 3, 5]]}
    pairwise: true
    matrix:
      op: &both [NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss]
      reduction: [none, sum, mean]
      weights: [null, [33]]
      ignore: [null, 0, -100]
    inputs: [$x, $labels, $weights]
    attrs: {reduction: $reduction, ignore_index: $ignore}

  - name: loss-types
    op: $op
    dtype: [float32, float64, float16]
    matrix: {op: *both, labels: [int32, int64], reduction: [none, mean]}
    inputs: [[5, 257, 3], {shape: [5, 3], dtype: $labels}]
    attrs: {reduction: $reduction}

  - name: softmaxcrossentropyloss-large-logits
    op: SoftmaxCrossEntropyLoss
    dtype: [float32, float16]
    matrix: {logits: [[0, 3], [0, 100], [1000, 3], [-1000, 3]]}
    inputs: [{shape: [7, 67], data: {normal: $logits}}, [7]]
    attrs: {reduction: none}
    outputs: [output, log_prob]
