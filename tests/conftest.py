import copy
import signal
import sys

import pytest
from threadpoolctl import threadpool_limits

# A shell's background job ignores Ctrl-C, and so would the runs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The tests' matrices are small, and under xdist spinning threads slow every other test."""
    import numpy  # noqa: F401

    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def _same_draws_in_any_order(request, monkeypatch):
    """xdist deals the tests out differently each time."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
    if hasattr(request.module, "RANDOM"):
        monkeypatch.setattr(request.module, "RANDOM", copy.deepcopy(request.module.RANDOM))


@pytest.fixture(autouse=True)
def _diagnosis_must_not_raise(monkeypatch):
    """A verdict survives a broken diagnosis, which would hide its bugs from every test."""
    from opvet.judge import failure
    from opvet.judge.diagnosis import search

    def strictly(*arguments):
        try:
            return search.diagnose(*arguments)
        except Exception as error:
            pytest.fail(f"the diagnosis raised {error!r}")

    monkeypatch.setattr(failure, "diagnose", strictly)


@pytest.fixture
def unscreened(monkeypatch):
    """So that a sound kernel tests the allowance of `opvet.check`, and not only the screen that comes before it."""
    monkeypatch.setattr("opvet.tracing.screen.cleared", lambda *tensors: None)
