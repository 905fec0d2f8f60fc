"""The JSON document that docs/verify-reference.md describes."""

import json
import math
from typing import Any

from dtype_lint.model.phrases import relative_path
from dtype_lint.model.verdicts import Origin, Result, Verification


def render(report: Verification) -> str:
    # A reader compares the top-level device with "cpu" or "cuda". Each result names the card.
    kinds = {each.device.partition(" ")[0] for each in report.results if each.device}
    device = "cuda" if "cuda" in kinds else "cpu"
    return (
        json.dumps({"device": device, "results": [*map(record, report.results)]}, indent=2) + "\n"
    )


def record(result: Result) -> dict[str, Any]:
    return {
        "target": result.target,
        "dtype": result.dtype,
        "mode": result.mode,
        "verdict": result.verdict,
        "error": result.error if math.isfinite(result.error or 0) else None,
        "origin": origin_record(result.origin) if result.origin else None,
        "reason": result.reason,
        "warnings": result.warnings,
        "device": result.device,
        "half_share": result.half_share,
        "weights": result.weights,
        "checks": result.checks,
        "init": result.init,
        "inputs": result.inputs,
    } | (_of_command(result) if result.untwinned is not None else {})


def _of_command(result: Result) -> dict[str, Any]:
    at = result.surfaced
    return {
        "surfaced": at and {"path": relative_path(at.path), "line": at.line},
        "tests": result.tests,
        "ranks": result.ranks,
        "untwinned": dict(result.untwinned or ()),
    }


def origin_record(origin: Origin) -> dict[str, Any]:
    return {
        "path": relative_path(origin.path),
        "line": origin.line,
        "op": origin.op,
        "module": origin.module,
        "float32_peak": origin.float32_peak,
        "finding": origin.finding._asdict() if origin.finding else None,
    }
