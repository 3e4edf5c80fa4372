# The newer layers of language models: gates, experts, causal convolutions and linear attention.
suite: conformance

tests:
  - name: gated-activations
    op: $op
    dtype: &floats [float32, float16, bfloat16, float64]
    matrix:
      gate: &gates
        - {label: SwiGLU, op: SwiGLU, attrs: {}}
        - {label: SwiGLU_alpha, op: SwiGLU, attrs: {alpha: 1.702}}
        - {label: GeGLU, op: GeGLU, attrs: {}}
        - {label: GeGLU_tanh, op: GeGLU, attrs: {approximate: tanh}}
      values: [{label: usual, normal: [0, 2]}, {label: tail, uniform: [-5, -2]}, {label: large, normal: [0, 50]}]
    inputs: [{shape: [3, 67], data: $values}, [3, 67]]
    attrs: $attrs

  - name: gated-activations-shapes
    op: $op
    matrix: {gate: *gates, shape: [[], [0, 4], [2, 1031]]}
    inputs: [$shape, $shape]
    attrs: $attrs

  - name: groupedmatmul
    description: Experts that get many tokens, one, or none.
    op: GroupedMatMul
    dtype: *floats
    shapes:
      - {label: decode, m: 1, s: 2, k: 65}
      - {label: prefill, m: 37, s: 3, k: 33}
    matrix: {layer: [{label: plain, transposed: 0, bias: null}, {label: transposed, transposed: 1, bias: [8, 17]}]}
    inputs: [[m, k], [8, 17 if transposed else k, k if transposed else 17], [m, s], $bias]
    attrs: {transB: $transposed}

  - name: groupedmatmul-edges
    op: GroupedMatMul
    shapes: [{m: 0, s: 2, k: 8}, {m: 3, s: 0, k: 8}, {m: 3, s: 2, k: 0}, {m: 67, s: 2, k: 8}]
    inputs: [[m, k], [4, k, 9], {shape: [m, s], dtype: int32, data: {constant: 3}}, [4, 9]]

  - name: causalconv
    description: Inputs shorter than the history must pass some of the old state on.
    op: CausalConvWithState
    dtype: &narrow [float32, float16, bfloat16]
    matrix:
      t: [1, 2, 19]
      layer:
        - {label: plain, bias: null, past: null, activation: none}
        - {label: silu, bias: [9], past: [2, 9, 3], activation: silu}
    inputs: [[2, 9, t], [9, 1, 4], $bias, $past]
    attrs: {activation: $activation}

  - name: causalconv-edges
    op: CausalConvWithState
    shapes: [{t: 0, k: 3}, {t: 5, k: 1}, {t: 261, k: 2}]
    inputs: [[1, 3, t], [3, 1, k], null, [1, 3, k - 1]]
    attrs: {activation: swish}

  - name: causalconv-dilated
    op: CausalConvWithState
    dtype: *narrow
    inputs: [[2, 5, 4], [5, 1, 3], [5], [2, 5, 6]]
    attrs: {dilation: 3}

  - name: linearattention-rules
    op: LinearAttention
    dtype: *narrow
    pairwise: true
    matrix:
      rule:
        - {label: linear, rule: linear, decay: null, beta: null}
        - {label: gated, rule: gated, decay: [2, 4, 2], beta: null}
        - {label: gated_by_key, rule: gated, decay: [2, 4, 16], beta: null}
        - {label: delta, rule: delta, decay: null, beta: [2, 4, 1]}
        - {label: gated_delta, rule: gated_delta, decay: [2, 4, 2], beta: [2, 4, 2]}
      start: [{label: fresh, past: null, scale: 0}, {label: continued, past: [2, 2, 8, 5], scale: 0.7}]
    inputs: [[2, 4, 32], [2, 4, 16], [2, 4, 10], $past, $decay, $beta]
    attrs: {q_num_heads: 4, kv_num_heads: 2, update_rule: $rule, scale: $scale}

  - name: linearattention-chunks
    description: One token, and sequences that end just past a chunk.
    op: LinearAttention
    matrix: {length: [{t: 1, chunk: 64}, {t: 17, chunk: 16}, {t: 65, chunk: 64}]}
    inputs: [[1, t, 17], [1, t, 17], [1, t, 33], [1, 1, 17, 33], [1, t, 1], [1, t, 1]]
    attrs: {q_num_heads: 1, kv_num_heads: 1, chunk_size: $chunk}

  - name: linearattention-wide-state
    op: LinearAttention
    dtype: [float16, bfloat16]
    inputs: [[1, 3, 16], [1, 3, 16], [1, 3, 16], {shape: [1, 2, 8, 8], dtype: float32}, [1, 3, 2], [1, 3, 2]]
    attrs: {q_num_heads: 2, kv_num_heads: 2}

  - name: linearattention-value-heads
    op: LinearAttention
    dtype: *narrow
    inputs: [[2, 3, 16], [2, 3, 16], [2, 3, 30], null, [2, 3, 6], [2, 3, 6]]
    attrs: {q_num_heads: 2, kv_num_heads: 2, v_num_heads: 6}
    outputs: [states]
