"""Mutates files, and reports any that make opvet raise something other than its own clear error.

    python benchmarks/fuzz.py --seconds 60 [--seed N] [--kind KIND] [FILE or TEST FOLDER ...]

Without files it takes samples of that kind. Those of `suites` are the smoke suite and every outside format in text.
"""

import argparse
import contextlib
import functools
import io
import itertools
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import onnx
import typer

from opvet.cli import stored
from opvet.core.errors import SuiteError, UsageError
from opvet.core.result import Result
from opvet.runner.engine import Engine, Request
from opvet.runner.known.entries import read_known
from opvet.runner.known.review import Review
from opvet.tools.exporting import export

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "tests" / "importers" / "samples"
STORED = ROOT / "tests" / "report" / "data"
WORD = re.compile(rb'"[^"\n]*"|-?\d+(?:\.\d+)?|[A-Za-z_]+|\s+|.', re.DOTALL)
NUMBERS = b"0 1 -1 2 3 010 0x10 1.5 -0.0 1e400 255 256 65536 4294967296 9223372036854775808 9**9**9 NaN".split()
ODDITIES = [
    *b'null true [] {} "" [[]] [ ] { } ( ) , : ; = $ $x # \\ / | -- x n &a *a /* // " \''.split(),
    *(b"\0", b"\xff", b"\r", b"\n", b"\t", "é²٣".encode(), b"9" * 5000, b"[" * 2000, b"a" * 300),
]
VALUES = [
    *rb'null true -1 0 1e308 -1e400 5e-324 NaN [] {} [[]] [null] [1,"a"] {"a":[]} [{}] "" "nan" "inf" "1/2"'.split(),
    *(rb'"\ud800"', rb'"\u0000"', rb'"a\nb"', rb'"*"', rb'"<1.x"', b'">=%s"' % (b"9" * 5000), b"9" * 400),
    b"[" * 600 + b"]" * 600,
]
VALUE = re.compile(rb'(?<=: )(?=("[^"\n]*"|\[[^][]*]|{[^{}]*}|[^,}\n]*))')
CASES_PER_TRY = 300
MODEL = """<ir_version: 8, opset_import: ["": 21]>
g (float[3, 2, 4, 4] x) => (float[3, 2] y)
  <float[2, 2, 1, 1] w = {1, -2, 0.5, 3}, float s = {0.1}, int8 z = {3}, int64[2] shape = {-1, 8}, float[2] b = {1, 2},
   int8[2, 8] q = {1, 2, 3, 4, 5, 6, 7, 8, -1, -2, -3, -4, -5, -6, -7, -8}> {
  c = Conv<strides = [1, 1], auto_pad = "SAME_UPPER">(x, w, b)
  r = Relu(c)
  p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(r)
  flat = Reshape(p, shape)
  small = QuantizeLinear(flat, s, z)
  back = DequantizeLinear(small, s, z)
  weights = DequantizeLinear(q, s, z)
  logits = Gemm<transB = 1, alpha = 0.5>(back, weights, b)
  y = Softmax<axis = -1>(logits)
}"""
EXPORTED = """tests:
- {op: Gemm, inputs: [[2, 3], [2, 3]], attrs: {transB: 1}, tolerance: ulp=9}
- {op: Clip, dtype: int8, inputs: [{shape: [2, 3], layout: transposed}, null, []]}
"""


class Finding(NamedTuple):
    file: Path
    content: bytes
    trace: str


class Kind(NamedTuple):
    samples: Callable[[Path], list[Path]]  # it may write them in this folder
    use: Callable[[Path], None]
    refusal: type[Exception]


@functools.cache
def engine() -> Engine:
    return Engine(Request())


def use_suite(path: Path) -> None:
    engine().notices.clear()
    for _ in itertools.islice(engine().plan([str(path)], to_run=False), CASES_PER_TRY):
        pass


def use_known(path: Path) -> None:
    """Judges a run of every status by the file, and updates it."""
    facts, attrs = {"version": "2.1"}, {"alpha": 0.5, "pads": (0, 1), "mode": "edge"}
    for to_update in (False, True):
        known = read_known(str(path), to_update=to_update)
        review = Review(known, to_update=to_update)
        for n, status in enumerate(("pass", "fail", "error", "crash", "timeout", "unsupported", "fail", "pass"), 1):
            for test, op in (("t", "Neg"), ("u", "Gemm")):
                result = Result(f"s/{test}[n{n}-float32]", "s", test, op, "float32", "rig", status, attrs=attrs, used=n)
                review.add(known.judged(result, facts, accepts_all=to_update), facts)
        review.finish(is_complete=True, is_partial=False)
    try:
        read_known(str(path))
    except UsageError as error:
        raise AssertionError("the update has damaged the file") from error


def use_results(path: Path) -> None:
    """Merges it into every format, and compares it with a sound report in both directions."""
    sound, files = STORED / "format-1.json", [path.with_name(f"merged.{suffix}") for suffix in ("json", "xml", "html")]
    for command in (
        lambda: stored.merge([path], *files),
        lambda: stored.diff(sound, path),
        lambda: stored.diff(path, sound, markdown=True),
    ):
        with contextlib.suppress(typer.Exit), contextlib.redirect_stdout(io.StringIO()):
            command()


def use_vectors(folder: Path) -> None:
    request = Request(backends=[f"vectors:folder='{folder}'"], in_process=True)
    with Engine(request) as judging:
        for result in judging.run(judging.plan([str(folder)])):
            assert "not the backend" not in result.message, result.message


