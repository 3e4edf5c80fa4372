# A kernel is picked by ranges of sizes, most of which end at a power of two. Here each range has a case, in each type.
suite: conformance
defaults: {pairwise: true, dtype: [float32, float16, bfloat16]}
tests:
  - name: classes-rows
    description: In each octave one length that fills its vectors, and one that does not. Whole warps need not be a power of two.
    op: $op
    shapes:
      use:
        - {label: Softmax, op: Softmax, others: [], with: {}}
        - {label: LogSoftmax, op: LogSoftmax, others: [], with: {}}
        - {label: LayerNorm, op: LayerNormalization, others: [[n], [n]], with: {}}
        - {label: RMSNorm, op: RMSNormalization, others: [[n]], with: {}}
        - {label: ReduceSum, op: ReduceSum, others: [{values: [1]}], with: {}}
        - {label: ReduceMax, op: ReduceMax, others: [{values: [1]}], with: {}}
        - {label: ArgMax, op: ArgMax, others: [], with: {axis: 1}}
        - {label: TopK, op: TopK, others: [{values: [$n // 16]}], with: {}}
        - {label: CumSum, op: CumSum, others: [{values: 1}], with: {}}
    pairwise: false
    matrix: {n: [128, 197, 256, 512, 768, 770, 1500, 2048, 2560, 3001, 6145, 8192]}
    where: dtype == 'float32' or (n % 128 == 0) == (dtype == 'bfloat16') or n == 2048
    inputs: "[[2, $n]] + others"
    attrs: $with

  - name: classes-hard-rows
    description: Each class merges its partial results in its own way, and may lose an index, an infinity or a tie there.
    op: $op
    shapes:
      use:
        - {label: ReduceMax, op: ReduceMax, others: [{values: [1]}], with: {}}
        - {label: ReduceMin, op: ReduceMin, others: [{values: [1]}], with: {}}
        - {label: ArgMax, op: ArgMax, others: [], with: {axis: 1}}
        - {label: TopK, op: TopK, others: [{values: [8]}], with: {}}
    matrix:
      n: [64, 1100, 9000]
      values: &hard
        - {label: nan, special: [.nan], special_share: 1 / $n}
        - {label: masked, normal: [-9, 1], special: [-.inf], special_share: 1 - 4 / $n}
        - {label: ties, integers: [-9, -1]}
    where: op in ['ArgMax', 'TopK'] or label != 'nan'
    inputs: "[[3, $n]] + others"
    data: $values
    attrs: $with

  - name: classes-even-rows
    description: No value of the row beats another, or the one that a kernel starts from.
    op: $op
    dtype: float32
    pairwise: false
    matrix: {op: [ReduceMax, ReduceMin], n: [64, 9000], value: [-0.0, -.inf, .inf]}
    inputs: [{shape: [2, n], data: {constant: $value}}, {values: [1]}]

  - name: classes-hard-columns
    description: The same down columns, where other kernels merge the parts.
    op: $op
    shapes:
      use:
        - {label: ArgMax, op: ArgMax, others: [], with: {}}
        - {label: ArgMin, op: ArgMin, others: [], with: {}}
        - {label: TopK, op: TopK, others: [{values: [8]}], with: {axis: 0}}
    dtype: [float32, bfloat16]
    matrix: {n: [64, 1100, 4100], values: *hard}
    inputs: "[[$n, 4]] + others"
    data: $values
    attrs: $with

  - name: classes-row-counts
    description: Narrow rows share a block once there are enough of them, and the last block is not full.
    op: $op
    shapes:
      use:
        - {label: Softmax, op: Softmax, others: [], with: {}}
        - {label: LayerNorm, op: LayerNormalization, others: [[n], [n]], with: {}}
        - {label: RMSNorm, op: RMSNormalization, others: [[n]], with: {}}
        - {label: ReduceMean, op: ReduceMean, others: [{values: [1]}], with: {}}
        - {label: ReduceSum-columns, op: ReduceSum, others: [{values: [0]}], with: {}}
        - {label: ArgMin-columns, op: ArgMin, others: [], with: {}}
        - {label: TopK, op: TopK, others: [{values: [2]}], with: {}}
        - {label: CumSum-columns, op: CumSum, others: [{values: 0}], with: {}}
        - {label: Transpose, op: Transpose, others: [], with: {}}
    matrix: {size: [{m: 67, n: 136}, {m: 259, n: 40}, {m: 1027, n: 16}]}
    inputs: "[[$m, n]] + others"
    attrs: $with

  - name: classes-matmul
    description: Every class of m, k and n meets both others at once, a vector and a lone term among them.
    op: MatMul
    shapes: [{m: [1, 3, 32, 71], k: [1, 31, 128, 330]}]
    matrix:
      n: [1, 5, 64, 150]
    inputs: [[m, k], [k, n]]

  - name: classes-depths
    description: With few rows, how much of them is held at once decides the kernel. Each octave of k has a case.
    op: MatMul
    shapes: [{k: [768, 1536, 3072, 6144, 12288]}]
    pairwise: false
    matrix: {size: [{m: 1, n: 8}, {m: 4, n: 3}]}
    inputs: [[m, k], [k, n]]

  - name: classes-linear
    description: A layer's weights lie transposed and are known. Each small number of rows has a kernel of its own.
    op: Gemm
    matrix: {m: [1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 100, 257], size: [{k: 64, n: 48}, {k: 130, n: 7}, {k: 1032, n: 16}, {k: 16, n: 1032}]}
    where: m * n < 50000
    inputs: [[m, k], {shape: [n, k], constant: true}, {shape: [n], constant: true}]
    attrs: {transB: 1}

  - name: classes-batches
    description: Many small products are batched by other kernels than a few are.
    op: MatMul
    matrix:
      batch: [[17], [260], [5, 13], [2, 1, 3, 2]]
      size: [{m: 1, k: 16, n: 9}, {m: 3, k: 3, n: 3}, {m: 9, k: 8, n: 1}, {m: 8, k: 1, n: 8}]
      layout: [null, transposed, broadcast]
    inputs: ["batch + [m, k]", {shape: "batch + [k, n]", layout: $layout}]

  - name: classes-attention
    description: Blocks of queries and of keys that are full, one short and one over, with more queries than keys too.
    op: Attention
    dtype: [float16, bfloat16]
    matrix:
      tokens: [{q: 64, kv: 64}, {q: 128, kv: 128}, {q: 129, kv: 127}, {q: 200, kv: 77}, {q: 31, kv: 513}, {q: 16, kv: 1024}]
      use:
        - {label: plain, causal: 0, mask: null}
        - {label: causal, causal: 1, mask: null}
        - {label: padded, causal: 0, mask: {shape: [q, kv], dtype: bool, data: {constant: 1, special: [0], special_at: end}}}
    inputs: {Q: [1, 1, q, 16], K: [1, 1, kv, 16], V: [1, 1, kv, 16], attn_mask: $mask}
    attrs: {is_causal: $causal}

  - name: classes-attention-heads
    description: Head sizes that fill no vector, and many heads or samples.
    op: Attention
    matrix:
      size: [{n: 1, h: 2, g: 2, d: 12}, {n: 1, h: 2, g: 1, d: 59}, {n: 1, h: 2, g: 2, d: 100}, {n: 1, h: 2, g: 1, d: 144}, {n: 1, h: 1, g: 1, d: 512},
             {n: 33, h: 2, g: 1, d: 16}, {n: 1, h: 40, g: 40, d: 16}, {n: 1, h: 128, g: 8, d: 16}, {n: 3, h: 12, g: 2, d: 16}]
      use: [{q: 1, causal: 0}, {q: 9, causal: 1}]
    where: dtype != 'float32' or causal
    inputs: {Q: [n, h, q, d], K: [n, g, 9, d], V: [n, g, 9, d]}
    attrs: {is_causal: $causal}

  - name: classes-operands
    description: A kernel takes so many operands at once, and is called again for the rest.
    op: $op
    dtype: [float32, float16]
    matrix:
      use:
        - {label: Concat-rows, op: Concat, with: {axis: 0}}
        - {label: Concat-columns, op: Concat, with: {axis: 1}}
        - {label: Sum, op: Sum, with: {}}
      count:
        - {label: 33, x: &sixteen [&x [2, 3], *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x, *x], all: "$x + x + [[2, 3]]"}
        - {label: 129, x: *sixteen, all: "$x + x + x + x + x + x + x + x + [[2, 3]]"}
    inputs: $all
    attrs: $with

  - name: classes-parts
    op: Split
    dtype: [float32, float16]
    matrix: {count: [9, 33, 130], axis: [0, 1]}
    inputs: ["[2 * count, 3] if axis == 0 else [3, 2 * count]"]
    attrs: {axis: $axis, num_outputs: $count}

  - name: classes-positions
    description: Positions past 256 do not fit bfloat16, nor those past 2,048 float16.
    op: $op
    dtype: [float16, bfloat16]
    pairwise: false
    matrix:
      use:
        - {label: Trilu, op: Trilu, in: [[3, 4100], {values: 4001}], with: {upper: 0}, out: []}
        - {label: OneHot, op: OneHot, in: [{values: [4099, 2049, 257]}, {values: 4100}, [2]], with: {}, out: []}
        - {label: Hardmax, op: Hardmax, in: [[5, 4100]], with: {}, out: []}
        - {label: MaxPool, op: MaxPool, in: [[1, 2, 66, 67]], with: {kernel_shape: [2, 2], strides: [2, 2]}, out: [Indices]}
        - {label: Rotary, op: RotaryEmbedding, in: [[1, 2, 33, 8], [4100, 4], [4100, 4], [1, 33]], with: {}, out: []}
    inputs: $in
    attrs: $with
    outputs: $out
