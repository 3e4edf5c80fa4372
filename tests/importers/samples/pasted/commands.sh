#!/bin/sh
export OMP_NUM_THREADS=4
ONEDNN_VERBOSE=1 numactl -C 0-3 ./tests/benchdnn/benchdnn --mode=C --conv --dt=u8:s8:u8 \
    --attr-post-ops='sum:0.5+relu' ic8ih6oc8kh3n"first layer" 2>&1 | tee conv.log
./bin/MIOpenDriver convfp16 -n 2 -c 8 -H 9 -W 9 -k 16 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -g 2 -F 0 --in_layout NHWC -t 1
