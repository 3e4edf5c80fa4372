"""Bad results fall into causes, each with the condition that tells it from the passes."""

import itertools
import json
import math
import random
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import yaml

import opvet
from opvet.core.result import Input, Mismatch
from opvet.runner import causes as module
from opvet.runner.causes import Causes
from opvet.runner.causes.symptom import symptom_of
from opvet.runner.results import _listed
from report_rig import result
from support import command, write

WRONG = Mismatch("Y", (4,), 1, (0,), 1.0, 2.0, 0.1, ((1.0,),))
TYPES = "float32", "float16", "bfloat16"


def sweep(fails, op="MatMul", types=TYPES, **matrix):
    matrix = matrix or {"m": [1, 7, 64], "k": [8, 32, 33, 64, 96, 150]}
    for dtype, *values in itertools.product(types, *matrix.values()):
        variables = dict(zip(matrix, values, strict=True))
        name = "-".join([*(f"{key}{value}" for key, value in variables.items()), dtype])
        fields = {"id": f"s/{op}[{name}]", "op": op, "dtype": dtype, "inputs": (Input("A", dtype, (1, sum(values))),)}
        yield result(mismatch=WRONG, **fields) if fails(dtype=dtype, **variables) else result(status="pass", **fields)


def causes_of(*sweeps):
    causes = Causes()
    for each in itertools.chain(*sweeps):
        causes.add(each)
    return causes


def described(*sweeps):
    return [f"{cause.count} {cause}" for cause in causes_of(*sweeps).found]


@pytest.mark.parametrize(
    ("fails", "expected"),
    [
        (lambda dtype, **_: dtype == "bfloat16", ["18 only bfloat16"]),
        (lambda dtype, **_: dtype != "float32", ["36 only 16-bit floating-point types"]),
        (lambda k, **_: k % 32, ["27 only when k is not a multiple of 32"]),
        (lambda k, **_: k > 60, ["27 only when k is at least 64"]),
        (lambda dtype, m, k: dtype == "float16" and m == 1, ["6 only float16, when m is 1"]),
        (
            lambda dtype, m, k: dtype == "bfloat16" or k % 32,
            ["27 only when k is not a multiple of 32", "9 only bfloat16"],
        ),
        (lambda **_: True, ["54 and no case passes"]),
    ],
)
def test_conditions(fails, expected):
    found = [f"{cause.count} {cause.condition}" for cause in causes_of(sweep(fails)).found]
    # A case that has both faults may go to either.
    assert sorted(text.partition(" ")[2] for text in found) == sorted(text.partition(" ")[2] for text in expected)
    assert sum(int(text.split()[0]) for text in found) == sum(int(text.split()[0]) for text in expected)


@pytest.mark.parametrize("share", [0.1, 0.5])
def test_failures_at_random_are_one_cause(share):
    draw = random.Random(0)
    assert len(described(sweep(lambda **_: draw.random() < share, m=range(1, 12), k=range(1, 12)))) == 1


def test_operators_share_a_cause_only_on_evidence():
    def each(count, fails):
        return [sweep(fails, f"Op{number}") for number in range(count)]

    assert len(described(*each(3, lambda **_: True))) == 3
    assert len(described(*each(9, lambda k, **_: k % 32))) == 9
    assert described(*each(12, lambda dtype, m, k: dtype == "bfloat16" and k > 8)) == [
        "180 Op0, Op1, Op10 and 9 more: wrong values, only bfloat16, when k is at least 32"
    ]


def wrong(name, op, dtype, got, expected, **fields):
    mismatch = WRONG._replace(got=got, expected=expected, allowed=0.0)
    return result(**{"id": f"s/{op}[{name}]", "op": op, "dtype": dtype, "mismatch": mismatch, **fields})


