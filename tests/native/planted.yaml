defaults: {op: Identity, inputs: [[3, 33]]}
tests:
  - {name: past_the_end}
  - {name: before_the_start}
  - {name: beside_the_input}
  - {name: skips_the_tail, dtype: [float32, float16, bool]}
  - {name: changes_its_input}
  - {name: masks_for_true, dtype: bool}
  - {name: uses_what_is_past_the_end}
  - {name: adds_to_its_output}
  - {name: declines}
  - {name: reports_an_error}
  - {name: returns_zero}
  - {name: rounds}
  - {name: rounds_and_says_so}
  - name: sound
    dtype: [float64, float32, float16, bfloat16, float8_e4m3fn, float8_e5m2, int4, uint4, int8, int16, uint32, int64, bool]
    matrix: {how: [channels_last, transposed, strided, misaligned]}
    inputs: [{shape: [2, 3, 5], layout: $how}]
  - {name: misaligned, inputs: [{shape: [3, 33], layout: misaligned}]}
  - {name: sound_at_any_size, matrix: {shape: [[], [0, 3], [1024], [300, 301]]}, inputs: [shape]}
  - {name: sound_with_every_byte, description: Some of its elements equal the poison., dtype: uint8, inputs: [[10000]]}
