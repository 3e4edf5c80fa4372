"""What the tests of the package and of the plugins share: the `gpu` marker, and the process that forks workers."""

import gc
import os
from functools import cache

import pytest

from opvet.workers import launcher

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for tests that import ONNX Runtime themselves
gc.set_threshold(50_000)  # as the command does: suites make many objects and little garbage


@pytest.fixture(autouse=True, scope="session")
def _one_server_for_all_workers(request):
    """Otherwise each run in this process would start its own, which takes a second."""
    launcher.hold(request.session)
    yield
    launcher.release(request.session)


def pytest_collection_finish():
    gc.freeze()  # PyTorch and the tests themselves would be searched in every full collection


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="Fail GPU tests that would be skipped.")


@cache
def _why_unusable(backend):
    import opvet

    try:
        opvet.run("googlenet-gemm", backend, keyword="m784-k192-n16", jobs=1)
    except opvet.UsageError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    for marker in item.iter_markers("gpu"):
        if reason := _why_unusable(*marker.args):
            (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(reason)