@pytest.mark.parametrize(
    "strays",
    [
        [wrong("far", "Op0", "int64", 5, 0)],
        [wrong("of floats", "Op0", "int64", 0.0, 2.0**40)],
        [wrong(dtype, "Other", dtype, 0, 2**40, test="other") for dtype in ("int32", "int64")],
        [wrong(dtype, "Other", dtype, 0, 2**40, test=dtype, tags=("ignored-input",)) for dtype in ("int32", "int64")],
    ],
)
def test_a_broken_type_takes_no_failure_of_another_kind(strays):
    ops = [f"Op{number}" for number in range(12)]
    passes = [result(op, "pass", op=op, dtype="int32") for op in ops]
    wrapped = [wrong(n, op, "int64", 0, 2**40) for op in ops for n in range(3)]
    first, *others = causes_of(passes, wrapped, strays).found
    assert (first.count, first.effect, first.condition) == (36, "wrong values (extreme values)", "only int64")
    assert sum(cause.count for cause in others) == len(strays)


@pytest.mark.parametrize("other", [(7.0, 1.0), (1001, 1000)])
def test_small_errors_in_floats_are_parted_from_large_ones_and_from_integers(other):
    failures = [wrong(n, "Mod", "float32", *(other if n % 2 else (1.001, 1.0))) for n in range(60)]
    assert [cause.count for cause in causes_of(failures).found] == [30, 30]


def test_a_few_operators_with_one_message_share_a_cause_only_if_one_condition_fits_each():
    def raising(op, fails):
        error = {"status": "error", "mismatch": None, "message": "Fail: the index is out of bounds"}
        return [each._replace(**error) if each.is_bad else each for each in sweep(fails, op)]

    narrow, ragged = (lambda dtype, **_: dtype == "float16"), (lambda k, **_: k % 32)
    assert len(described(raising("Add", narrow), raising("Mul", narrow))) == 1
    assert len(described(raising("Add", narrow), raising("Mul", ragged))) == 2


def counts(*results):
    return [cause.count for cause in causes_of(*results).found]


def changed(results, **fields):
    """Only the bad ones."""
    return [each._replace(**fields) if each.is_bad else each for each in results]


def in_test(name, results):
    return [each._replace(test=name, id=f"{name}/{each.id}") for each in results]


def broken_type(dtype, got, expected):
    """Twelve operators, each wrong in this type at a size of its own."""
    for n in range(12):
        sizes = {"types": sorted({*TYPES, dtype}), "m": range(6), "k": range(12)}
        found = sweep(lambda k, n=n, **case: case["dtype"] == dtype and k == n, f"Op{n}", **sizes)
        yield in_test(f"t{n}", changed(found, mismatch=WRONG._replace(got=got, expected=expected, allowed=0.0)))


def test_a_type_takes_in_small_errors_only_if_it_is_wider_than_16_bits():
    assert counts(*broken_type("float16", 7.0, 1.0)) == [72]
    assert counts(*broken_type("float16", 1.001, 1.0)) == [6] * 12
    assert counts(*broken_type("float64", 1.001, 1.0)) == [72]


def test_sums_in_16_bits_are_each_operators_own_fault():
    assert counts(*(changed(each, tags=("float16-accumulation",)) for each in broken_type("float16", 7.0, 1.0))) == (
        [6] * 12
    )


@pytest.mark.parametrize(
    ("op", "dtype", "other", "expected"),
    [
        ("Sum", "float16", "float16", [12]),
        ("Mul+Sum", "float16", "float16", [12]),
        ("Mean", "float16", "float16", [8, 4]),
        ("Sum", "float16", "float32", [8, 4]),
        ("Sum", "float32", "float32", [8, 4]),
    ],
)
def test_an_operator_that_loses_digits_in_16_bits_may_overflow_too(op, dtype, other, expected):
    small = [wrong(n, "Sum", dtype, 1.001, 1.0) for n in range(8)]
    assert counts(small, [wrong(f"big{n}", op, other, math.inf, 9.0) for n in range(4)]) == expected


def test_a_graph_does_not_join_its_steps_to_each_other():
    sizes = {"Conv+Sum": 9, "Conv": 3, "Sum": 2}
    assert counts(wrong(n, op, "float16", 1.001, 1.0) for op, size in sizes.items() for n in range(size)) == [12, 2]


