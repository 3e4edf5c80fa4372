# RNN, GRU and LSTM. `g` is the number of gates, and `d` of directions.
suite: conformance

tests:
  - name: recurrent-sizes
    description: Hidden sizes around vector widths, with weights that a runtime may pack beforehand.
    op: $op
    pairwise: true
    matrix:
      layer: &layers
        - {label: RNN, op: RNN, g: 1, results: [Y, Y_h]}
        - {label: GRU, op: GRU, g: 3, results: [Y, Y_h]}
        - {label: LSTM, op: LSTM, g: 4, results: [Y, Y_h, Y_c]}
      size: [{t: 1, n: 1, h: 1}, {t: 3, n: 1, h: 17}, {t: 3, n: 5, h: 33}, {t: 2, n: 19, h: 65}]
      constant: [false, true]
    inputs: [[t, n, 13], {shape: [1, g * h, 13], constant: $constant}, {shape: [1, g * h, h], constant: $constant}]
    attrs: {hidden_size: $h}
    outputs: $results

  - name: recurrent-directions
    description: Sequences of unequal length, which the reverse direction must start at their own ends.
    op: $op
    dtype: [float32, float16]
    pairwise: true
    matrix:
      layer: *layers
      way: &ways
        - {label: forward, direction: forward, d: 1}
        - {label: reverse, direction: reverse, d: 1}
        - {label: bidirectional, direction: bidirectional, d: 2}
      lengths: [{label: full, lens: null}, {label: ragged, lens: {values: [4, 1, 3]}}]
    inputs: [[4, 3, 7], [d, g * 9, 7], [d, g * 9, 9], [d, 2 * g * 9], $lens, [d, 3, 9]]
    attrs: {hidden_size: 9, direction: $direction}
    outputs: $results

  - name: recurrent-types
    op: $op
    dtype: [float64, bfloat16]
    matrix: {layer: *layers}
    inputs: [[3, 3, 7], [2, g * 9, 7], [2, g * 9, 9], [2, 2 * g * 9], {values: [3, 1, 2]}, [2, 3, 9]]
    attrs: {hidden_size: 9, direction: bidirectional}
    outputs: $results

  - name: recurrent-last-state-only
    description: Without Y, kernels keep the states in other memory.
    op: $op
    pairwise: true
    matrix:
      layer: *layers
      way: *ways
      lengths: [{label: full, lens: null}, {label: ragged, lens: {values: [2, 3, 0]}}]
    inputs: [[3, 3, 5], [d, g * 6, 5], [d, g * 6, 6], null, $lens]
    attrs: {hidden_size: 6, direction: $direction}
    outputs: [Y_h]

  - name: recurrent-batch-first
    op: $op
    dtype: &floats [float32, float16, bfloat16, float64]
    matrix: {layer: *layers}
    inputs: [[2, 3, 5], [2, g * 6, 5], [2, g * 6, 6], null, null, [2, 2, 6]]
    attrs: {hidden_size: 6, direction: bidirectional, layout: 1}
    outputs: $results

  - name: recurrent-implied-size
    description: hidden_size is optional.
    op: $op
    matrix: {layer: *layers}
    inputs: [[2, 1, 5], [1, g * 6, 5], [1, g * 6, 6]]

  - name: recurrent-clip
    op: $op
    dtype: *floats
    matrix: {layer: *layers}
    inputs: [{shape: [3, 2, 7], data: {scale: 2}}, [1, g * 9, 7], [1, g * 9, 9], [1, 2 * g * 9]]
    attrs: {hidden_size: 9, clip: 0.5}
    outputs: $results

  - name: recurrent-saturated
    description: Gates far beyond where an exponential overflows.
    op: $op
    dtype: [float32, float16]
    matrix: {layer: *layers}
    inputs: [{shape: [3, 2, 7], data: {scale: 200}}, [1, g * 9, 7], [1, g * 9, 9]]
    attrs: {hidden_size: 9}
    outputs: $results

  - name: recurrent-long
    op: $op
    matrix: {layer: *layers}
    inputs: [[35, 1, 3], [1, g * 5, 3], [1, g * 5, 5], [1, 2 * g * 5]]
    attrs: {hidden_size: 5}

  - name: recurrent-activations
    op: $op
    matrix:
      layer:
        - {label: RNN, op: RNN, g: 1, before: [], after: []}
        - {label: GRU, op: GRU, g: 3, before: [Sigmoid], after: []}
        - {label: LSTM, op: LSTM, g: 4, before: [Sigmoid], after: [Tanh]}
      activation:
        - {label: Relu, f: [Relu], alpha: null, beta: null}
        - {label: Softsign, f: [Softsign], alpha: null, beta: null}
        - {label: Softplus, f: [Softplus], alpha: null, beta: null}
        - {label: Affine, f: [Affine], alpha: [0.5], beta: [0.25]}
        - {label: ScaledTanh, f: [ScaledTanh], alpha: [1.5], beta: [0.75]}
        - {label: HardSigmoid, f: [HardSigmoid], alpha: [0.75], beta: [0.25]}
        - {label: LeakyRelu, f: [LeakyRelu], alpha: [0.25], beta: null}
        - {label: ThresholdedRelu, f: [ThresholdedRelu], alpha: [0.25], beta: null}
        - {label: Elu, f: [Elu], alpha: [0.5], beta: null}
        - {label: default_HardSigmoid, f: [HardSigmoid], alpha: null, beta: null}
        - {label: default_LeakyRelu, f: [LeakyRelu], alpha: null, beta: null}
        - {label: default_ThresholdedRelu, f: [ThresholdedRelu], alpha: null, beta: null}
        - {label: default_Elu, f: [Elu], alpha: null, beta: null}
    inputs: [{shape: [2, 3, 7], data: {scale: 2}}, [1, g * 9, 7], [1, g * 9, 9]]
    attrs: {hidden_size: 9, activations: $before + $f + $after, activation_alpha: $alpha, activation_beta: $beta}

  - name: recurrent-activations-by-direction
    description: Each activation takes the next alpha and beta, if it has any.
    op: $op
    dtype: *floats
    matrix:
      layer:
        - {label: RNN, op: RNN, g: 1, f: [HardSigmoid, ScaledTanh]}
        - {label: GRU, op: GRU, g: 3, f: [HardSigmoid, Tanh, Sigmoid, ScaledTanh]}
        - {label: LSTM, op: LSTM, g: 4, f: [HardSigmoid, Tanh, Softsign, Sigmoid, ScaledTanh, Tanh]}
    inputs: [[2, 3, 7], [2, g * 9, 7], [2, g * 9, 9]]
    attrs:
      hidden_size: 9
      direction: bidirectional
      activations: $f
      activation_alpha: [0.5, 1.5]
      activation_beta: [0.25, 0.75]

  - name: gru-linear-before-reset
    op: GRU
    dtype: *floats
    matrix: {bias: [null, [1, 54]]}
    inputs: [[3, 2, 7], [1, 27, 7], [1, 27, 9], $bias, null, [1, 2, 9]]
    attrs: {hidden_size: 9, linear_before_reset: 1}

  - name: lstm-cell
    description: The initial cell, peepholes, and a forget gate that is coupled to the input gate.
    op: LSTM
    dtype: *floats
    pairwise: true
    matrix: {coupled: [0, 1], peepholes: [null, [2, 27]]}
    inputs: {X: [3, 2, 7], W: [2, 36, 7], R: [2, 36, 9], initial_c: [2, 2, 9], P: $peepholes}
    attrs: {hidden_size: 9, direction: bidirectional, input_forget: $coupled}
    outputs: [Y, Y_c]
