"""Mistakes in how the steps of a graph are joined."""

import itertools
from collections.abc import Iterator

from opvet.judge.diagnosis.finding import Finding, Trial, as_if
from opvet.judge.diagnosis.replay import Replay
from opvet.judge.diagnosis.sample import Node, Sample, replaced
from opvet.numerics.formats import Array

_MOST_SWAPS = 16


def miswired_steps(sample: Sample) -> Iterator[Trial]:
    if (replay := sample.replay) is None:
        return
    for node in sample.nodes:
        yield from _skipped(sample, replay, node)
    pairs = itertools.combinations(replay.given.items(), 2)
    alike = ((a, b) for a, b in pairs if (a[1].shape, a[1].dtype) == (b[1].shape, b[1].dtype))
    for (first, x), (second, y) in itertools.islice(alike, _MOST_SWAPS):
        yield sample.replayed({}, {first: y, second: x}), as_if("swapped", f"{first} and {second} were swapped")
    for nodes in itertools.pairwise(sample.nodes):
        yield from _exchanged(sample, replay, *nodes)


def _skipped(sample: Sample, replay: Replay, node: Node) -> Iterator[Trial]:
    """It passes on an input of its result's shape."""
    names, result = replay.steps[node.number].inputs, node.case.outputs[0]
    for position, x in enumerate(node.inputs):
        if x is not None and x.shape == result.shape:
            others = [name for name in names if name in replay.given and name != names[position]]
            sentence = f"The output is as if {node.name} were skipped"
            if others:
                finding = Finding("ignored-input", f"{sentence}, and {others[0]} ignored.")
            else:
                finding = Finding("missing-terms" if len(names) > 1 else "skipped-step", f"{sentence}.")
            yield sample.with_result(node, x), finding


def _exchanged(sample: Sample, replay: Replay, first: Node, second: Node) -> Iterator[Trial]:
    """Such as a bias that is added after the activation."""
    x, result, readers = first.inputs[0], replay.steps[first.number].output, replay.steps[second.number].inputs
    if x is None or result not in readers or not x.shape == first.case.outputs[0].shape == second.case.outputs[0].shape:
        return

    def exchanged(_: object) -> list[Array]:
        early = replay.results(second.number, replaced(second.inputs, readers.index(result), x))[0]
        return replay.results(first.number, replaced(first.inputs, 0, early))

    yield sample.replayed({second.number: exchanged}), as_if("swapped", f"{first.name} came after {second.name}")