@pytest.mark.parametrize(
    ("fields", "expected"), [({}, [3]), ({"test": "other"}, [2, 1]), ({"dtype": "float64"}, [2, 1])]
)
def test_nan_and_infinity_are_one_cause_in_the_same_tests_and_types(fields, expected):
    nans = [wrong(n, "Exp", "float32", math.nan, 1.0) for n in range(2)]
    assert counts(nans, [wrong("inf", "Exp", "float32", math.inf, 1.0)._replace(**fields)]) == expected


@pytest.mark.parametrize(("size", "expected"), [(3, [6]), (12, [12, 12])])
def test_many_failures_are_parted_by_test_though_one_condition_fits(size, expected):
    def drawn(test, attr):
        fields = {"test": test, "attrs": {attr: 1}, "inputs": (Input("X", "float32", (4,), "scale 2"),)}
        return [wrong(f"{test}{n}", "GRU", "float32", 7.0, 1.0, **fields) for n in range(size)]

    passes = [result(n, "pass", op="GRU", dtype="float32", test="c") for n in range(60)]
    assert counts(drawn("a", "clip"), drawn("b", "activations"), passes) == expected


def test_float32_is_never_a_broken_type():
    assert counts(*broken_type("float32", 7.0, 1.0)) == [6] * 12


def test_a_broken_type_takes_nothing_of_an_operator_that_is_as_wrong_in_a_sound_type():
    stray = [wrong("a", "Op0", "float32", 7.0, 1.0, test="other")]
    assert counts(*broken_type("float16", 7.0, 1.0), stray)[0] == 66


def test_tests_part_failures_only_where_no_condition_fits():
    def few(k, m, **_):
        return (k, m) in ((8, 1), (33, 7), (96, 64))

    def run(first, second):
        rest = in_test("c", sweep(lambda **_: False, types=TYPES[:1], m=range(100, 104), k=range(2)))
        return counts(in_test("a", sweep(first, types=TYPES[:1])), in_test("b", sweep(second, types=TYPES[:1])), rest)

    assert run(lambda **_: True, few) == [18, 3]
    assert run(lambda k, **_: k % 32, lambda k, **_: k % 32) == [18]


@pytest.mark.parametrize("share", [0.05, 0.5])
def test_failures_at_random_in_many_tests_are_one_cause(share):
    draw = random.Random(0)
    assert len(counts(*(in_test(f"t{n}", sweep(lambda **_: draw.random() < share)) for n in range(8)))) == 1


def test_an_ignored_setting_is_one_cause_in_an_operator_and_its_graphs():
    def ignoring(op, setting, got):
        fields = {"tags": ("ignored-attribute",), "message": f"The output is as if {setting} were 0.", "test": op}
        return [wrong(f"{setting}{n}", op, "float32", got, 1.0, **fields) for n in range(10)]

    modes = ignoring("Pad", "mode", 7.0), ignoring("Pad+Conv", "mode", math.inf)
    found = causes_of(*modes, ignoring("Pad", "axes", 7.0), ignoring("Resize", "mode", 7.0)).found
    assert [cause.count for cause in found] == [20, 10, 10]
    assert found[0].effect == "wrong values (ignored-attribute)"


def test_one_diagnosis_in_one_operator_is_one_cause():
    results = list(sweep(lambda dtype, m, k: m == 1 or k % 32))
    assert (len(counts(results)), len(counts(changed(results, tags=("saturation",))))) == (2, 1)


