# Regions, boxes, and sampling between pixels.
suite: conformance

tests:
  - name: roialign-modes
    op: RoiAlign
    dtype: &floats [float32, float16, bfloat16, float64]
    matrix:
      mode: [avg, max]
      way:
        - {label: adaptive, ratio: 0, shift: half_pixel, scale: 0.25}
        - {label: fixed, ratio: 1, shift: output_half_pixel, scale: 1}
    inputs: [[2, 3, 11, 14], [3, 4], {values: [1, 0, 1]}]
    attrs:
      mode: $mode
      output_height: 2
      output_width: 3
      sampling_ratio: $ratio
      spatial_scale: $scale
      coordinate_transformation_mode: $shift

  - name: roialign-edges
    description: Regions that are empty, smaller than a pixel, the whole image, over its edges and outside it.
    op: RoiAlign
    matrix: {shift: [half_pixel, output_half_pixel], ratio: [0, 2]}
    inputs:
      - [1, 5, 8, 9]
      - {values: [[3, 3, 3, 3], [2.25, 4.5, 2.5, 4.75], [0, 0, 9, 8], [-3.25, -2.5, 12.5, 9.75], [20, 20, 24, 23]]}
      - [5]
    attrs: {output_height: 2, output_width: 3, sampling_ratio: $ratio, coordinate_transformation_mode: $shift}

  - name: roialign-old-opset
    description: Before opset 16 there is no shift by half a pixel.
    op: RoiAlign
    opset: 10
    inputs: [[2, 3, 11, 14], [3, 4], [3]]
    attrs: {output_height: 7, output_width: 7, sampling_ratio: 2}

  - name: roi-pools-no-regions
    op: RoiAlign
    inputs: [[1, 3, 5, 5], [0, 4], [0]]

  - name: maxroipool
    op: MaxRoiPool
    dtype: *floats
    matrix: {way: [{pooled: [2, 3], scale: 1}, {pooled: [7, 7], scale: 0.25}]}
    inputs: [[2, 3, 13, 17], [5, 5]]
    attrs: {pooled_shape: $pooled, spatial_scale: $scale}

  - name: maxroipool-edges
    description: Negative values, corners that round at a half, and regions that are reversed or outside the image.
    op: MaxRoiPool
    inputs:
      - {shape: [1, 3, 8, 9], data: {uniform: [-2, -1]}}
      - {values: [[0, 0.5, 2.5, 4.5, 6.5], [0, 5, 5, 2, 2], [0, -4, -3, 12, 3], [0, 20, 20, 24, 23]]}
    attrs: {pooled_shape: [3, 2]}

  - name: nonmaxsuppression
    description: Chains of overlaps, flipped corners, a box without area, and a box inside another.
    op: NonMaxSuppression
    matrix:
      centred: [0, 1]
      limits:
        - {label: none, most: null, iou: null, least: null}
        - {label: any_overlap, most: {values: [9]}, iou: null, least: null}
        - {label: few, most: {values: [2]}, iou: {values: [0.3]}, least: null}
        - {label: many, most: {values: [9]}, iou: {values: [0.3]}, least: null}
        - {label: confident, most: {values: [9]}, iou: {values: [0.55]}, least: {values: [0.35]}}
    inputs:
      - values:
          - [[1, 1, 5, 5], [2, 1, 6, 5], [4, 1, 8, 5], [7, 6, 3, 2], [9, 9, 9, 12], [2, 2, 3, 3], [20, 20, 4, 4]]
          - [[1, 2, 4, 6], [8, 8, 2, 3], [1, 3, 4, 7], [1, 4, 4, 8], [7, 7, 9, 9], [30, 1, 2, 2], [2, 2, 7, 7]]
      - values:
          - [[0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3], [0.1, 0.95, 0.2, 0.85, -0.3, 0.75, 0.4]]
          - [[0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8], [0.9, 0.1, 0.8, 0.7, 0.3, 0.2, 0.25]]
      - $most
      - $iou
      - $least
    attrs: {center_point_box: $centred}

  - name: deformconv
    op: DeformConv
    dtype: *floats
    matrix:
      layer:
        - {label: plain, g: 1, og: 1, h: 5, w: 7, strides: null, dilations: null, pads: null, bias: null, mask: null}
        - {label: grouped, g: 2, og: 3, h: 4, w: 7, strides: [2, 1], dilations: [1, 2], pads: [1, 0, 2, 1], bias: [6], mask: [2, 18, 4, 7]}
    inputs:
      X: [2, 6, 7, 8]
      W: [6, 6 // g, 3, 2]
      offset: [2, og * 12, h, w]
      B: $bias
      mask: $mask
    attrs: {group: $g, offset_group: $og, strides: $strides, dilations: $dilations, pads: $pads, kernel_shape: [3, 2]}

  - name: deformconv-offsets
    description: Offsets that land on pixels, on the edges and far outside.
    op: DeformConv
    matrix: {offsets: [{label: whole, integers: [-2, 2]}, {label: far, normal: [0, 8]}, {label: none, constant: 0}]}
    inputs: [[1, 17, 5, 6], [9, 17, 3, 3], {shape: [1, 18, 5, 6], data: $offsets}]
    attrs: {pads: [1, 1, 1, 1]}

  - name: deformconv-ranks
    op: DeformConv
    shapes:
      - {label: sequence, x: [[2, 3, 9]], w: [[4, 3, 3]], offset: [[2, 3, 7]]}
      - {label: volume, x: [[1, 2, 3, 4, 5]], w: [[3, 2, 2, 1, 2]], offset: [[1, 12, 2, 4, 4]]}
    inputs: [$x, $w, $offset]

  - name: affinegrid
    op: AffineGrid
    dtype: *floats
    matrix:
      aligned: [0, 1]
      image: [{label: plane, r: 2, size: [2, 3, 5, 17]}, {label: volume, r: 3, size: [2, 1, 3, 4, 5]}]
    inputs: [[2, r, r + 1], {values: $size}]
    attrs: {align_corners: $aligned}

  - name: affinegrid-sizes
    op: AffineGrid
    matrix: {size: [[1, 1, 1, 1], [1, 1, 1, 7], [1, 1, 3, 1031]]}
    inputs: [[1, 2, 3], {values: $size}]

  - name: upsample
    op: Upsample
    dtype: *floats
    matrix: {mode: [nearest, linear], scales: [[1, 1, 2, 2], [1, 1, 1.5, 3]]}
    inputs: [[1, 3, 4, 7], {values: $scales}]
    attrs: {mode: $mode}

  - name: upsample-old-opset
    op: Upsample
    opset: 7
    dtype: *floats
    matrix: {mode: [nearest, linear]}
    inputs: [[2, 3, 5, 3]]
    attrs: {mode: $mode, scales: [1, 1, 2, 3]}

  - name: upsample-integers
    op: Upsample
    dtype: [uint8, int32]
    inputs: [[1, 3, 5, 7], {values: [1, 1, 2, 3]}]
