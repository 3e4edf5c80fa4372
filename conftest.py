"""What the tests of the package and of the plugins share: the `gpu` marker."""

import os
from functools import cache

import pytest

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for tests that import ONNX Runtime themselves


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
