"""The `verify_half_precision` fixture. The verifier is imported only when a test asks for it."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from dtype_lint.api import Report


@pytest.fixture
def verify_half_precision() -> "Callable[..., Report]":
    """Call it as `dtype_lint.verify`. The test fails, with the report, unless all results pass."""
    from dtype_lint import verify

    def check(*targets: Any, **options: Any) -> "Report":
        report = verify(*targets, **options)
        if not report.passed:
            pytest.fail(str(report), pytrace=False)
        for result in report.results:
            for text in result.warnings:
                warnings.warn(f"{result.target}, {result.dtype}: {text}", stacklevel=2)
        return report

    return check
