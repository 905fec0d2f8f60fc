"""The output formats of `dtype-lint verify`. Each module has `render(report) -> str`."""

from importlib import import_module

from dtype_lint.model.verdicts import Verification

_MODULES = {"full": "table", "concise": "concise", "json": "json"}
_MODULES |= {"github": "github", "sarif": "sarif"}
FORMATS = tuple(_MODULES)


def render(report: Verification, output_format: str) -> str:
    return str(import_module(f"{__name__}.{_MODULES[output_format]}").render(report))