def test_operators_that_fail_in_the_same_tests_share_a_cause_only_with_a_diagnosis():
    def run(test, got, *tags):
        fields = {"mismatch": WRONG._replace(got=got, allowed=0.0), "tags": tags}
        add, mul = sweep(lambda k, **_: k == 8, "Add"), sweep(lambda k, **_: k == 33, "Mul")
        return counts(in_test("a", changed(add, **fields)), in_test(test, changed(mul, **fields)))

    assert run("a", 7.0, "saturation") == [18]
    assert run("a", 7.0) == run("b", 7.0, "saturation") == run("a", 2.001, "gain") == [9, 9]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("bad node (x[2], y[3]): no such axis", "bad node (x[2]): no such axis", [2]),
        ("no such axis", "in the body: while it runs: no such axis", [2]),
        ("is not supported", "softcap is not supported", [1, 1]),
        ("check (rank == 2) has failed here", "check (axis < rank) has failed here", [1, 1]),
        ("a.cc:7: the index is wrong", "b.cc:7: the index is wrong", [1, 1]),
    ],
)
def test_messages_are_one_reason_apart_from_their_operands_and_context(first, second, expected):
    assert counts(result(n, "error", message=f"Fail: {text}") for n, text in enumerate((first, second))) == expected


def test_a_message_is_one_cause_everywhere_once_ten_operators_give_it_under_one_condition():
    def run(ops):
        narrow = [in_test(op, sweep(lambda dtype, **_: dtype == "float16", op)) for op in ops]
        every = itertools.chain(*narrow, sweep(lambda k, **_: k % 32, "Other"))
        return counts(changed(every, status="error", mismatch=None, message="Fail: unknown type"))

    assert run([f"Op{n}" for n in range(10)]) == [207]
    assert run([f"Gemm+Op{n}" for n in range(10)]) == [180, 27]


def test_a_chain_of_errors_goes_by_its_last():
    chains = [("Load Dim", "Unknown type"), ("Load Dim, Dim", "Unknown type"), ("Load Dim", "No memory")]
    errors = [result(n, "error", message=f"Fail: {a}\n\nCaused by:\n    {b}") for n, (a, b) in enumerate(chains)]
    assert [cause.count for cause in causes_of(errors).found] == [2, 1]


def test_a_message_that_ends_by_naming_a_setting_is_one_cause():
    text = "Fail: this layer has no such activation: {}"
    errors = [result(f, "error", message=text.format(f.lower()), attrs={"activations": [f]}) for f in ("Elu", "Relu")]
    assert [cause.count for cause in causes_of(errors, [result("c", "error", message=text.format("x"))]).found] == [
        2,
        1,
    ]


def test_errors_and_crashes_go_by_their_words_and_crashes_come_first():
    text = "Fail: running {0} node 'n{1}': /src/k/conv.cc:{1} void a::b(const T&) size [{1}, 3] of f{1} is not allowed"
    errors = [result(n, "error", op=op, message=text.format(op, n)) for n in (16, 32) for op in ("Conv", "Gemm")]
    others = [result("a", "error", message="Fail: the device is gone"), result("b", mismatch=WRONG)]
    crashes = [result(name, "crash", message=f"was killed by {name} (x)") for name in ("SIGSEGV", "SIGABRT")]
    found = causes_of(errors, others, crashes).found
    assert [(cause.symptom.status, cause.count) for cause in found] == [
        ("crash", 1), ("crash", 1), ("fail", 1), ("error", 4), ("error", 1),
    ]  # fmt: skip
    assert str(symptom_of(errors[0])) == "Fail: running # node #: conv.cc:# void size [#] of # is not allowed"


def test_the_order_of_results_changes_nothing_and_a_condition_holds_beyond_the_sample(monkeypatch):
    monkeypatch.setattr(module, "_FAILURES_SAMPLED", 20)
    results = list(sweep(lambda k, **_: k >= 100, k=range(1, 200)))
    (forward,), (backward,) = causes_of(results).found, causes_of(results[::-1]).found
    assert (forward.name, forward.smallest) == (backward.name, backward.smallest)
    assert (forward.count, forward.condition) == (300, "only when k is at least 100")
    assert forward.smallest.id == "s/MatMul[k100-float32]"


def test_memory_stays_flat(monkeypatch):
    monkeypatch.setattr(module, "_FAILURES_SAMPLED", 50)
    monkeypatch.setattr("opvet.runner.causes.spool._IN_MEMORY", 1000)

    def peak(size):
        results = list(sweep(lambda **_: True, m=range(size), k=range(20)))
        tracemalloc.start()
        try:
            assert causes_of(results).found[0].count == 60 * size
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    _, small, large = map(peak, (60, 10, 60))
    assert large - small < 100 * 3000  # Python's free lists blur it; a result that was kept would take over 500 bytes


