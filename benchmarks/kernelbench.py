"""`opvet.check` on KernelBench's problems: does eager pass, does `torch.compile`, and does a planted gain fail?

    python benchmarks/kernelbench.py CHECKOUT [--levels 1 2 3] [--half odd|even] [--compile N] [--device cuda]

The problems are read from the checkout, with their sizes cut. Each runs in a process of its own, under a limit on
processor time. The trials: `eager` is the model as its own kernel, and `mended` a second try of a 16-bit failure, see
`trials.mended`. `reruns` is that without the screen, and `gain` that with a planted gain. KernelBench's own rule,
`allclose` at 1e-2, is given beside opvet's verdict.
"""

import argparse
import ast
import contextlib
import math
import multiprocessing
import os
import random
import re
import resource
import warnings
from collections import Counter
from pathlib import Path

import torch
from trials import GAINS, at_full_precision, by_reruns, floats_in, gained, mended, outcome, shows_gain, with_gain

# A norm over one or two values would make its result a constant.
BATCH, BATCH_OF_A_NORM, GROUPS = 2, 8, 4
# The most that a size may be, and the side of an image. A problem gets the first pair with which it runs.
CUTS = [(32, 8), (64, 10), (64, 32), (256, 32), (math.inf, 64), (math.inf, math.inf)]
# Whole networks halve an image five times, and then normalise over what is left of it.
NETWORK_CUTS = [(32, 64), (64, 64), (256, 64), *CUTS[-2:]]
IMAGENET_SIDE = 224
SIDES = re.compile(r"[DHW]|.*(height|width|depth|image_size).*")


def cut_source(path, most, side, least=()):
    """The sizes named in `least` get the first of the cuts."""
    tree = ast.parse(text := path.read_text())
    limits = {"batch_size": BATCH_OF_A_NORM if "BatchNorm1d" in text else BATCH, "num_groups": GROUPS, "groups": GROUPS}
    if path.parent.name == "level3":
        limits["num_classes"] = math.inf  # a network's last layer costs little, and is all that can be judged
    for statement in tree.body:
        for target in statement.targets[:1] if isinstance(statement, ast.Assign) else ():
            names, values = (getattr(each, "elts", [each]) for each in (target, statement.value))
            for name, value in zip(names, values, strict=False):
                if isinstance(value, ast.Constant) and type(value.value) is int:
                    pair = CUTS[0] if name.id in least else (most, side)
                    limit = limits.get(name.id, pair[bool(SIDES.fullmatch(name.id))])
                    value.value = min(value.value, limit)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and node.value == IMAGENET_SIDE:
            node.value = min(node.value, side)
    return compile(tree, path, "exec")


def built(path, *cut):
    """The model, its inputs and the names of its sizes."""
    torch.manual_seed(0)
    exec(cut_source(path, *cut), problem := {"__name__": "problem"})
    model, inputs = problem["Model"](*problem["get_init_inputs"]()), problem["get_inputs"]()
    model(*inputs)
    return model, inputs, [name for name, value in problem.items() if type(value) is int]


def loaded(path, is_smallest=False):
    for cut in NETWORK_CUTS if path.parent.name == "level3" else CUTS:
        try:
            (*problem, names), least = built(path, *cut), []
        except Exception as error:
            refusal = error
            continue
        for name in names if is_smallest else ():
            with contextlib.suppress(Exception):
                *problem, _ = built(path, *cut, [*least, name])
                least.append(name)
        return problem
    raise refusal


def converted(model, inputs, dtype):
    """Some recurrent problems keep their state in plain attributes, which `to` passes over."""

    def cast(x):
        return x.to(dtype) if torch.is_tensor(x) and x.is_floating_point() else x

    for module in model.to(dtype).modules():
        vars(module).update({name: cast(x) for name, x in vars(module).items()})
    return model, list(map(cast, inputs))


