defaults: {op: Identity, inputs: [[3, 33]]}
tests:
  - {name: past_the_end}
  - {name: before_the_start}
  - {name: beside_the_input}
  - {name: overruns_its_scratch}
  - {name: skips_the_tail, dtype: [float32, uint8]}
  - {name: changes_its_input}
  - {name: reads_past_the_end}
  - {name: adds_to_its_output}
  - {name: illegal_address, inputs: [[4, 33]]}
  - {name: no_such_kernel}
  - {name: sound}
  - {name: sound_and_empty, inputs: [[0, 3]]}
  - name: sound_with_every_byte
    description: Some of its elements equal the poison.
    dtype: uint8
    inputs: [[10000]]
  - {name: sound_but_of_another_type, dtype: float16}