POOLS = """
    suite: p
    tests:
      - name: pool
        op: MaxPool
        dtype: [float32, float16]
        matrix: {c: [0, 1], d: [1, 2, 3], n: [9, 10, 12]}
        attrs: {kernel_shape: [2], strides: [2], ceil_mode: $c, dilations: [$d]}
        inputs: [[1, 1, n]]
      - {name: neg, op: Neg, dtype: [float32, float16], matrix: {n: [2, 3, 4]}, inputs: [[n]]}
      - {name: more, op: Neg, dtype: [float32, float16], inputs: [[5]]}
"""
PLANTED = """
    import opvet

    class Planted(opvet.Backend):
        name = "planted"
        def run(self, case, inputs):
            if case.op == "Neg" and inputs[0].itemsize == 2:
                raise ValueError(f"cannot take {inputs[0].size} of these")
            is_wrong = case.op == "MaxPool" and case.attrs["ceil_mode"] and case.attrs["dilations"][0] > 1
            return [y + y.dtype.type(is_wrong) for y in opvet.reference(case, inputs)]

    @opvet.hookimpl
    def opvet_backends(): return [Planted]
"""
FIRST = "12 × MaxPool: wrong values"
SECOND = "4 × Neg: raises ValueError, only float16"
RUN = "run p.opvet.yaml --plugin planted.py --in-process"


@pytest.fixture
def planted(pytester):
    write(Path(), "p.opvet.yaml", POOLS)
    write(Path(), "planted.py", PLANTED)
    return pytester


def test_every_front_gives_the_same_causes(planted):
    text = " ".join(command(f"{RUN} -b planted --json r.json")[1].split())
    assert "only with ceil_mode=1 and dilations above 1" in text
    assert text.index(FIRST) < text.index(SECOND)
    report = json.loads(Path("r.json").read_text())
    named = {each["id"]: each.get("cause", "") for each in report["results"]}
    assert {name: each["count"] for name, each in report["causes"].items()} == {
        name: list(named.values()).count(name) for name in filter(None, named.values())
    }
    results = opvet.run("p.opvet.yaml", "planted", plugins="planted.py", in_process=True)
    assert {each.id: each.cause for each in results} == named
    assert [each.inputs[0].values is not None for each in results if each.op == "Neg"] == [False, True] * 4

    options = "--opvet-plugin=planted.py --opvet-backend=planted --opvet-in-process --tb=no"
    planted.runpytest(*options.split()).stdout.fnmatch_lines([f"{FIRST}*", "*opvet run p.opvet.yaml*", SECOND])
    for number in (1, 2):
        command(f"{RUN} -b planted --shard {number}/2 --json {number}.json")
    command("merge 1.json 2.json -o all.json")
    assert {each["id"]: each.get("cause", "") for each in json.loads(Path("all.json").read_text())["results"]} == named


def test_a_diff_and_a_known_failures_file_have_one_entry_for_each_cause(planted):
    command(f"{RUN} -b numpy --json old.json")
    command(f"{RUN} -b planted --json new.json")
    for words in ("diff old.json new.json", "diff new.json old.json"):
        assert (FIRST in command(words)[1], SECOND in command(words)[1]) == (True, True)
    command(f"{RUN} -b planted --known k.yaml --update-known")
    assert sorted(len(entry["id"]) for entry in yaml.safe_load(Path("k.yaml").read_text())["known"]) == [4, 12]
    assert command(f"{RUN} -b planted --known k.yaml")[0] == 0


@pytest.mark.filterwarnings("error")
def test_a_signalling_nan_among_the_inputs_is_listed_without_a_warning():
    nan, one = _listed(np.array([0x7F800001, 0x3F800000], np.uint32).view(np.float32))
    assert np.isnan(nan)
    assert one == 1
