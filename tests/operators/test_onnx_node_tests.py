"""The reference against the node tests of the installed onnx package."""

import re

import pytest

from opvet.importers.onnx_files import MISLEADING_OUTPUTS
from support import OPERATORS, executor, jobs_of

# The only node tests of opvet's operators that the reference need not pass, besides MISLEADING_OUTPUTS.
EXCUSED = {
    r"a type that opvet lacks|opvet has no type": "strings",
    r"is not a tensor": "sequences and optionals",
    r"the stored output '\w+' does not come from an operator": "Constant has no kernel",
}


@pytest.fixture(scope="module")
def jobs():
    return [job for job in jobs_of("onnx-node") if job.case.op in OPERATORS]


def test_the_reference_passes(jobs):
    outcomes = {job.case.id: executor("numpy").run(job) for job in jobs if not job.unsupported}
    assert len(outcomes) > 1000
    # Zeros would pass too: Dropout may drop anything in training, and a small loss is within ONNX's atol.
    others = {name: outcome.status for name, outcome in outcomes.items() if outcome.status != "pass"}
    assert set(others.values()) == {"inconclusive"}
    assert all(re.search("training_dropout|sce_small_loss", name) for name in others)


def test_only_the_excused_are_left_out(jobs):
    left_out = {job.case.id: job.unsupported for job in jobs if job.unsupported}
    assert {name: why for name, why in left_out.items() if not re.search("|".join(EXCUSED), why)} == {}


def test_all_but_the_misleading_are_judged_by_their_stored_outputs(jobs):
    without = [job.origin.test for job in jobs if not job.unsupported and not job.expect]
    assert [name for name in without if not re.fullmatch(f"test_({'|'.join(MISLEADING_OUTPUTS)})", name)] == []
    assert len(without) <= 26
