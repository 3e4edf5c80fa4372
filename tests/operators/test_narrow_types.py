"""The types of 8 bits and fewer."""

import numpy as np
import pytest

from opvet.core.dtypes import parse_dtype
from opvet.core.errors import InvalidCase
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import judge
from opvet.numerics.formats import DTYPES, NAMES, is_float
from support import OPERATORS, evaluate, inputs_of, job_of

NARROW = [name for name, dtype in DTYPES.items() if dtype.itemsize == 1 and name != "bool"]
E8M0_LEAST, E8M0_MOST = 2.0**-127, 2.0**127


@pytest.mark.parametrize(
    ("written", "name"),
    [
        *((each, "float4_e2m1fn") for each in ("fp4", "e2m1", "f4_e2m1", "FLOAT4E2M1", "float4_e2m1fn")),
        *((each, "float8_e8m0fnu") for each in ("e8m0", "float8e8m0", "torch.float8_e8m0fnu")),
        ("e4m3fnuz", "float8_e4m3fnuz"),
        ("fp6_e3m2", "float6_e3m2fn"),
        ("u2", "uint2"),
    ],
)
def test_spellings(written, name):
    assert NAMES[parse_dtype(written)] == name


def test_a_name_that_fits_several_types_is_refused():
    with pytest.raises(InvalidCase, match="unknown dtype"):
        parse_dtype("e4m3")


@pytest.mark.parametrize(
    ("attrs", "x", "y"),
    [
        ({"to": "e2m1"}, [0.25, 0.75, 2.5, 5, 7, -np.inf], [0, 1, 2, 4, 6, -6]),
        ({"to": "e4m3fnuz"}, [-0.0, 250, np.inf], [0, 240, 240]),
        ({"to": "e4m3fnuz", "saturate": 0}, [244, 250], [240, np.nan]),
        ({"to": "e8m0"}, [1, 1.001, 0, np.inf, np.nan], [1, 2, E8M0_LEAST, E8M0_MOST, np.nan]),
        ({"to": "e8m0", "round_mode": "down"}, [1, 1.999], [1, 1]),
        ({"to": "e8m0", "round_mode": "nearest", "saturate": 0}, [1.49, 1.5, 3, 0, np.inf], [1, 2, 4, np.nan, np.nan]),
    ],
)
def test_casts(attrs, x, y):
    np.testing.assert_array_equal(evaluate("Cast", [np.float32(x)], attrs=attrs)[0].astype(float), y)


@pytest.mark.parametrize("op", ["Cast", "QuantizeLinear"])
@pytest.mark.parametrize("name", NARROW)
def test_the_neighbour_of_the_right_value_fails(op, name):
    attrs = {"to": name} if op == "Cast" else {"output_dtype": name}
    value = 1.0 if op == "Cast" or not is_float(DTYPES[name]) else 1.01
    job = job_of(op=op, inputs=[{"values": [value]}, *[{"values": 1.0}] * (op != "Cast")], attrs=attrs)
    inputs = inputs_of(job)
    (y,) = OPERATORS[op].evaluate(job.case, inputs)
    verdicts = [
        judge(Expectation(OPERATORS[op], job.case, inputs), [(y.view(np.int8) + step).view(y.dtype)], [AUTO]).passed
        for step in (-1, 0, 1)
    ]
    assert verdicts == [False, True, False]


def test_a_narrow_scale_does_not_loosen_the_division():
    scale = {"values": 0.5, "dtype": "e8m0"}
    job = job_of(op="QuantizeLinear", inputs=[{"values": [20.2]}, scale], attrs={"output_dtype": "int8"})
    expectation = Expectation(OPERATORS["QuantizeLinear"], job.case, inputs_of(job))
    assert [judge(expectation, [np.int8([y])], [AUTO]).passed for y in (32, 39, 40, 41)] == [False, False, True, False]
