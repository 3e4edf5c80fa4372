# Every key of a known-failures file.
format: 1
known:
  - reason: the tail loop is missing  # since 2.0
    id:
      - s/t[n1-float32]
      # the worst one
      - s/t[n2-float32]
    max_used: 1.5
  - &abort
    reason: "aborts: on padded windows"
    op: Gemm
    dtype: [float16, float32]
    attrs: {alpha: 0.5, pads: [0, 1], mode: edge}
    backend: rig
    version: ">=2.0, <2.4"
    status: [crash, error]
    some: true

  - reason: >
      hangs now
      and then
    id: s/*[n5-*]
    except: "s/u[n5-float32]"
    version: 2.1
    status: timeout
    intermittent: true
  - {reason: rounds the wrong way, id: "s/t[n?-float32]", except: ["*[n1-*", "*[n2-*"], max_used: 2e5}
