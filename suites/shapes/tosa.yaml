# Small, odd shapes in the manner of TOSA's tests. The first of each set is that of a published test.
shape_sets:
  tosa-images:
    - {n: 1, c: 1, h: 11, w: 44}
    - {n: 1, c: 3, h: 19, w: 9}
    - {n: 2, c: 17, h: 13, w: 33}
  tosa-volumes:
    - {n: 1, c: 3, d: 9, h: 11, w: 12, k: 1}
    - {n: 2, c: 19, d: 5, h: 7, w: 17, k: 5}
