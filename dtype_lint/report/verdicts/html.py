"""One self-contained page: no script, and nothing fetched."""

import math
from collections.abc import Iterable, Iterator
from html import escape

from dtype_lint.model.halves import LARGEST
from dtype_lint.model.phrases import magnitude, percent, shown
from dtype_lint.model.verdicts import LayerPeak, Origin, Result, Verification
from dtype_lint.report.verdicts import wording
from dtype_lint.report.verdicts.plots import Limit, Series, scatter

_LARGEST_LAYERS = 8
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5b6575; --line: #d9dde4; --page: #fff;
  --panel: #f5f6f8; --bad: #c0262d; --good: #17753a; --wide: #98a2b3; --half: #1f62d0; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --soft: #9aa4b5; --line: #333b49;
  --page: #14181f; --panel: #1d232d; --bad: #ff7b81; --good: #5fd08a; --wide: #6b7688;
  --half: #6ea8ff; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { border-top: 1px solid var(--line); padding-top: 1.5rem; margin-top: 2rem; }
h3 { font-size: 1rem; margin: 1.5rem 0 .25rem; } h3 span { font-weight: normal; }
table { border-collapse: collapse; width: 100%; } a { color: var(--half); }
th, td { text-align: left; padding: .3rem .8rem .3rem 0; border-bottom: 1px solid var(--line); }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1rem; } dd { margin: 0; }
dt, th { color: var(--soft); font-weight: normal; }
pre { background: var(--panel); padding: .75rem; overflow-x: auto; font-size: 13px; }
mark { background: color-mix(in srgb, var(--bad) 22%, transparent); color: inherit; }
.pass { color: var(--good); } .fail { color: var(--bad); }
svg { width: 100%; } svg text { font-size: 12px; fill: var(--soft);
  paint-order: stroke; stroke: var(--page); stroke-width: 4px; }
svg .alert { fill: var(--bad); }
.grid { stroke: var(--line); } .limit { stroke: var(--bad); stroke-dasharray: 6 4; }
.blamed { stroke: var(--bad); } .wide { fill: var(--wide); color: var(--wide); }
.half { fill: var(--half); color: var(--half); } .broken { fill: var(--bad); }
"""


def render(report: Verification) -> str:
    rows = [
        [
            f'<a href="#result-{number}">{escape(result.target)}</a>',
            escape(wording.precision(result)),
            _verdict(result),
            "" if result.error is None else percent(result.error),
        ]
        for number, result in enumerate(report.results)
    ]
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>dtype-lint verify</title><style>{_STYLE}</style>",
        f"<h1>Half precision against float32</h1><p>{escape(wording.summary(report))}</p>",
        _table(("Target", "Precision", "Verdict", "Error"), rows),
    ]
    for number, result in enumerate(report.results):
        parts += _section(number, result, result.tolerance or report.tolerance)
    return "\n".join([*parts, "</html>\n"])


def _table(headings: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    head = "".join(f"<th>{each}</th>" for each in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"


def _verdict(result: Result) -> str:
    return f'<span class="{"pass" if result.verdict == "pass" else "fail"}">{result.verdict}</span>'


def _section(number: int, result: Result, tolerance: float) -> Iterator[str]:
    title = escape(f"{result.target}, {wording.precision(result)}")
    yield f'<h2 id="result-{number}">{title}: {_verdict(result)}</h2>'
    yield f"<p>{escape(result.reason)}</p>"
    origin = result.origin
    facts = [
        ("Device", result.device),
        ("Weights", wording.weights_text(result.weights or "")),
        ("Checked", ", ".join(result.checks)),
        ("Built with", ", ".join(result.init)),
        ("Inputs", ", ".join(result.inputs)),
        ("Module", origin and origin.module),
        ("Lint", origin and origin.finding and wording.finding_text(origin.finding)),
        *(("Warning", warning) for warning in result.warnings),
    ]
    listed = (f"<dt>{name}</dt><dd>{escape(str(text))}</dd>" for name, text in facts if text)
    yield f"<dl>{''.join(listed)}</dl>"
    if origin:
        yield _source(origin)
    if result.layers:
        yield from _plots(result, tolerance)


def _source(origin: Origin) -> str:
    lines = []
    for number, text in wording.excerpt(origin, 5):
        line = escape(f"{number:>5}  {text}")
        lines.append(f"<mark>{line}</mark>" if number == origin.line else line)
    code = "\n".join(lines)
    return f"<h3>{escape(shown(origin.path))}:{origin.line}</h3><pre>{code}</pre>"


def _plots(result: Result, tolerance: float) -> Iterator[str]:
    layers, dtype = result.layers, result.dtype
    tips = [
        f"{each.name}\npeak {magnitude(each.peak)}, in float32 {magnitude(each.float32_peak)}"
        f"\nerror {_error(each)}"
        for each in layers
    ]
    blamed = result.origin.module if result.origin else None
    marked = next((index for index, each in enumerate(layers) if each.name == blamed), None)
    peaks = [
        Series("wide", [each.float32_peak for each in layers]),
        Series("half", [each.peak for each in layers]),
    ]
    legend = f'<span class="wide">● float32</span> <span class="half">● {dtype}</span>'
    yield f"<h3>Peak magnitude of each layer's output &ensp;{legend}</h3>"
    limit = Limit(LARGEST["float16"], "float16's limit, 65,504")
    yield scatter("Peak magnitudes", peaks, tips, limit, marked)
    yield "<h3>Relative error against float32</h3>"
    errors = [Series("half", [100 * each.error for each in layers])]
    limit = Limit(100 * tolerance, f"tolerance, {percent(tolerance)}")
    yield scatter("Relative errors", errors, tips, limit, marked, "%")
    largest = sorted(layers, key=lambda each: -each.float32_peak)[:_LARGEST_LAYERS]
    yield "<h3>Largest layers in float32</h3>"
    yield _table(
        ("Layer", "Peak in float32", f"Peak in {dtype}", "Error"),
        (
            [escape(e.name), magnitude(e.float32_peak), magnitude(e.peak), _error(e)]
            for e in largest
        ),
    )


def _error(layer: LayerPeak) -> str:
    return percent(layer.error) if math.isfinite(layer.error) else "not finite"
