# BERT-Base and BERT-Large: Devlin et al., "BERT: Pre-training of Deep Bidirectional Transformers for Language
# Understanding" (2018). 128 tokens are usual for classification and 384 for question answering.
shape_sets:
  bert:
    - {label: base, hidden: 768, heads: 12, batch: 2, tokens: 128}
    - {label: large, hidden: 1024, heads: 16, batch: 1, tokens: 384}
