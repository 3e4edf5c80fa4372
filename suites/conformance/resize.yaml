suite: conformance
tests:
  - name: resize-nearest-sizes
    description: Many of these ratios put coordinates exactly on an element, or halfway between two.
    op: Resize
    matrix:
      transform: &transforms [half_pixel, half_pixel_symmetric, pytorch_half_pixel, align_corners, asymmetric]
      rounding: &roundings [round_prefer_floor, round_prefer_ceil, floor, ceil]
      size: &sizes
        - {label: double, x: [4, 9], y: [8, 18]}
        - {label: half, x: [8, 18], y: [4, 9]}
        - {label: primes, x: [5, 13], y: [17, 7]}
        - {label: thirds, x: [10, 4], y: [3, 6]}
        - {label: ties, x: [14, 26], y: [21, 11]}
        - {label: to_one, x: [4, 7], y: [1, 1]}
        - {label: from_one, x: [1, 1], y: [3, 4]}
        - {label: width_only, x: [3, 33], y: [3, 65]}
    inputs: {X: "[1, 2] + x", sizes: {values: "[1, 2] + $y"}}
    attrs: {coordinate_transformation_mode: $transform, nearest_mode: $rounding}

  - name: resize-inexact-ratios
    description: In float32, each of these ratios times the old length is just under the new length, or just over it.
    op: Resize
    matrix: {mode: [nearest, linear], size: [{x: [23, 11], y: [7, 13]}, {x: [41, 7], y: [16, 31]}, {x: [13, 19], y: [14, 15]}]}
    inputs: {X: "[1, 1] + x", sizes: {values: "[1, 1] + $y"}}
    attrs: {mode: $mode}

  - name: resize-blend-sizes
    op: Resize
    pairwise: true
    matrix:
      transform: *transforms
      filter: &filters
        - {label: linear, mode: linear, a: null, exclude: 0}
        - {label: cubic, mode: cubic, a: -0.75, exclude: 0}
        - {label: cubic_inside, mode: cubic, a: -0.5, exclude: 1}
      size: *sizes
      antialias: [0, 1]
    where: not antialias or y[0] < x[0] or y[1] < x[1]
    inputs: {X: "[2, 3] + x", sizes: {values: "[2, 3] + $y"}}
    attrs:
      mode: $mode
      coordinate_transformation_mode: $transform
      cubic_coeff_a: $a
      exclude_outside: $exclude
      antialias: $antialias

  - name: resize-scales
    description: Coordinates follow the given scale, even where the output's length is rounded down.
    op: Resize
    pairwise: true
    matrix:
      mode: &modes [nearest, linear, cubic]
      transform: *transforms
      scale: [[2, 2], [3, 4], [0.5, 0.5], [0.6, 1.7], [1, 2.5], [1.125, 1.0625]]
    inputs: {X: [1, 3, 7, 9], scales: {values: "[1, 1] + $scale", constant: true}}
    attrs: {mode: $mode, coordinate_transformation_mode: $transform}

  - name: resize-crop
    description: The region applies whether or not the output's size differs from the input's.
    op: Resize
    pairwise: true
    matrix:
      mode: *modes
      region:
        - {label: whole, roi: [0, 0, 0, 0, 1, 1, 1, 1]}
        - {label: inside, roi: [0, 0, 0.25, 0.1, 1, 1, 0.75, 0.8]}
        - {label: beyond, roi: [0, 0, -0.3, 0.4, 1, 1, 0.9, 1.3]}
        - {label: mirrored, roi: [0, 0, 0.9, 1, 1, 1, 0.2, 0]}
      size: [{h: 1, w: 4}, {h: 6, w: 9}, {h: 11, w: 4}, {h: 11, w: 9}]
    inputs: {X: [1, 2, 6, 9], roi: {values: $roi}, sizes: {values: [1, 2, $h, $w]}}
    attrs: {mode: $mode, coordinate_transformation_mode: tf_crop_and_resize, extrapolation_value: 10}

  - name: resize-aspect-ratio
    op: Resize
    matrix:
      mode: [nearest, linear]
      policy: [stretch, not_larger, not_smaller]
      axes: [[2, 3], [3, 2], [-2, -1]]
      y: [[9, 9], [3, 20]]
    inputs: {X: [1, 2, 6, 7], sizes: {values: $y}}
    attrs: {mode: $mode, axes: $axes, keep_aspect_ratio_policy: $policy}

  - name: resize-ranks
    op: Resize
    matrix:
      mode: *modes
      form:
        - {label: vector, x: [9], y: [20]}
        - {label: matrix, x: [5, 9], y: [8, 4]}
        - {label: sequence, x: [2, 3, 9], y: [2, 3, 20]}
        - {label: volume, x: [1, 2, 3, 4, 5], y: [1, 2, 5, 9, 3]}
        - {label: channels_last, x: [2, 4, 5, 17], y: [2, 9, 3, 17]}
        - {label: no_batch, x: [0, 2, 4, 5], y: [0, 2, 8, 3]}
        - {label: long, x: [1, 1, 2, 1021], y: [1, 1, 3, 4099]}
    inputs: {X: $x, sizes: {values: $y}}
    attrs: {mode: $mode}

  - name: resize-types
    op: Resize
    dtype: [float16, bfloat16, float64, int8, uint8, int32]
    matrix:
      filter:
        - {label: nearest, mode: nearest, antialias: 0}
        - {label: linear, mode: linear, antialias: 0}
        - {label: linear_antialias, mode: linear, antialias: 1}
        - {label: cubic, mode: cubic, antialias: 0}
      form:
        - {label: up, x: [1, 3, 5, 9], y: [1, 3, 10, 18]}
        - {label: down, x: [1, 3, 11, 17], y: [1, 3, 4, 7]}
        - {label: channels_last, x: [1, 7, 5, 16], y: [1, 4, 9, 16]}
    inputs: {X: $x, sizes: {values: $y}}
    attrs: {mode: $mode, antialias: $antialias}

  - name: resize-data
    op: Resize
    pairwise: true
    matrix:
      mode: *modes
      values:
        - {label: special, special: true, special_share: 0.02}
        - {label: large_mean, normal: [1000, 1]}
        - {label: wide, log_uniform: [1e-20, 1e20], signed: true}
      y: [[24, 34], [7, 9]]
    inputs: {X: [1, 3, 12, 17], sizes: {values: "[1, 3] + $y"}}
    data: $values
    attrs: {mode: $mode}

  - name: resize-opset10
    op: Resize
    opset: 10
    matrix: {mode: [nearest, linear], scale: [[2, 2], [3, 1.5], [0.5, 0.75]]}
    inputs: [[1, 2, 8, 9], {values: "[1, 1] + $scale"}]
    attrs: {mode: $mode}

  - name: resize-opset11
    op: Resize
    opset: 11
    matrix: {transform: [half_pixel, tf_half_pixel_for_nn], rounding: *roundings, y: [[8, 18], [3, 5]]}
    inputs: [[1, 2, 4, 9], {values: []}, {values: []}, {values: "[1, 2] + $y"}]
    attrs: {coordinate_transformation_mode: $transform, nearest_mode: $rounding}

  - name: gridsample-modes
    op: GridSample
    pairwise: true
    matrix:
      mode: *modes
      padding: &paddings [zeros, border, reflection]
      aligned: [0, 1]
      points:
        - {label: near, x: [5, 9], grid: {uniform: [-1.2, 1.2]}}
        - {label: far, x: [4, 3], grid: {uniform: [-6, 6]}}
        - {label: ties, x: [4, 5], grid: {integers: [-10, 10], scale: 0.125}}
        - {label: one_row, x: [1, 7], grid: {uniform: [-1.5, 1.5]}}
    inputs: ["[2, 3] + x", {shape: [2, 5, 17, 2], data: $grid}]
    attrs: {mode: $mode, padding_mode: $padding, align_corners: $aligned}

  - name: gridsample-volumes
    op: GridSample
    dtype: [float32, float16]
    pairwise: true
    matrix: {mode: [nearest, linear], padding: *paddings, aligned: [0, 1]}
    inputs: [[1, 2, 3, 4, 5], [1, 2, 3, 9, 3]]
    attrs: {mode: $mode, padding_mode: $padding, align_corners: $aligned}

  - name: gridsample-opset16
    op: GridSample
    opset: 16
    matrix: {mode: [nearest, bilinear, bicubic], padding: *paddings}
    inputs: [[1, 2, 6, 7], [1, 4, 9, 2]]
    attrs: {mode: $mode, padding_mode: $padding}
