# Chains that optimisers fuse, fold or drop, beside near misses that they must leave alone.
suite: conformance
defaults: {dtype: [float32, float16], matrix: {layout: [null, strided]}, layout: $layout}
tests:
  - name: pad-then-window
    description: Zeros that Pad adds are values, which a pool's own padding is not.
    matrix:
      window:
        - {label: MaxPool, op: MaxPool, with: {kernel_shape: [3, 3]}}
        - {label: AveragePool, op: AveragePool, with: {kernel_shape: [3, 3]}}
        - {label: AveragePool-padded, op: AveragePool, with: {kernel_shape: [3, 3], pads: [1, 1, 1, 1]}}
        - {label: AveragePool-ceil, op: AveragePool, with: {kernel_shape: [3, 3], strides: [2, 2], pads: [0, 1, 0, 0], ceil_mode: 1, count_include_pad: 1}}
      fill: &fills [{mode: constant, value: 0}, {mode: constant, value: 0.5}, {mode: reflect, value: 0}]
    inputs:
      X: {shape: [1, 4, 6, 7], data: {uniform: [-2, 0.5]}}
      pads: &pads {values: [0, 0, 1, 1, 0, 0, 1, 1], constant: true}
      fill: {values: $value, constant: true}
    steps:
      - {op: Pad, attrs: {mode: $mode}}
      - {op: $op, attrs: $with}

  - name: pad-then-conv
    matrix: {fill: *fills, own: [0, 1]}
    inputs: {X: [1, 4, 6, 7], pads: *pads, fill: {values: $value, constant: true}, W: &w {shape: [4, 4, 3, 3], constant: true}}
    steps:
      - {op: Pad, inputs: [X, pads, fill], attrs: {mode: $mode}}
      - {op: Conv, inputs: [_, W], attrs: {pads: [$own, 0, 0, $own]}}

  - name: conv-then-activation
    where: c == 16 or (dtype == 'float32' and not layout)
    matrix:
      then: &activations
        - {label: Relu, op: Relu, with: {}}
        - {label: LeakyRelu, op: LeakyRelu, with: {alpha: 0.3}}
        - {label: HardSigmoid, op: HardSigmoid, with: {alpha: 0.4, beta: 0.25}}
        - {label: HardSwish, op: HardSwish, with: {}}
        - {label: Sigmoid, op: Sigmoid, with: {}}
        - {label: Tanh, op: Tanh, with: {}}
        - {label: Elu, op: Elu, with: {alpha: 2.5}}
        - {label: Gelu, op: Gelu, with: {approximate: tanh}}
      c: [3, 16]
    inputs: {X: [1, c, 5, 6], W: {shape: [c, c, 3, 3], constant: true}, B: {shape: [c], constant: true}}
    steps: [Conv, {op: $op, attrs: $with}]

  - name: gemm-then-activation
    matrix: {then: *activations}
    inputs: {A: [5, 16], B: {shape: [8, 16], constant: true}, C: {shape: [8], constant: true}}
    steps: [{op: Gemm, attrs: {transB: 1, alpha: 0.5, beta: 2.0}}, {op: $op, attrs: $with}]

  - name: conv-then-constant
    description: Only a constant for each channel folds into the weights. The width equals the channels.
    where: len(shape) == 3 or (dtype == 'float32' and not layout)
    matrix: {op: [Add, Mul, Sub, Div], shape: [[4, 1, 1], [4], [], [1, 4, 4, 4]]}
    inputs: {X: [2, 4, 6, 6], W: *w, B: &channels {shape: [4], constant: true}, C: {shape: $shape, constant: true}}
    steps: [{op: Conv, inputs: [X, W, B]}, {op: $op, inputs: [_, C]}]

  - name: fold-batchnorm
    matrix:
      layer:
        - {label: Conv, op: Conv, x: [2, 4, 5, 5], w: [4, 2, 3, 3], with: {group: 2}}
        - {label: ConvTranspose, op: ConvTranspose, x: [2, 4, 3, 3], w: [4, 2, 2, 2], with: {group: 2}}
        - {label: MatMul, op: MatMul, x: [5, 8], w: [8, 4], with: {}}
        - {label: MatMul-3d, op: MatMul, x: [2, 4, 8], w: [8, 4], with: {}}
    inputs: {X: $x, W: {shape: $w, constant: true}, scale: *channels, bias: *channels, mean: *channels, var: *channels}
    steps:
      - {op: $op, inputs: [X, W], attrs: $with}
      - {op: BatchNormalization, inputs: [_, scale, bias, mean, var], attrs: {epsilon: 0.25}}

  - name: residual-block
    description: The sum may be taken in the place of either operand, which is also an output.
    matrix: {skip: [[1, 16, 5, 5], [1, 16, 1, 1]], kept: [{label: last, names: []}, {label: both, names: [conv]}]}
    inputs: {X: [1, 16, 5, 5], W: {shape: [16, 16, 3, 3], constant: true}, Z: $skip}
    steps:
      - {op: Conv, inputs: [X, W], attrs: {pads: [1, 1, 1, 1]}, output: conv}
      - {op: Add, inputs: [_, Z]}
      - Relu
    outputs: $names

  - name: matmul-then-operand
    description: A bias or a factor of any shape that broadcasts, on either side.
    matrix:
      op: [Add, Mul, Div, Sub]
      operands: [{a: [8, 16], c: []}, {a: [8, 16], c: [8]}, {a: [8, 16], c: [8, 1]}, {a: [2, 8, 16], c: [8, 8]}, {a: [8, 16], c: [2, 1, 1]}]
      side: [{label: right, order: [_, C]}, {label: left, order: [C, _]}]
    where: dtype == 'float32' and (not layout or c == [8, 8])
    inputs: {A: {shape: $a, data: {uniform: [0.1, 1]}}, B: {shape: [16, 8], data: {uniform: [0.1, 1]}, constant: true}, C: {shape: $c, constant: true}}
    steps: [{op: MatMul, inputs: [A, B]}, {op: $op, inputs: $order}]

  - name: transpose-then-matmul
    description: Only a swap of the last two axes is a transposed operand. All sizes are equal, so that any fits.
    matrix:
      form: [{perm: [0, 1], shape: [4, 4]}, {perm: [1, 0], shape: [4, 4]}, {perm: [0, 2, 1], shape: [4, 4, 4]}, {perm: [1, 0, 2], shape: [4, 4, 4]}, {perm: [1, 2, 0], shape: [4, 4, 4]}, {perm: null, shape: [4, 4, 4]}]
      side: [{label: first, order: [_, B]}, {label: second, order: [B, _]}]
    inputs: {A: $shape, B: $shape, factor: {values: 0.375, constant: true}}
    steps:
      - {op: Transpose, inputs: [A], attrs: {perm: $perm}}
      - {op: MatMul, inputs: $order}
      - {op: Mul, inputs: [_, factor]}

  - name: transpose-then-gemm
    matrix: {perm: [[0, 1], [1, 0]], flag: [0, 1]}
    inputs: {A: [6, 6], B: [6, 6], C: [6]}
    steps:
      - {op: Transpose, inputs: [A], attrs: {perm: $perm}}
      - {op: Gemm, inputs: [_, B, C], attrs: {transA: $flag, alpha: 0.5}}

  - name: between-transposes
    description: An optimiser moves a transpose through the step, whose axes must move with it.
    matrix:
      step:
        - {label: Softmax, op: Softmax, with: {axis: 1}}
        - {label: Softmax-last, op: Softmax, with: {}}
        - {label: LpNorm, op: LpNormalization, with: {axis: -2}}
        - {label: Relu, op: Relu, with: {}}
        - {label: MaxPool, op: MaxPool, with: {kernel_shape: [2, 1]}}
      back: [[0, 2, 3, 1], [0, 3, 1, 2]]
    inputs: {X: [2, 4, 4, 4]}
    steps:
      - {op: Transpose, attrs: {perm: [0, 3, 1, 2]}}
      - {op: $op, attrs: $with}
      - {op: Transpose, attrs: {perm: $back}}

  - name: relu-then-clip
    matrix: {limits: [{low: -0.5, high: 0.5}, {low: 0.25, high: 6}, {low: -0.75, high: -0.25}]}
    inputs: {X: [67], low: {values: $low, constant: true}, high: {values: $high, constant: true}}
    steps: [{op: Relu, inputs: [X]}, {op: Clip, inputs: [_, low, high]}]

  - name: neutral-operands
    description: Adding 0 or multiplying by 1 may be dropped, but not on the left of − or ÷, nor where it broadcasts.
    dtype: float32
    matrix:
      step: [{op: Add, value: 0}, {op: Sub, value: 0}, {op: Mul, value: 1}, {op: Div, value: 1}]
      shape: [[], [3, 1, 1]]
      side: [{label: right, order: [_, C]}, {label: left, order: [C, _]}]
    inputs: {X: {shape: [4, 5], data: {uniform: [0.5, 2]}}, C: {shape: $shape, data: {constant: $value}, constant: true}, Z: [5]}
    steps: [{op: Neg, inputs: [X]}, {op: $op, inputs: $order}, {op: Mul, inputs: [_, Z]}]

  - name: casts-there-and-back
    description: The narrower type loses something, so the pair must stay.
    dtype: float32
    matrix: {through: [int32, int8, bool]}
    inputs: {X: {shape: [67], data: {uniform: [-100, 100], sparse: 0.2}}}
    steps: [{op: Cast, attrs: {to: $through}}, {op: Cast, attrs: {to: float32}}, Neg]

  - name: spelt-out-layernorm
    description: Only a mean over the last axes, with a scale of their shape, is a LayerNormalization.
    dtype: float32
    matrix: {axes: [[-1], [1], [1, 2]], scale: [[6], [6, 1], [1]]}
    inputs:
      X: [2, 6, 6]
      axes: &axes {values: $axes, constant: true}
      two: {values: 2.0, constant: true}
      epsilon: &epsilon {values: 0.125, constant: true}
      scale: &scale {shape: $scale, constant: true}
      bias: *scale
    steps:
      - {op: ReduceMean, inputs: [X, axes]}
      - {op: Sub, inputs: [X, _], output: centred}
      - {op: Pow, inputs: [_, two]}
      - {op: ReduceMean, inputs: [_, axes]}
      - {op: Add, inputs: [_, epsilon]}
      - Sqrt
      - {op: Div, inputs: [centred, _]}
      - {op: Mul, inputs: [_, scale]}
      - {op: Add, inputs: [_, bias]}

  - name: spelt-out-rmsnorm
    dtype: float32
    matrix: {axes: [[-1], [1]], scale: [[6], [6, 1]], power: [2.0, 4.0]}
    inputs: {X: {shape: [2, 6, 6], data: uniform}, power: {values: $power, constant: true}, axes: *axes, epsilon: *epsilon, scale: *scale}
    steps:
      - {op: Pow, inputs: [X, power]}
      - {op: ReduceMean, inputs: [_, axes]}
      - {op: Add, inputs: [_, epsilon]}
      - Sqrt
      - {op: Div, inputs: [X, _]}
      - {op: Mul, inputs: [_, scale]}

  - name: spelt-out-gelu
    description: With any other constants it is no Gelu.
    dtype: float32
    matrix: {constants: [{root: 1.4142135, half: 0.5}, {root: 1.5, half: 0.5}, {root: 1.4142135, half: 0.6}]}
    inputs:
      X: {shape: [3, 33], data: {normal: [0, 2]}}
      root: {values: $root, constant: true}
      one: {values: 1.0, constant: true}
      half: {values: $half, constant: true}
    steps:
      - {op: Div, inputs: [X, root]}
      - Erf
      - {op: Add, inputs: [_, one]}
      - {op: Mul, inputs: [X, _]}
      - {op: Mul, inputs: [_, half]}

  - name: spelt-out-swish
    description: The gate may be the same tensor or another.
    matrix: {gated: [X, Z], factor: [1.0, 1.702]}
    inputs: {X: {shape: [3, 33], data: {normal: [0, 3]}}, factor: {values: $factor, constant: true}, Z: [3, 33]}
    steps:
      - {op: Mul, inputs: [X, factor]}
      - Sigmoid
      - {op: Mul, inputs: [$gated, _]}
      - {op: Add, inputs: [_, Z]}

  - name: residual-then-norm
    description: The sum is an output as well. In float16 its squares overflow.
    dtype: [float32, float16, bfloat16]
    matrix:
      op: [LayerNormalization, RMSNormalization]
      form: [{skip: [2, 4, 64], axis: -1, scale: [64]}, {skip: [4, 64], axis: -1, scale: [64]}, {skip: [2, 4, 64], axis: 1, scale: [4, 64]}]
      outliers: [1, 3000]
    where: outliers == 1 or len(skip) + axis == 2
    inputs: {X: {shape: [2, 4, 64], data: {outliers: $outliers}}, skip: $skip, scale: *scale}
    steps:
      - {op: Add, inputs: [X, skip], output: sum}
      - {op: $op, inputs: [_, scale], attrs: {axis: $axis, epsilon: 0.125}}
    outputs: [sum]

  - name: spelt-out-attention
    matrix: {axis: [-1, 2], mask: [[2, 1, 1, 9], [9, 9]]}
    inputs:
      Q: [2, 2, 9, 8]
      K: [2, 2, 9, 8]
      V: [2, 2, 9, 8]
      root: {values: 0.75, constant: true}
      mask: {shape: $mask, data: {choice: [0, 0, -30]}}
    steps:
      - {op: Transpose, inputs: [K], attrs: {perm: [0, 1, 3, 2]}}
      - {op: MatMul, inputs: [Q, _]}
      - {op: Div, inputs: [_, root]}
      - {op: Add, inputs: [_, mask]}
      - {op: Softmax, attrs: {axis: $axis}}
      - {op: MatMul, inputs: [_, V]}

  - name: best-then-softmax
    description: Routing takes a few, and sampling more than fit one register.
    matrix: {count: [2, 50]}
    inputs: {X: {shape: [3, 130], data: {normal: [0, 2]}}, count: {values: [$count], constant: true}}
    steps: [TopK, Softmax]

  - name: quantised-step
    description: Between a dequantisation and a quantisation with another scale, a step becomes an integer kernel.
    dtype: [uint8, int8]
    matrix:
      step:
        - {label: Softmax, op: Softmax, with: {}, scale: 0.00390625}
        - {label: Softmax-coarse, op: Softmax, with: {axis: 1}, scale: 0.011}
        - {label: Softmax-fine, op: Softmax, with: {}, scale: 0.001}
        - {label: Sigmoid, op: Sigmoid, with: {}, scale: 0.011}
        - {label: Relu, op: Relu, with: {}, scale: 0.031}
        - {label: LeakyRelu, op: LeakyRelu, with: {alpha: 0.3}, scale: 0.031}
        - {label: MaxPool, op: MaxPool, with: {kernel_shape: [2, 2]}, scale: 0.031}
        - {label: AveragePool, op: AveragePool, with: {kernel_shape: [2, 2], pads: [1, 0, 0, 1]}, scale: 0.031}
        - {label: GlobalAveragePool, op: GlobalAveragePool, with: {}, scale: 0.031}
        - {label: Transpose, op: Transpose, with: {}, scale: 0.031}
    where:
      - label != 'Softmax-coarse' or (dtype == 'uint8' and not layout)
      - label != 'Softmax-fine' or (dtype == 'int8' and not layout)
    inputs:
      x: [1, 4, 3, 8]
      x_scale: {values: 0.0173, constant: true}
      x_zero: {values: 9, constant: true}
      y_scale: {values: $scale, constant: true}
      y_zero: {values: 20, dtype: $dtype, constant: true}
    steps:
      - {op: DequantizeLinear, inputs: [x, x_scale, x_zero]}
      - {op: $op, attrs: $with}
      - {op: QuantizeLinear, inputs: [_, y_scale, y_zero]}
