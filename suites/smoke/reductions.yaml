# Reductions, running sums, rankings and losses.
suite: smoke

tests:
  - name: reduce
    op: $op
    shapes:
      - op: [ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceProd]
      - op: [ReduceL1, ReduceL2, ReduceSumSquare, ReduceLogSum, ReduceLogSumExp]
    inputs: [[3, 11], {values: [1]}]

  - {name: arg, op: $op, matrix: {op: [ArgMax, ArgMin]}, inputs: [[3, 11]]}
  - {name: topk, op: TopK, inputs: [[3, 11], {values: [4]}]}
  - {name: cumsum, op: CumSum, inputs: [[3, 11], {values: 1}]}
  - {name: loss, op: $op, matrix: {op: [NegativeLogLikelihoodLoss, SoftmaxCrossEntropyLoss]}, inputs: [[3, 11], [3]]}
