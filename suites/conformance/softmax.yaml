suite: conformance
tests:
  - name: softmax-lengths
    description: Rows around vector widths.
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix:
      op: &softmaxes [{label: Softmax, op: Softmax}, {label: LogSoftmax, op: LogSoftmax}]
      n: [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 127, 257, 1031]
    where: n > 1 or op == 'Softmax'
    inputs: [[3, n]]

  - name: softmax-columns
    description: An inner axis is vectorised across the rows instead.
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix: {op: *softmaxes, n: [2, 33], width: [3, 8, 17, 65]}
    inputs: [[2, n, width]]
    attrs: {axis: 1}

  - name: softmax-axes
    op: $op
    matrix:
      op: &all [{label: Softmax, op: Softmax}, {label: LogSoftmax, op: LogSoftmax}, {label: Hardmax, op: Hardmax}]
      axis: [0, 1, 2, 3, -1, -3]
      shape: [[2, 3, 5, 17], [5, 1, 9, 1]]
    where: shape[axis] > 1
    inputs: [$shape]
    attrs: {axis: $axis}

  - name: softmax-old-opsets
    description: Before opset 13 the input is flattened from `axis` on, and `axis` is 1 by default.
    op: $op
    opset: $opset
    matrix: {op: *all, opset: [7, 11, 13], axis: [null, 0, 1, 2]}
    inputs: [[3, 4, 5]]
    attrs: {axis: $axis}

  - name: softmax-logits
    description: Logits that overflow or vanish unless the largest is subtracted first.
    op: $op
    dtype: [float32, float16, float64, bfloat16]
    pairwise: true
    matrix:
      op: *softmaxes
      logits:
        - {label: large, normal: [1000, 3]}
        - {label: very_negative, normal: [-1000, 3]}
        - {label: wide, normal: [0, 100]}
        - {label: close, normal: [0, 0.001]}
        - {label: equal, constant: 90}
        - {label: masked, special: [-.inf]}
        - {label: masked_by_lowest, normal: [20, 3], special: [-65504]}
      row: [{n: 5, axis: 1}, {n: 67, axis: 1}, {n: 19, axis: 0}]
    inputs: [[9, n]]
    data: $logits
    attrs: {axis: $axis}

  - name: softmax-special
    description: A NaN spoils its own row and no other.
    op: $op
    dtype: [float32, float16, float64]
    matrix:
      op: *softmaxes
      logits: [{label: nan, special: [.nan], special_share: 0.01}, {label: all, special: true, special_share: 0.05}]
      n: [4, 33]
    inputs: [[17, n]]
    data: $logits

  - name: softmax-long
    description: A 16-bit sum of this many weights stops growing.
    op: $op
    dtype: [float32, float16, bfloat16]
    matrix: {op: *softmaxes, n: [4099, 12007]}
    inputs: [[2, n]]
    data: {normal: [0, 0.5]}

  - name: softmax-empty
    op: $op
    matrix: {op: *all, shape: [[0, 5], [3, 0], [2, 0, 4]]}
    inputs: [$shape]

  - name: hardmax-values
    description: The first of equal maxima wins, however negative.
    op: Hardmax
    dtype: [float32, float16]
    pairwise: true
    matrix:
      logits:
        - {label: ties, integers: [0, 2]}
        - {label: negative, uniform: [-9, -1]}
        - {label: infinite, special: [.inf, -.inf]}
        - {label: all_masked, constant: -.inf}
      n: [1, 8, 17, 65]
      axis: [0, 1]
    inputs: [[5, n]]
    data: $logits
    attrs: {axis: $axis}
