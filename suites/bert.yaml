suite: bert
description: The layers of BERT-Base and BERT-Large, with attention both fused and step by step.
include: shapes/bert.yaml
defaults: {shapes: bert}
tests:
  - name: projection
    op: MatMul
    matrix: &projections
      layer: [{label: attention, writes: 1, reads: 1}, {label: up, writes: 4, reads: 1}, {label: down, writes: 1, reads: 4}]
    inputs:
      A: [batch, tokens, hidden * reads]
      B: {shape: [hidden * reads, hidden * writes], constant: true}

  - name: projection-quantised
    description: The product of dynamic quantisation.
    op: MatMulInteger
    matrix: *projections
    inputs:
      A: {shape: [batch, tokens, hidden * reads], dtype: uint8}
      B: {shape: [hidden * reads, hidden * writes], dtype: int8, constant: true}
      a_zero_point: {shape: [], dtype: uint8}

  - name: quantise
    op: DynamicQuantizeLinear
    inputs: [{shape: &states [batch, tokens, hidden], dtype: float32}]

  - {name: bias, op: Add, inputs: [*states, &per_feature {shape: [hidden], constant: true}]}
  - {name: scores, op: MatMul, inputs: [[batch, heads, tokens, 64], [batch, heads, 64, tokens]]}
  - {name: mask, op: Add, inputs: [&scores [batch, heads, tokens, tokens], [batch, 1, 1, tokens]]}
  - {name: softmax, op: Softmax, inputs: [*scores], data: {special: [-10000], special_share: 0.1}}
  - {name: context, op: MatMul, inputs: [{shape: *scores, data: {log_uniform: [1e-4, 0.05]}}, [batch, heads, tokens, 64]]}

  - name: attention
    op: Attention
    inputs: [*states, *states, *states, {shape: [batch, 1, tokens, tokens], dtype: bool}]
    attrs: {q_num_heads: $heads, kv_num_heads: $heads}

  - {name: layernorm, op: LayerNormalization, inputs: [*states, *per_feature, *per_feature], attrs: {epsilon: 1e-12}}
  - {name: gelu, op: Gelu, inputs: [[batch, tokens, 4 * hidden]]}

  - name: pooler
    op: Gemm
    inputs: [[batch, hidden], {shape: [hidden, hidden], constant: true}, *per_feature]
    attrs: {transB: 1}
