"""Counts the judge's false alarms and misses on the catalogue's kernels, beside four fixed rules.

python benchmarks/verdicts.py [--sound N] [--faulty N] [--seed N] [--verbose]
python benchmarks/verdicts.py --families [the same options]    # every family of operators, and chains
python benchmarks/verdicts.py --case sound-0-17                # one case that --families --verbose named
"""

import argparse
import math
import os
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from opvet.cases.inputs import make_inputs
from opvet.core.draw import Draw
from opvet.core.job import Job
from opvet.core.tolerance import AUTO
from opvet.judge.expectation import Expectation
from opvet.judge.verdict import Verdict, judge
from opvet.numerics.formats import FLOAT64, float_format, is_float, ulp
from opvet.numerics.precision import arithmetic_for, computing_with
from opvet.numerics.tiles import within
from opvet.runner.plugins import Registry
from opvet.suite.jobs import Settings, build_job
from opvet.tools.catalogue import FAULTS, SOUND
from opvet.tools.catalogue.kernel import Kernel

OPERATORS = Registry().operators
DTYPES = ("float32", "float16", "bfloat16", "int8", "uint8", "int32", "int64")
ZERO_MEAN = {"uniform": {"uniform": [-1, 1]}, "normal": {"normal": [0, 1]}}
DATA = {
    **ZERO_MEAN,
    "one-signed": {"uniform": [0, 1]},
    "sparse": {"normal": [0, 1], "sparse": 0.9},
    "wide-range": {"log_uniform": [1e-4, 10], "signed": True},
    "wide-range one-signed": {"log_uniform": [1e-4, 1]},
    "constant": {"constant": 0.1},
    "large mean": {"normal": [3, 0.01]},
}
BEYOND_FLOAT16 = {
    "huge": {"uniform": [-1e15, 1e15]},
    "tiny": {"uniform": [-1e-20, 1e-20]},
    "very wide": {"log_uniform": [1e-12, 1e12], "signed": True},
}
TORCH_DEFAULTS = {"float32": (1.3e-6, 1e-5), "float16": (1e-3, 1e-5), "bfloat16": (1.6e-2, 1e-5)}


