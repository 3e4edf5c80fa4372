"""Turns each of a benchdnn file's descriptors into one entry for each combination of options."""

import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from opvet.core.errors import InvalidCase, require, suggest
from opvet.core.importer import Entry, Reading
from opvet.importers.benchdnn import descriptors
from opvet.importers.benchdnn.descriptors import OTHER_DRIVERS, Descriptor
from opvet.importers.benchdnn.drivers import DRIVERS
from opvet.importers.benchdnn.entries import entries
from opvet.importers.benchdnn.problem import Problem
from opvet.importers.benchdnn.script import MOST_MISTAKES, Options, Script

_DEFAULTS = {"attr-fpmath": "strict", "attr-acc-mode": "strict", "bia-dt": "undef", "mb": "0"}


def read(reading: Reading) -> Iterator[Entry]:
    asked, algorithm = _asked_for(reading)
    placed = _driver_of_place(reading.path) if os.path.isfile(reading.target) else None
    if placed and placed not in DRIVERS:
        cause = f"it lies among benchdnn's {placed} problems, which opvet does not import"
        if reading.in_tree:
            reading.notice(f"{reading.target}: passed over, as {cause}")
            return
        require(asked, f"{cause}; if it holds others, name their driver, as in `--op conv`")
    if reading.in_tree and placed and asked and placed != asked:
        if set(reading.ops) <= DRIVERS.keys():
            return  # in a tree of drivers' folders, naming one picks it
        asked, algorithm = None, ""
    parsed = []
    for token, options in Script(reading, asked or placed).problems:
        try:
            parsed.append((token, options, descriptors.parse(token.text)))
        except InvalidCase as error:
            reading.mistake(token.file, token.line, str(error), token.text)
    shared = set(DRIVERS)
    for _, _, descriptor in () if asked or placed else parsed:
        possible = descriptors.possible_drivers(descriptor)
        # What reads as a convolution does not rule out that its neighbours are deconvolutions.
        shared &= (possible | {"deconv"} if "conv" in possible else possible) or shared

    unmatched, has_layouts = 0, any(options.layouts for _, options, _ in parsed)
    for token, options, descriptor in parsed:
        try:
            driver = options.driver or asked or placed or _only_driver(descriptor, shared)
            descriptors.check_form(descriptor, driver)
            for problem in _problems(descriptor, options, driver, algorithm):
                if options.match is None or options.match.search(_as_printed(problem, driver)):
                    yield from entries(problem, driver, options.layouts if has_layouts else None, token, reading)
                else:
                    unmatched += 1
        except InvalidCase as error:
            reading.mistake(token.file, token.line, str(error), token.text)
            if len(reading.mistakes) >= MOST_MISTAKES:
                return
    if unmatched:
        reading.notice(f"{reading.target}: --match leaves out {unmatched:,} case(s)")
    if not parsed:
        reading.notice(f"{reading.target}: there are no descriptors")


def _asked_for(reading: Reading) -> tuple[str | None, str]:
    """The driver that `driver:` or `--op` names, and the algorithm too if that names an ONNX operator."""
    if "driver" in reading.options:
        driver = str(reading.options["driver"]).lower()
        require(driver in DRIVERS, f"unknown driver '{driver}'{suggest(driver, DRIVERS)}")
        return driver, ""
    named = [(op, "") for op in reading.ops if op in DRIVERS] or [
        (name, algorithm)
        for name, driver in DRIVERS.items()
        for op, algorithm in driver.algorithms.items()
        if op.lower() in reading.ops
    ]
    require(len(named) < 2 or not set(reading.ops) & DRIVERS.keys(), "--op can name only one benchdnn driver")
    if len(named) == 1 and (named[0][0] in reading.ops or _driver_of_place(reading.path) in (None, named[0][0])):
        return named[0]
    return None, ""  # the folder has the say, and the operators filter


def _driver_of_place(path: Path) -> str | None:
    """From the folder, or from a name such as test_conv_ci or shapes_deconv. It may be one that is not imported."""
    path = Path(os.path.abspath(path))
    in_name = re.match(r"(?:test|harness)_([a-z]+)", path.name)
    names = [path.parent.name.lower(), in_name and in_name[1], "deconv" if "deconv" in path.name.lower() else None]
    return next((name for name in names if name in (*DRIVERS, *OTHER_DRIVERS.split())), None)


def _only_driver(descriptor: Descriptor, shared: set[str]) -> str:
    """`shared` are the drivers that every descriptor of the file fits."""
    possible = descriptors.possible_drivers(descriptor)
    require(possible, "these shapes fit no matrix product, binary operation or reduction")
    first, *others = sorted(possible & shared or possible)
    message = f"this could be {' or '.join([first, *others])}; say which, as in `--op {first}` or `driver: {first}`"
    require(not others, message)
    return first


def _problems(descriptor: Descriptor, options: Options, driver: str, algorithm: str) -> Iterator[Problem]:
    lists = {"alg": (algorithm,), **options.lists} if algorithm else options.lists
    for name in lists:
        require(name.startswith("attr-") or name in DRIVERS[driver].options.split(), f"{driver} has no option --{name}")
    for values in itertools.product(*lists.values()):
        chosen = sorted(zip(lists, values, strict=True))
        yield Problem(descriptor, {name: value for name, value in chosen if value and value != _DEFAULTS.get(name)})


def _as_printed(problem: Problem, driver: str) -> str:
    options = (f"--{name}={value}" for name, value in problem.options.items())
    return " ".join([f"--{driver}", *options, descriptors.regenerated(problem.descriptor, driver)])
