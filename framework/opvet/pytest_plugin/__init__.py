"""The pytest front. Every project that has opvet installed loads it, so the engine waits for a suite."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from opvet.pytest_plugin.options import is_named
from opvet.pytest_plugin.reports import Reports
from opvet.suite.recognition import SUFFIXES, looks_like_suite

if TYPE_CHECKING:
    from opvet.pytest_plugin.items import Items

_ITEMS = pytest.StashKey["Items"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("opvet", "operator suites").addoption
    add_repeated = partial(add, action="append", default=[])
    add_repeated("--opvet-backend", metavar="NAME[:key=value,...]", help="a backend to test")
    add_repeated("--opvet-plugin", metavar="FILE.py", help="load a plugin from a file")
    add_repeated("--opvet-case", metavar="ID", help="only the case with this id")
    add_repeated("--opvet-dtype", metavar="T", help="use this dtype in place of each test's")
    add_repeated("--opvet-op", metavar="NAME", help="only this operator")
    add_repeated("--opvet-dim", metavar="NAME=SIZE", help="the size of a model's symbolic axis")
    add("--opvet-seed", type=int, metavar="N", help="with a case's id, decides its data")
    add("--opvet-tolerance", metavar="SPEC", help="auto, exact, ulp=4, rtol=1e-3,atol=1e-5 or norm=1e-4")
    add("--opvet-reference", metavar="BACKEND", help="compare with this backend's outputs")
    add("--opvet-jobs", type=int, metavar="N", help="worker processes")
    add("--opvet-timeout", type=float, metavar="SECONDS", help="for a backend to compute one case")
    add("--opvet-repeat", type=int, metavar="N", help="run and judge each case N times")
    add("--opvet-in-process", action="store_true", default=None, help="no workers, for a debugger")
    add_repeated("--opvet-suite", metavar="TARGET", help="also collect a built-in suite or an outside file")
    add("--opvet-scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    add("--opvet-known", metavar="FILE", help="expected failures: a file, or opvet:onnxruntime")
    add("--opvet-update-known", action="store_true", help="make that file agree with this run")
    add("--opvet-last-failed", action="store_true", help="only the cases that were bad when last run here")
    add("--opvet-maxfail", type=int, metavar="N", help="the same as --maxfail")
    add("--opvet-shard", metavar="I/N", help="only the I-th of N parts of like cost")
    add("--opvet-min-checked", metavar="PERCENT", help="fail if a smaller share is checked")
    add("--opvet-json", type=Path, metavar="FILE", help="write the results as opvet's JSON")
    add("--opvet-junit", type=Path, metavar="FILE", help="write the results as opvet's JUnit XML")
    add("--opvet-html", type=Path, metavar="FILE", help="write the results as one web page")


def pytest_configure(config: pytest.Config) -> None:
    if config.option.opvet_maxfail is not None:
        config.option.maxfail = config.option.opvet_maxfail
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Reports(config), "opvet-reports")
    if config.option.opvet_suite:
        _items(config)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in SUFFIXES:
        return None
    if file_path.stem.endswith(".opvet") or (is_named(file_path, parent.session) and looks_like_suite(file_path)):
        return _items(parent.config).collector(file_path, parent)
    return None


def _items(config: pytest.Config) -> "Items":
    if _ITEMS not in config.stash:
        from opvet.pytest_plugin.items import Items

        config.stash[_ITEMS] = Items(config)
        config.pluginmanager.register(config.stash[_ITEMS], "opvet-items")
    return config.stash[_ITEMS]