def shaped_test(draw, op, longest, least_side):
    length = round(longest ** (draw.integer(0, 1000) / 1000))
    side = max(least_side, min(40, math.isqrt(200_000 // length)))
    rows, columns = draw.integer(least_side, side), draw.integer(least_side, side)
    if op in ("MatMul", "MatMulInteger"):
        batch = [2] if draw.chance(0.3) else []
        zero_points = [[]] if op == "MatMulInteger" and draw.chance() else []
        return {"inputs": [[*batch, rows, length], [length, columns], *zero_points]}
    if op == "Gemm":
        attrs = {"alpha": draw.pick((1.0, 0.3, -2.6)), "beta": draw.pick((1.0, 0.7))}
        bias = draw.pick((None, [columns], [rows, columns]))
        return {"inputs": [[rows, length], [length, columns], bias], "attrs": attrs}
    if op == "Conv":
        taps, pad = draw.pick((1, 3, 3, 3, 5)), draw.integer(0, 1)
        channels, size = max(1, length // taps**2), [taps + min(each, 13) - 1 for each in (rows, columns)]
        filters = draw.integer(least_side, max(least_side, min(side, 6)))
        inputs = [[draw.integer(1, 2), channels, *size], [filters, channels, taps, taps], draw.pick((None, [filters]))]
        return {"inputs": inputs, "attrs": {"pads": [pad] * 4}}
    if op.endswith("Pool"):
        kernel = [max(2, min(math.isqrt(length), 12))] * 2
        attrs = {"kernel_shape": kernel, "pads": [draw.integer(0, 1)] * 4, "strides": [draw.pick((1, 1, 2))] * 2}
        return {"inputs": [[1, 3, kernel[0] + rows, kernel[1] + columns]], "attrs": attrs}
    if op == "QuantizeLinear":
        zero_point = {"shape": draw.pick(([], [columns])), "dtype": draw.pick(("int8", "uint8"))}
        return {"inputs": [[rows, columns], zero_point["shape"], zero_point]}
    if op.startswith("Reduce"):
        return {"inputs": [[rows * least_side, length], {"values": [1]}]}
    return {"inputs": [[rows, length], *([] if op == "Softmax" else [[length], [length]])]}


def drawn_case(name, kernel):
    """Sound kernels meet any data and K up to 131,072; faults, zero-mean data and K up to 4,608."""
    draw = Draw(name, "", 24)
    dtypes = [dtype for dtype in kernel.dtypes if dtype in DTYPES]
    op, dtype = draw.pick(kernel.ops), draw.pick(dtypes or kernel.dtypes)
    test = shaped_test(draw, op, *((131_072, 1) if kernel.is_sound else (4608, 4)))
    if "float" in dtype:
        choices = {**DATA, **(BEYOND_FLOAT16 if dtype != "float16" else {})} if kernel.is_sound else ZERO_MEAN
        test["data"] = kernel.shown_by or choices[draw.pick(list(choices))]
    job = build_job({"op": op, "dtype": dtype, **test}, Settings(OPERATORS), name)
    return job, make_inputs(OPERATORS[op], job.case, job.sources, 0)


def fixed_rules(job, inputs, got):
    """Whether each passes, against a float64 reference."""
    case, operator = job.case, OPERATORS[job.case.op]
    if not is_float(got.dtype) or job.dtype not in TORCH_DEFAULTS:
        return {}
    wide = case._replace(outputs=tuple(tensor._replace(dtype=FLOAT64) for tensor in case.outputs))
    values = got.astype(FLOAT64)
    expected = _in_float64(operator, case, wide, inputs)
    expected = np.where(np.abs(expected) > float_format(got.dtype).largest, values, expected)
    rules = {"ONNX": (1e-3, 1e-7), "torch.testing": TORCH_DEFAULTS[job.dtype], "1e-2": (1e-2, 1e-2)}
    passes = {name: np.allclose(values, expected, *limits, equal_nan=True) for name, limits in rules.items()}
    if operator.products is not None:
        positive = wide._replace(attrs={k: abs(v) if isinstance(v, float) else v for k, v in case.attrs.items()})
        magnitudes = _in_float64(operator, case, positive, [x if x is None else np.abs(x) for x in inputs])
        bound = (operator.products(case) // got.size + 1) * 2.0**-24 * magnitudes + ulp(expected, got.dtype) / 2
        passes["worst-case bound"] = bool(((np.abs(values - expected) <= bound) | (values == expected)).all())
    return passes


def _in_float64(operator, case, altered, inputs):
    values = np.empty(case.outputs[0].shape)
    with computing_with(arithmetic_for(case, thorough=False)):
        for position, box, result in operator.tiles(altered, inputs):
            if position == 0:
                within(values, box)[...] = result.value
    return values


class Trial(NamedTuple):
    kernel: Kernel
    job: Job
    verdict: Verdict
    rules: dict
    is_worse: bool = False  # whether a faulty output is less accurate than that of every sound kernel


def try_sound(index, seed=0):
    """None where the kernel does not apply."""
    kernel = SOUND[index % len(SOUND)]
    job, inputs = drawn_case(f"sound-{seed}-{index}", kernel)
    got = kernel.output(job.case, inputs)
    return None if got is None else _tried(kernel, job, inputs, got)


def try_fault(index, seed=0):
    """None too where the fault gives, bit for bit, what some sound kernel gives."""
    kernel = FAULTS[index % len(FAULTS)]
    job, inputs = drawn_case(f"fault-{seed}-{index}", kernel)
    case = job.case
    if (got := kernel.output(case, inputs)) is None:
        return None
    others = [sound.output(case, inputs) for sound in SOUND if case.op in sound.ops and job.dtype in sound.dtypes]
    others = [other for other in others if other is not None]
    if any(got.tobytes() == other.tobytes() or (got == other).all() for other in others):
        return None
    expected = _in_float64(OPERATORS[case.op], case, case, inputs)
    errors = [np.linalg.norm(output.astype(FLOAT64) - expected) for output in (got, *others)]
    return _tried(kernel, job, inputs, got)._replace(is_worse=not errors[0] <= max(errors[1:]))


def _tried(kernel, job, inputs, got):
    verdict = judge(Expectation(OPERATORS[job.case.op], job.case, inputs), [got], [AUTO])
    with np.errstate(all="ignore"):
        return Trial(kernel, job, verdict, fixed_rules(job, inputs, got))


def diagnosis_of(kernel, verdict):
    if not verdict.tags:
        return "silent"
    return "right" if set(verdict.tags) <= set(kernel.symptoms) else "wrong"


def _count(task):
    attempt, indices, seed, is_verbose = task
    counts = Counter()
    for kernel, job, verdict, rules, is_worse in filter(None, (attempt(index, seed) for index in indices)):
        kind = "sound" if kernel.is_sound else "faulty"
        for rule, passed in {"auto": verdict.passed, **rules}.items():
            counts[kind, rule, "all"] += 1
            counts[kind, rule, "wrong"] += passed != kernel.is_sound
        for part, is_in in (("dot products", job.case.op in ("MatMul", "Gemm", "Conv")), ("less accurate", is_worse)):
            counts[kind, part, "all"] += is_in
            counts[kind, part, "wrong"] += is_in and verdict.passed
        outcome = "passed" if verdict.passed else "failed" if kernel.is_sound else diagnosis_of(kernel, verdict)
        counts[kind, kernel.name, outcome] += 1
        if is_verbose and outcome in (("failed",) if kernel.is_sound else ("passed", "wrong", "silent")):
            tensors = " ".join(map(str, job.case.inputs))
            print(
                outcome,
                kernel.name,
                "|",
                job.case.id,
                job.case.op,
                tensors,
                job.sources[0][:2],
                verdict.used,
                verdict.message,
            )
    return counts


def count_families(options):
    import families

    if options.case:
        trial = families.try_kernel(options.case)
        print(families.describe(trial) if trial else "no kernel applies to this case")
        return
    kinds = (("sound", options.sound), ("fault", options.faulty))
    names = [f"{kind}-{options.seed}-{index}" for kind, count in kinds for index in range(count)]
    tasks = [(names[start : start + 200], options.verbose) for start in range(0, len(names), 200)]
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        families.print_table(sum(pool.map(families.count, tasks), Counter()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sound", type=int, default=120_000, help="cases to draw; some suit no kernel")
    parser.add_argument("--faulty", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="print each wrong verdict, and counts by kernel")
    parser.add_argument("--families", action="store_true", help="try every family of operators, and chains")
    parser.add_argument("--case", help="try one case of --families")
    if parser.parse_args().families:
        parser.set_defaults(sound=15_000, faulty=7_500)
    options = parser.parse_args()
    if options.families or options.case:
        count_families(options)
        return
    tasks = [
        (attempt, range(start, min(start + 500, count)), options.seed, options.verbose)
        for attempt, count in ((try_sound, options.sound), (try_fault, options.faulty))
        for start in range(0, count, 500)
    ]
    with ProcessPoolExecutor(options.jobs, initializer=threadpool_limits, initargs=(1,)) as pool:
        counts = sum(pool.map(_count, tasks), Counter())

    print("| Rule | Sound outputs failed | Faulty outputs passed |\n|---|---|---|")
    for rule in ("auto", "ONNX", "torch.testing", "1e-2", "worst-case bound"):
        pairs = [(counts[kind, rule, "wrong"], counts[kind, rule, "all"]) for kind in ("sound", "faulty")]
        print(f"| {rule} |", *(f"{wrong:,} of {total:,} ({wrong / max(total, 1):.2%}) |" for wrong, total in pairs))
    for part in ("dot products", "less accurate"):
        print(f"auto passed {counts['faulty', part, 'wrong']:,} of the {counts['faulty', part, 'all']:,} faulty {part}")
    outcomes = ("right", "silent", "wrong")
    caught = {outcome: sum(counts["faulty", kernel.name, outcome] for kernel in FAULTS) for outcome in outcomes}
    print("\nDiagnosis:", ", ".join(f"{n / max(sum(caught.values()), 1):.1%} {name}" for name, n in caught.items()))
    for kernel in FAULTS if options.verbose and options.faulty else ():
        print(f"{kernel.name:45}", *(f"{counts['faulty', kernel.name, o]:5} {o}" for o in ("passed", *outcomes)))


if __name__ == "__main__":
    main()
