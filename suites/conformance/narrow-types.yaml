# The types of 8 bits and fewer that block formats use.
suite: conformance
tests:
  - name: narrow-casts-to
    description: The range of each type, with its ties, its subnormal numbers and what lies beyond it.
    op: Cast
    opset: $opset
    dtype: [float32, float16, bfloat16]
    matrix:
      type:
        - {type: float8_e4m3fnuz, opset: 24}
        - {type: float8_e5m2fnuz, opset: 24}
        - {type: float4_e2m1fn, opset: 24}
        - {type: float6_e2m3fn, opset: 28}
        - {type: float6_e3m2fn, opset: 28}
      values:
        - {label: wide, log_uniform: [1e-6, 60000], signed: true}
        - {label: ties, integers: [-256, 256], scale: 0.0625}
        - {label: special, special: true}
    inputs: [[515]]
    data: $values
    attrs: {to: $type}

  - name: narrow-casts-unsaturated
    op: Cast
    matrix: {type: [float8_e4m3fnuz, float8_e5m2fnuz]}
    inputs: [{shape: [515], data: {log_uniform: [10, 1e6], signed: true, special: [.inf, -.inf, .nan], special_share: 0.05}}]
    attrs: {to: $type, saturate: 0}

  - name: narrow-casts-to-scales
    op: Cast
    dtype: [float32, bfloat16]
    matrix:
      mode: [up, down, nearest]
      saturate: [0, 1]
      values:
        - {label: wide, log_uniform: [1e-37, 1e38]}
        - {label: ties, choice: [0.75, 1, 1.5, 2, 3, 6, 96]}
        - {label: special, uniform: [1, 9], special: [0, .inf, .nan]}
    inputs: [[67]]
    data: $values
    attrs: {to: float8_e8m0fnu, round_mode: $mode, saturate: $saturate}

  - name: narrow-casts-from
    op: Cast
    opset: $opset
    matrix:
      type: &all
        - {type: float8_e4m3fnuz, opset: 24}
        - {type: float8_e5m2fnuz, opset: 24}
        - {type: float4_e2m1fn, opset: 24}
        - {type: float6_e2m3fn, opset: 28}
        - {type: float6_e3m2fn, opset: 28}
        - {type: int2, opset: 25}
        - {type: uint2, opset: 25}
      to: [float32, bfloat16]
    inputs: [{shape: [3, 67], dtype: $type, data: special}]
    attrs: {to: $to}

  - name: narrow-casts-from-scales
    op: Cast
    dtype: float8_e8m0fnu
    matrix: {to: [float32, bfloat16]}
    inputs: [{shape: [67], data: special}]
    attrs: {to: $to}

  - name: narrow-quantize
    description: Odd lengths leave a packed byte half full.
    op: QuantizeLinear
    opset: $opset
    dtype: [float32, float16]
    matrix:
      type: *all
      scales: &granularities
        - {label: tensor, x: [3, 67], s: [], axis: null, block: null}
        - {label: rows, x: [5, 17], s: [5], axis: 0, block: null}
        - {label: blocks, x: [3, 37], s: [3, 3], axis: 1, block: 16}
    inputs: [$x, $s, {shape: $s, dtype: $type}]
    attrs: {axis: $axis, block_size: $block}

  - name: narrow-dequantize
    op: DequantizeLinear
    opset: $opset
    matrix: {type: *all, scales: *granularities, to: [float32, float16]}
    inputs: [{shape: $x, dtype: $type}, {shape: $s, dtype: $to}, $s]
    attrs: {axis: $axis, block_size: $block}

  - name: narrow-block-formats
    description: Elements that fit their scales, with blocks of zeros and of outliers.
    op: DequantizeLinear
    matrix:
      format:
        - {label: mxfp4, type: float4_e2m1fn, scale: float8_e8m0fnu}
        - {label: mxfp8, type: float8_e4m3fn, scale: float8_e8m0fnu}
        - {label: int4, type: int4, scale: float16}
      to: [float32, float16, bfloat16]
    inputs:
      x: {shape: [4, 80], dtype: $type, data: {outliers: 50, special: [0], special_at: rows, quantized: x_scale}}
      x_scale: {shape: [4, 3], dtype: $scale}
    attrs: {axis: 1, block_size: 32, output_dtype: $to}

  - name: narrow-quantize-by-powers
    op: QuantizeLinear
    dtype: [float32, bfloat16]
    matrix: {type: [float4_e2m1fn, float8_e4m3fn]}
    inputs:
      x: {shape: [4, 80], data: normal}
      y_scale: {shape: [4, 3], dtype: float8_e8m0fnu, data: {choice: [0.125, 0.5, 2]}}
    attrs: {axis: 1, block_size: 32, output_dtype: $type}

  - name: packed-movement
    description: Rows of an odd length start in the middle of a byte.
    op: $op
    shapes: [{dtype: [int4, uint4, float4_e2m1fn], opset: null}, {dtype: int2, opset: 25}]
    opset: $opset
    matrix:
      use:
        - {label: Transpose, op: Transpose, in: [[5, 7]]}
        - {label: Transpose-even, op: Transpose, in: [[4, 6]]}
        - {label: Transpose-3d, op: Transpose, in: [[3, 2, 5]]}
        - {label: Pad, op: Pad, in: [[3, 5], {values: [1, 1, 0, 2]}]}
    inputs: $in
