"""What holds whatever a file contains."""

import itertools
import random
import runpy
from pathlib import Path

import numpy as np
import pytest

from opvet.core.errors import SuiteError
from opvet.numerics.formats import DTYPES, convert
from opvet.runner.engine import Engine, Request
from opvet.suite.export import write_suite
from support import ROOT, jobs_of, write

SAMPLES = Path(__file__).parent / "samples"
FUZZ = runpy.run_path(str(ROOT / "benchmarks" / "fuzz.py"))


@pytest.mark.parametrize(
    ("kind", "count"), [("suites", 400), ("models", 100), ("vectors", 60), ("known", 200), ("results", 60)]
)
def test_a_mutated_file_is_read_or_refused(kind, count):
    outcomes = list(itertools.islice(FUZZ["tries"](FUZZ["KINDS"][kind], seed=0), count))
    assert set(outcomes) == {"read", "refused"}


def described(job):
    def plain(values):
        return (values.dtype, values.shape, values.tobytes()) if isinstance(values, np.ndarray) else values

    return job.case, job.dtype, job.unsupported, job.rules, [*map(plain, job.sources)], [*map(plain, job.expect)]


def assert_round_trip(target, suite):
    tests, count = Engine(Request()).imported([str(target)])
    write_suite(tests, suite)
    assert [*map(described, jobs_of(suite))] == [*map(described, jobs_of(target))]
    return count


def test_a_tree_of_every_format_survives_import(tmp_path):
    assert assert_round_trip(SAMPLES, tmp_path / "all.yaml") == 86


def test_random_batch_files_survive_import(tmp_path):
    chance = random.Random(0)
    names = ["", 'n"a:b*2"', "n$x", "n1e5", "nnull", "né#[]{},'", "_n../.."]
    choices = {
        "conv": "--dir=BWD_D,FWD_I --dir=BWD_WB --dt=f16,u8:s8:s32 --dt=bf16:bf16:f32 --mb=1,3 --bia-dt=f32",
        "pool": "--alg=max,avg_np,avg_p --dt=s8,f16:f32 --dir=BWD_D",
        "eltwise": "--alg=clip,pow,linear,swish --alpha=-1e-5,0.1 --beta=3 --dt=u8,bf16",
        "lnorm": "--flags=,CH,GM --eps=1e-12 --dt=f64",
    }
    for turn in range(24):
        driver, words = chance.choice(list(choices)), []
        for _ in range(6):
            size, kernel = chance.randint(5, 30), chance.randint(1, 5)
            window = f"ic2ih{size}oh{chance.randint(1, size)}kh{kernel}sh{chance.randint(1, 3)}"
            descriptor = {"conv": f"oc4{window}", "pool": window}.get(driver, f"{size}x{kernel}")
            options = [*choices[driver].split(), "--reset", "--stag=any,axb", "--attr-post-ops=,sum:2+relu,dw:$1"]
            words += [chance.choice(options), descriptor + chance.choice(names)]
        assert assert_round_trip(write(tmp_path, f"{driver}/set_{turn}", "\n".join(words)), tmp_path / "copy.yaml") >= 6


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [0, 7, 100])
def test_tensors_of_every_type_survive_export(tmp_path, dtype, size):
    values = np.random.default_rng(size).standard_normal(size) * 3
    if "float" in dtype:
        values[:3] = [np.nan, -0.0, 1e-40][:size]
    array = convert(np.abs(values) if dtype[0] == "u" else values, DTYPES[dtype])
    write_suite(
        [{"suite": "1e5", "name": "null", "op": "Identity", "inputs": [{"values": array}]}], tmp_path / "a.yaml"
    )
    (job,) = jobs_of(tmp_path / "a.yaml")
    assert (job.case.id, job.sources[0].tobytes()) == (f"1e5/null[{dtype}]", array.tobytes())


@pytest.mark.parametrize("name", ["conv/shapes_big", "BigDataset.h", "sscal/big.json"])
def test_an_oversize_file_is_refused(tmp_path, name):
    with write(tmp_path, name, "").open("wb") as file:
        file.truncate(65 << 20)
    with pytest.raises(SuiteError, match="over the limit of 64 MiB"):
        jobs_of(tmp_path / name)
