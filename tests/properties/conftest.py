import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest


@pytest.fixture
def worker():
    """A process for the framework, whose threads would make forking unsafe in later tests."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool
