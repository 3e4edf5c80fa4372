"""`opvet.check` on PyTorch's OpInfo samples: each operator against itself, and with a planted gain.

    python benchmarks/opinfo.py [--samples 2] [--grad] [--half odd|even] [--only NAME ...]

It needs `expecttest`, which PyTorch's test code imports.
"""

import argparse
import random
import warnings
from collections import Counter

import torch
from torch.testing._internal.common_methods_invocations import op_db
from trials import GAINS, by_reruns, floats_in, gained, outcome, shows_gain, with_gain

# An operator counts under the first of these that any of its samples came to.
WORST_FIRST = {
    "eager": ["crash", "fail", "no rule", "inconclusive", "pass"],
    "gain": ["crash", "pass", "inconclusive", "fail"],
}


def gradient_of(result, x):
    ends = [y for y in floats_in(result) if y.requires_grad and x.requires_grad]
    return ends and torch.autograd.grad(ends, x, [torch.randn_like(y) for y in ends], allow_unused=True)


def with_gain_in_gradient(function, gain):
    def kernel(x, *others, **options):
        (x := x.view_as(x)).register_hook(lambda gradient: gained(gradient, gain))
        return function(x, *others, **options)

    return kernel


def trials(op, dtype, count, grad):
    torch.manual_seed(0)
    samples = [each for each in op.sample_inputs("cpu", dtype, requires_grad=grad) if torch.is_tensor(each.input)]
    samples = [each for each in samples if each.input.numel() > 1] or samples
    for sample in random.Random(0).sample(samples, min(count, len(samples))):
        inputs, options = (sample.input, *sample.args), {"kwargs": sample.kwargs, "grad": grad}
        try:
            right = op(*inputs, **sample.kwargs)
        except Exception:
            continue
        if grad and not any(y.requires_grad for y in floats_in(right)):
            continue
        yield "eager", (eager := by_reruns(op.op, op.op, inputs, **options))
        if eager[0] == "pass" and shows_gain(gradient_of(right, sample.input) if grad else right, GAINS[dtype]):
            faulty = (with_gain_in_gradient if grad else with_gain)(op.op, GAINS[dtype])
            yield "gain", outcome(faulty, op.op, inputs, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=2, help="for each operator and type")
    parser.add_argument("--grad", action="store_true")
    parser.add_argument("--half", choices=["even", "odd"], help="by the operator's place in PyTorch's list")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--types", nargs="+", default=["float32", "bfloat16"], choices=["float32", "bfloat16"])
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    counts, types = {}, [getattr(torch, name) for name in options.types]
    for place, op in enumerate(op_db):
        is_left_out = options.half == ("odd", "even")[place % 2] or (options.only and op.name not in options.only)
        # What `empty` and its like give is not meant to be repeatable.
        if is_left_out or op.has_nondeterministic_output or "empty" in op.name or options.grad > op.supports_autograd:
            continue
        for dtype in (each for each in types if op.supports_dtype(each, "cpu")):
            found = list(trials(op, dtype, options.samples, options.grad))
            for trial, order in WORST_FIRST.items():
                if results := [result for name, result in found if name == trial]:
                    word, message = min(results, key=lambda result: order.index(result[0]))
                    counts.setdefault(f"{dtype}, {trial}", Counter())[word] += 1
                    if word != order[-1]:
                        print(f"{op.full_name}, {dtype}, {trial}: {word}. {message[:240]}", flush=True)
    for name, words in sorted(counts.items()):
        print(f"{name}: " + ", ".join(f"{n} {word}" for word, n in words.most_common()))


if __name__ == "__main__":
    main()
