# Conversions between element types.
suite: conformance

tests:
  - name: cast-every-pair
    description: an odd length, which leaves half a byte of 4-bit values
    op: Cast
    dtype: &all
      [float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2,
       int4, uint4, int8, uint8, int16, uint16, int32, uint32, int64, uint64, bool]
    matrix: {to: *all}
    inputs: [[131]]
    attrs: {to: $to}

  - name: cast-special-floats
    op: Cast
    dtype: [float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2]
    matrix: {to: [float64, float32, float16, bfloat16, bool]}
    inputs: [{shape: [67], data: {special: true, special_share: 0.7}}]
    attrs: {to: $to}

  - name: cast-saturate
    op: Cast
    dtype: [float64, float32, float16, bfloat16]
    matrix:
      to: [float8_e4m3fn, float8_e5m2]
      saturate: [0, 1]
      values:
        - {label: special, special: true, special_share: 0.7}
        - {label: e4m3-limit, integers: [52, 66], scale: 8, signed: true}
        - {label: e5m2-limit, integers: [50, 63], scale: 1024, signed: true}
        - {label: subnormal, log_uniform: [1e-6, 0.03], signed: true}
    inputs: [{shape: [131], data: $values}]
    attrs: {to: $to, saturate: $saturate}

  - name: cast-integer-extremes
    description: a narrower integer keeps the low bits, and a float overflows to infinity
    op: Cast
    dtype: [int8, uint8, int16, int32, uint32, int64, uint64]
    matrix: {to: [int4, uint4, int8, uint16, int32, uint32, int64, uint64, float16, bfloat16, float32, float8_e5m2, bool]}
    inputs: [{shape: [35], data: {special: true, special_share: 0.5}}]
    attrs: {to: $to}

  - name: cast-ties
    description: values halfway between two of the target's go to the even one
    op: Cast
    shapes:
      - {dtype: float64, to: float32, first: 16777216}
      - {dtype: int32, to: float32, first: 16777216}
      - {dtype: int64, to: float64, first: 9007199254740992}
      - {dtype: float32, to: float16, first: 2048}
      - {dtype: float64, to: float16, first: 2048}
      - {dtype: int16, to: float16, first: 2048}
      - {dtype: float32, to: bfloat16, first: 256}
      - {dtype: float16, to: bfloat16, first: 256}
      - {dtype: float32, to: float8_e4m3fn, first: 16}
      - {dtype: float16, to: float8_e4m3fn, first: 16}
      - {dtype: float32, to: float8_e5m2, first: 8}
      - {dtype: float16, to: float8_e5m2, first: 8}
    matrix: {n: [7, 67]}
    inputs: [{shape: [n], data: {integers: [0, 15], offset: $first}}]
    attrs: {to: $to}

  - name: cast-float16-edges
    op: Cast
    dtype: [float32, float64]
    matrix:
      values:
        - {label: overflow, integers: [65490, 65540], signed: true}
        - {label: underflow, integers: [0, 16], scale: 1.4901161193847656e-08, signed: true}
    inputs: [{shape: [259], data: $values}]
    attrs: {to: float16}

  - name: cast-truncates
    op: Cast
    dtype: [float64, float32, float16, bfloat16]
    matrix: {to: [int8, int16, int32, int64]}
    inputs: [{shape: [131], data: {integers: [-40, 40], scale: 0.25}}]
    attrs: {to: $to}

  - name: cast-high-bits-to-bool
    op: Cast
    dtype: [int16, int32, int64, uint64]
    matrix: {bit: [256, 65536, 4294967296]}
    where: bit < 65536 or (bit == 65536 and dtype != "int16") or dtype in ["int64", "uint64"]
    inputs: [{shape: [35], data: {integers: [0, 2], scale: $bit}}]
    attrs: {to: bool}

  - name: cast-sizes
    op: Cast
    matrix:
      pair:
        - {dtype: float32, to: float16}
        - {dtype: float16, to: float32}
        - {dtype: float32, to: bfloat16}
        - {dtype: int8, to: int4}
        - {dtype: uint4, to: float32}
      shape: [[3], [8], [15], [16], [17], [33], [3, 3], [4099], [2, 0]]
    inputs: [$shape]
    attrs: {to: $to}

  - name: castlike-types
    op: CastLike
    dtype: [float32, float16, int64, bool]
    matrix:
      like: [float64, float16, bfloat16, int8, int64, bool]
      shape: [[], [0]]
    inputs: {input: [3, 43], target_type: {shape: $shape, dtype: $like}}

  - name: castlike-saturate
    op: CastLike
    dtype: float32
    matrix: {like: [float8_e4m3fn, float8_e5m2], saturate: [0, 1]}
    inputs:
      input: {shape: [131], data: {log_uniform: [1, 1e6], signed: true, special: [.nan, .inf, -.inf, 485, 62000]}}
      target_type: {shape: [1], dtype: $like}
    attrs: {saturate: $saturate}

  - name: cast-old-opsets
    op: Cast
    opset: $opset
    dtype: [float32, int64]
    matrix: {opset: [9, 13, 19], to: [float16, int32]}
    inputs: [[67]]
    attrs: {to: $to}
