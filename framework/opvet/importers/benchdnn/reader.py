"""Turns each of a benchdnn file's descriptors into one entry for each combination of options."""

import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path

from opvet.core.errors import InvalidCase, require, suggest
from opvet.core.importer import Entry, Reading
from opvet.importers.benchdnn import descriptors
from opvet.importers.benchdnn.descriptors import Descriptor
from opvet.importers.benchdnn.drivers import DRIVERS
from opvet.importers.benchdnn.problem import Problem
from opvet.importers.benchdnn.script import OTHER_DRIVERS, Options, Script, Token
from opvet.suite.sweeps import id_text

_DEFAULTS = {"attr-fpmath": "strict", "attr-acc-mode": "strict", "bia-dt": "undef", "mb": "0"}
_TYPE_OPTIONS = ("dt", "cfg", "sdt", "ddt")
_MOST_MISTAKES = 200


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

    unmatched = 0
    for token, options, descriptor in parsed:
        try:
            driver = options.driver or asked or placed or _only_driver(descriptor, shared)
            descriptors.check_form(descriptor, driver)
            for problem in _problems(descriptor, options, driver, algorithm):
                if options.match is None or options.match.search(_as_printed(problem, driver)):
                    yield _entry(problem, driver, token, reading)
                else:
                    unmatched += 1
        except InvalidCase as error:
            reading.mistake(token.file, token.line, str(error), token.text)
            if len(reading.mistakes) >= _MOST_MISTAKES:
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


def _entry(problem: Problem, driver: str, token: Token, reading: Reading) -> Entry:
    layer, dtype = DRIVERS[driver].layer(problem)
    descriptor, options = problem
    for name, value in options.items():
        if name.startswith("attr-"):
            layer = layer.refused(f"opvet cannot honour --{name}={value[:80]}")
    if "ss-dt" in options and "flags" in options:
        reading.notice("benchdnn's --ss_dt is ignored: scale and shift take the type of the input, as in ONNX")
    if options.get("dir", "").upper() == "BWD_WB":
        reading.notice("of benchdnn's --dir=BWD_WB, the gradient of the weights is checked and that of the bias is not")
    # Where all tensors have one type, the id ends in it.
    types = {name for key in _TYPE_OPTIONS for name in options.get(key, "").split(":") if name}
    has_one_type = dtype is not None and len(types) == 1
    shown = [_label(name, value) for name, value in options.items() if not (has_one_type and name in _TYPE_OPTIONS)]
    label = "-".join(filter(None, [descriptor.problem, id_text(descriptor.name).strip("_"), *shown]))
    return layer.entry(id_text(label), token.file, token.line, dtype)


def _label(name: str, value: str) -> str:
    if len(value) > 40:
        value = hashlib.sha256(value.encode()).hexdigest()[:8]
    if name in ("dir", "alg"):
        return value
    return f"{name.removeprefix('attr-')}{'' if value[0].isdigit() else '_'}{value}"
