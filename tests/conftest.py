import pytest
from threadpoolctl import threadpool_limits


@pytest.fixture(autouse=True, scope="session")
def _one_blas_thread():
    """The tests' matrices are small, and under xdist spinning threads slow every other test."""
    import numpy  # noqa: F401

    with threadpool_limits(1):
        yield