def seeded(function, inputs):
    torch.manual_seed(0)
    return function(*inputs)


def by_allclose(got, right):
    pairs = zip(floats_in(got), floats_in(right), strict=True)
    return "pass" if all(torch.allclose(a, b, atol=1e-2, rtol=1e-2) for a, b in pairs) else "fail", ""


def trials(path, dtype, wanted, device, is_smallest):
    """The name and the outcome of each trial, the cheapest first."""
    torch.set_default_device(None if device == "cpu" else device)
    try:
        model, inputs = converted(*loaded(path, is_smallest), dtype)
        right = seeded(sound := mended(model), inputs)
    except Exception as error:
        yield "loading", ("cannot run", f"{type(error).__name__}: {error}".partition("\n")[0])
        return
    if "compiled" in wanted:
        kernel = torch.compile(model, options={"fallback_random": True})
        yield "compiled", outcome(kernel, model, inputs)
        yield "compiled, by allclose", by_allclose(seeded(kernel, inputs), right)
    if "eager" in wanted:
        yield "eager", (found := outcome(model, model, inputs))
        if found[0] in ("fail", "crash") and dtype.itemsize == 2:
            yield "mended", outcome(sound, model, inputs)
    if "reruns" in wanted:
        yield "reruns", by_reruns(sound, model, inputs)
    if "gain" in wanted and shows_gain(right, GAINS[dtype]):
        yield "gain, by allclose", by_allclose(gained(right, GAINS[dtype]), right)
        yield "gain", outcome(with_gain(sound, GAINS[dtype]), model, inputs)


def apart(seconds, *arguments):
    """The outcomes by trial, as far as they come within the time."""

    def send():
        resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
        for result in trials(*arguments):
            queue.put(result)

    context = multiprocessing.get_context("fork")
    queue, process = context.SimpleQueue(), context.Process(target=send)
    process.start()
    process.join()
    results = dict(iter(lambda: None if queue.empty() else queue.get(), None))
    return results | ({"unfinished": ("cut off", f"after {list(results)}")} if process.exitcode else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--levels", nargs="+", default=["1", "2", "3"])
    parser.add_argument("--half", choices=["even", "odd"], help="by the problem's number")
    parser.add_argument("--only", nargs="+", metavar="LEVEL/NUMBER")
    parser.add_argument("--types", nargs="+", default=["float32", "bfloat16"], choices=["float32", "bfloat16"])
    parser.add_argument("--trials", nargs="+", default=["eager", "reruns", "gain"], choices=["eager", "reruns", "gain"])
    parser.add_argument("--compile", type=int, metavar="N", help="check torch.compile, on a sample of N")
    parser.add_argument("--seconds", type=int, default=120, help="of processor time, for a problem in one type")
    parser.add_argument("--smallest", action="store_true", help="also cut each size alone, if the problem then runs")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    wanted = ["compiled"] if options.compile else options.trials
    warnings.simplefilter("ignore")
    at_full_precision()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # a pool of threads would not survive the fork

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

    counts, usual = {}, dict.fromkeys(("eager", "mended", "reruns", "compiled"), "pass") | {"gain": "fail"}
    for level, number, path in problems:
        for name in options.types:
            results = apart(options.seconds, path, getattr(torch, name), wanted, options.device, options.smallest)
            for trial, (word, message) in results.items():
                counts.setdefault((level, name, trial), Counter())[word] += 1
                is_mended = trial == "eager" and results.get("mended", "?")[0] == "pass"
                if word != usual.get(trial) and "allclose" not in trial and not is_mended:
                    print(f"{level}/{number} {path.stem[:50]}, {name}, {trial}: {word}. {message[:400]}", flush=True)
    for (level, name, trial), words in sorted(counts.items()):
        print(f"level {level}, {name}, {trial}: " + ", ".join(f"{n} {word}" for word, n in words.most_common()))


if __name__ == "__main__":
    main()
