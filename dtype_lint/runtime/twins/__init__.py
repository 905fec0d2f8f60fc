"""Run each half-precision operation in float32 too, on twins that the program never sees.

An adapter for each framework makes the twins. The rest is shared: `measures` compares samples of
the two, `trails` carries the blame from operands to results, and a `Ledger` holds one run's counts.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from dtype_lint.runtime.patches import Patches
from dtype_lint.runtime.twins.ledger import Ledger

ADAPTERS = {"torch": "pytorch.hooks", "tensorflow": "tensorflow_twins", "jax": "jax_twins"}


def attach(framework: str, ledger: Ledger, patches: Patches) -> None:
    """Follow a framework that has been imported, until the patches are undone."""
    import_module(f"{__name__}.{ADAPTERS[framework]}").attach(ledger, patches)


@contextmanager
def following(ledger: Ledger, *frameworks: str) -> Iterator[None]:
    """Follow these frameworks, or all that have been imported."""
    with Patches() as patches:
        for name in frameworks or [each for each in ADAPTERS if sys.modules.get(each)]:
            attach(name, ledger, patches)
        try:
            yield
        finally:
            ledger.settle()
