# Llama 3 8B: Grattafiori et al., "The Llama 3 Herd of Models" (2024), table 3. Its hidden size is 4,096, in 32
# query heads and 8 key heads of 128.
shape_sets:
  llama-projections:
    - {label: query_and_output, k: 4096, n: 4096}
    - {label: key_and_value, k: 4096, n: 1024}
    - {label: gate_and_up, k: 4096, n: 14336}
    - {label: down, k: 14336, n: 4096}
  llama-phases:
    - {label: prefill, tokens: 256}
    - {label: decode, tokens: 1}
