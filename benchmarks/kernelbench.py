"""`opvet.check` on KernelBench's problems: does eager pass, does `torch.compile`, and does a planted gain fail?

    python benchmarks/kernelbench.py CHECKOUT [--levels 1 2 3] [--half odd|even] [--compile N] [--only 2/14 ...]

The problems are read from the checkout, with their sizes cut. Each runs in a process of its own, under a limit on
processor time. KernelBench's own rule, `allclose` at 1e-2, is given beside opvet's verdict. A 16-bit failure is
tried again as `mended`, with float32 sums in transposed convolutions.
"""

import argparse
import ast
import math
import multiprocessing
import random
import re
import resource
import time
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import torch
from trials import GAINS, WideConvolutions, by_reruns, floats_in, gained, outcome, shows_gain, with_gain

BATCH = 2
# The most that a size may be, and the side of an image. A problem gets the first pair with which it runs.
CUTS = [(32, 8), (64, 10), (64, 32), (256, 32), (math.inf, 64), (math.inf, math.inf)]
# Whole networks halve an image five times, and then normalise over what is left of it.
NETWORK_CUTS = [(64, 64), (256, 64), *CUTS[-2:]]
SIDES = re.compile(r"[DHW]|.*(height|width|depth|image_size).*")


def cut_source(path, most, side):
    tree = ast.parse(path.read_text())
    for statement in tree.body:
        for target in statement.targets[:1] if isinstance(statement, ast.Assign) else ():
            names, values = (getattr(each, "elts", [each]) for each in (target, statement.value))
            for name, value in zip(names, values, strict=False):
                if isinstance(value, ast.Constant) and type(value.value) is int:
                    limit = BATCH if name.id == "batch_size" else side if SIDES.fullmatch(name.id) else most
                    value.value = min(value.value, limit)
    return compile(tree, path, "exec")


def loaded(path):
    for cut in NETWORK_CUTS if path.parent.name == "level3" else CUTS:
        try:
            torch.manual_seed(0)
            exec(cut_source(path, *cut), problem := {"__name__": "problem"})
            model, inputs = problem["Model"](*problem["get_init_inputs"]()), problem["get_inputs"]()
            model(*inputs)
            return model, inputs
        except Exception as error:
            refusal = error
    raise refusal


def seeded(function, inputs):
    torch.manual_seed(0)
    return function(*inputs)


def mended(model, inputs):
    with WideConvolutions():
        return model(*inputs)


def by_allclose(got, right):
    pairs = zip(floats_in(got), floats_in(right), strict=True)
    return "pass" if all(torch.allclose(a, b, atol=1e-2, rtol=1e-2) for a, b in pairs) else "fail", ""


def tried(path, dtype, is_compiled, seconds):
    """The outcomes, by the name of the trial."""
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
    try:
        model, inputs = loaded(path)
        model.to(dtype)
        inputs = [x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x for x in inputs]
        right = seeded(model, inputs)
        kernel = torch.compile(model, options={"fallback_random": True}) if is_compiled else model
        got = seeded(kernel, inputs) if is_compiled else right
    except Exception as error:
        return {"eager": ("cannot run", f"{type(error).__name__}: {error}".partition("\n")[0])}
    if is_compiled:
        found = {"compiled": outcome(kernel, model, inputs), "compiled, by allclose": by_allclose(got, right)}
        if found["compiled"][0] == "fail" and dtype.itemsize == 2:
            found["mended"] = outcome(lambda *inputs: mended(kernel, inputs), model, inputs)
    else:
        found = {"eager": by_reruns(model, model, inputs)}
        if found["eager"][0] == "fail" and dtype.itemsize == 2:
            found["mended"] = by_reruns(lambda *inputs: mended(model, inputs), model, inputs)
        if shows_gain(right, GAINS[dtype]):
            faulty = with_gain(lambda *inputs: mended(model, inputs), GAINS[dtype])
            found["gain"] = outcome(faulty, model, inputs)
            found["gain, by allclose"] = by_allclose(gained(right, GAINS[dtype]), right)
    return found | ({"slow": (f"{time.process_time():.0f} s", "")} if time.process_time() > seconds / 4 else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--levels", nargs="+", default=["1", "2", "3"])
    parser.add_argument("--half", choices=["even", "odd"], help="by the problem's number")
    parser.add_argument("--only", nargs="+", metavar="LEVEL/NUMBER")
    parser.add_argument("--types", nargs="+", default=["float32", "bfloat16"], choices=["float32", "bfloat16"])
    parser.add_argument("--compile", type=int, metavar="N", help="check torch.compile, on a sample of N")
    parser.add_argument("--seconds", type=int, default=120, help="of processor time, for a problem in one type")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)

    found = (path for level in options.levels for path in options.checkout.glob(f"KernelBench/level{level}/*.py"))
    problems = sorted((path.parent.name[-1], int(path.name.split("_")[0]), path) for path in found)
    problems = [each for each in problems if options.half != ("odd", "even")[each[1] % 2]]
    problems = [each for each in problems if not options.only or f"{each[0]}/{each[1]}" in options.only]
    if options.compile:
        problems = sorted(random.Random(0).sample(problems, min(options.compile, len(problems))))
    # What is imported here is not imported again for each problem.
    warm = torch.compile(torch.sin) if options.compile else torch.nn.Softmax(0)
    outcome(warm, torch.cos, torch.ones(4))
    outcome(torch.cos, torch.nn.LayerNorm(4), torch.ones(4))

    counts, usual = {}, {"eager": "pass", "compiled": "pass", "mended": "pass", "gain": "fail", "slow": ""}
    for level, number, path in problems:
        for name in options.types:
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                try:
                    results = pool.submit(tried, path, getattr(torch, name), options.compile, options.seconds).result()
                except BrokenProcessPool:
                    results = {"compiled" if options.compile else "eager": ("out of time or memory", "")}
            for trial, (word, message) in results.items():
                counts.setdefault((level, name, trial), Counter())[word] += 1
                if word != usual.get(trial, word) and not (word == "fail" and results.get("mended", "?")[0] == "pass"):
                    print(f"{level}/{number} {path.stem[:50]}, {name}, {trial}: {word}. {message[:400]}", flush=True)
    for (level, name, trial), words in sorted(counts.items()):
        if trial != "slow":
            print(f"level {level}, {name}, {trial}: " + ", ".join(f"{n} {word}" for word, n in words.most_common()))


if __name__ == "__main__":
    main()
