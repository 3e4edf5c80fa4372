"""Mutates suites and outside files, and reports any that make opvet raise something other than SuiteError.

    python benchmarks/fuzz.py --seconds 60 [--seed N] [FILE or TEST FOLDER ...]

Without files it takes the samples of every format and the smoke suite.
"""

import argparse
import itertools
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from opvet.core.errors import SuiteError
from opvet.runner.engine import Engine, Request

ROOT = Path(__file__).resolve().parents[1]
SAMPLES = ROOT / "tests" / "importers" / "samples"
WORD = re.compile(rb'"[^"\n]*"|-?\d+(?:\.\d+)?|[A-Za-z_]+|\s+|.', re.DOTALL)
NUMBERS = b"0 1 -1 2 3 010 0x10 1.5 -0.0 1e400 255 256 65536 4294967296 9223372036854775808 9**9**9 NaN".split()
ODDITIES = [
    *b'null true [] {} "" [[]] [ ] { } ( ) , : ; = $ $x # \\ / | -- x n &a *a /* // " \''.split(),
    *(b"\0", b"\xff", b"\r", b"\n", b"\t", "é²٣".encode(), b"9" * 5000, b"[" * 2000, b"a" * 300),
]
CASES_PER_TRY = 300


class Finding(NamedTuple):
    file: Path
    content: bytes
    trace: str


def default_targets() -> list[Path]:
    outside = [path for path in SAMPLES.rglob("*") if path.is_file() and "tosa" not in path.relative_to(SAMPLES).parts]
    return sorted([*outside, *SAMPLES.glob("tosa/*"), *ROOT.glob("suites/smoke/*.yaml")])


def mutated(content: bytes, chance: random.Random) -> bytes:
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


def tries(targets: Sequence[Path], seed: int) -> Iterator[Finding | str]:
    """One outcome for each mutation, for ever: "read", "refused", or what went wrong."""
    chance = random.Random(seed)
    engine = Engine(Request())
    with tempfile.TemporaryDirectory() as scratch:
        copies = []
        for index, target in enumerate(map(Path.resolve, targets)):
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
                for _ in itertools.islice(engine.plan([str(target)], to_run=False), CASES_PER_TRY):
                    pass
            except SuiteError:
                outcome = "refused"
            except Exception:
                outcome = Finding(file.relative_to(scratch), content, traceback.format_exc(-3))
            file.write_bytes(original)
            engine.notices.clear()
            yield outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=60, help="of processor time")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    places: set[str] = set()
    slowest, last = 0.0, time.process_time()
    for outcome in tries(arguments.targets or default_targets(), arguments.seed):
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