def model_samples(folder: Path) -> list[Path]:
    (folder / "model.onnxtxt").write_text(MODEL)
    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    return sorted(folder.iterdir())


def vector_samples(folder: Path) -> list[Path]:
    """With the answers of a program that gives each request's memory back as it came."""
    (suite := folder / "suite.yaml").write_text(EXPORTED)
    export(engine().plan([str(suite)], to_run=False), folder / "vectors", engine().registry.operators, 0)
    for request in folder.glob("vectors/*.in"):
        head, _, memory = request.read_bytes().split(b"\n", 2)
        request.with_suffix(".out").write_bytes(b"opvet 1\nok %s\n%send %s\n" % (tag := head.split()[1], memory, tag))
    return [folder / "vectors"]


def suite_samples(_: Path) -> list[Path]:
    outside = [path for path in SAMPLES.rglob("*") if path.is_file() and "tosa" not in path.relative_to(SAMPLES).parts]
    return sorted([*outside, *SAMPLES.glob("tosa/*"), *ROOT.glob("suites/smoke/*.yaml")])


KINDS = {
    "suites": Kind(suite_samples, use_suite, SuiteError),
    "models": Kind(model_samples, use_suite, SuiteError),
    "vectors": Kind(vector_samples, use_vectors, UsageError),
    "known": Kind(lambda _: sorted(STORED.glob("*.yaml")), use_known, UsageError),
    "results": Kind(lambda _: sorted(STORED.glob("*.json*")), use_results, UsageError),
}


def mutated(content: bytes, chance: random.Random) -> bytes:
    # A binary file states its own lengths, so most of its changes must keep them.
    if b"\0" in content and chance.random() < 0.8:
        place, byte = chance.randrange(len(content)), chance.choice((0, 1, 2, 127, 255, chance.randrange(256)))
        return content[:place] + bytes([byte]) + content[place + 1 :]
    # Another value for a key leaves the syntax sound, and so reaches the code behind the parser.
    if chance.random() < 0.4 and (values := [match.span(1) for match in VALUE.finditer(content)]):
        start, end = chance.choice(values)
        return content[:start] + chance.choice(VALUES) + content[end:]
    words = WORD.findall(content)
    for _ in range(chance.choice((1, 1, 1, 2, 5))):
        numbers = [index for index, word in enumerate(words) if word[-1:].isdigit()]
        if numbers and chance.random() < 0.4:
            words[chance.choice(numbers)] = chance.choice(NUMBERS if chance.random() < 0.8 else ODDITIES)
            continue
        start, other = chance.randrange(len(words) + 1), chance.randrange(len(words) + 1)
        length = chance.choice((0, 1, 1, 1, 2, 3, 10, len(words)))
        words[start : start + length] = chance.choice(
            ([], [chance.choice(ODDITIES)], words[other : other + 1], words[other : other + length])
        )
    return b"".join(words)


def tries(kind: Kind, seed: int) -> Iterator[Finding | str]:
    """One outcome for each mutation, for ever: "read", "refused", or what went wrong."""
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as scratch:
        copies, originals = [], Path(scratch, "originals")
        originals.mkdir()
        for index, target in enumerate(map(Path.resolve, kind.samples(originals))):
            # The folder's name and the files beside it are part of what a file means.
            folder = Path(scratch, str(index), target.parent.name)
            if target.is_dir():
                copies.append(Path(shutil.copytree(target, folder / target.name)))
            else:
                folder.mkdir(parents=True)
                for file in filter(Path.is_file, target.parent.iterdir()):
                    shutil.copyfile(file, folder / file.name)
                copies.append(folder / target.name)
        for target in itertools.cycle(copies):
            file = chance.choice(sorted(filter(Path.is_file, target.rglob("*")))) if target.is_dir() else target
            original = file.read_bytes()
            file.write_bytes(content := mutated(original, chance))
            outcome: Finding | str = "read"
            try:
                kind.use(target)
            except kind.refusal:
                outcome = "refused"
            except Exception:
                outcome = Finding(file.relative_to(scratch), content, traceback.format_exc(-3))
            file.write_bytes(original)
            yield outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", type=Path)
    parser.add_argument("--kind", choices=KINDS, default="suites")
    parser.add_argument("--seconds", type=float, default=60, help="of processor time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    places: set[str] = set()
    slowest, last = 0.0, time.process_time()
    kind = KINDS[arguments.kind]
    for outcome in tries(
        kind._replace(samples=lambda folder: arguments.targets or kind.samples(folder)), arguments.seed
    ):
        counts[outcome if isinstance(outcome, str) else "raised"] += 1
        if isinstance(outcome, Finding) and (place := re.findall(r"File .*", outcome.trace)[-1]) not in places:
            places.add(place)
            with tempfile.NamedTemporaryFile(suffix=f"-{outcome.file.name}", delete=False) as kept:
                kept.write(outcome.content)
            print(f"{outcome.file}, kept as {kept.name}\n{outcome.trace}")
        slowest, last = max(slowest, time.process_time() - last), time.process_time()
        if last > arguments.seconds:
            break
    print(", ".join(f"{count:,} {name}" for name, count in counts.items()) + f"; the slowest took {slowest:.2f} s")
    return 1 if counts["raised"] else 0


if __name__ == "__main__":
    sys.exit(main())
