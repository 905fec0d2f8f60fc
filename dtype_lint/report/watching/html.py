"""One self-contained page: no script, and nothing fetched."""

import math
from collections.abc import Iterator
from html import escape

from dtype_lint.model.halves import LARGEST
from dtype_lint.model.phrases import magnitude, percent
from dtype_lint.model.verdicts import Origin
from dtype_lint.model.watching import WatchResult
from dtype_lint.report.verdicts import wording
from dtype_lint.report.watching import advice, headline, summary
from dtype_lint.report.watching.plots import Sample, over_steps

_STYLE = """
:root { color-scheme: light dark; --soft: light-dark(#5b6575, #9aa4b5);
  --bad: light-dark(#c0262d, #ff7b81); --value: light-dark(#1f62d0, #6ea8ff);
  --skip: light-dark(#b86e00, #f2b04c); --line: #8884; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: anywhere; }
h2 { font-size: 1rem; margin: 1.75rem 0 .25rem; } h2 span { font-weight: normal; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .15rem 1rem; } dd { margin: 0; }
dt, .note { color: var(--soft); } .bad { color: var(--bad); }
pre { background: #8882; padding: .75rem; overflow-x: auto; font-size: 13px; }
mark { background: color-mix(in srgb, var(--bad) 22%, transparent); color: inherit; }
svg { width: 100%; } text { font-size: 12px; fill: var(--soft); }
svg .bad { fill: var(--bad); } .value { fill: var(--value); }
polyline { fill: none; stroke: var(--value); } .grid { stroke: var(--line); }
.fault, .limit { stroke: var(--bad); } .limit { stroke-dasharray: 6 4; }
.skip { stroke: var(--skip); stroke-width: 3; color: var(--skip); }
"""


def render(result: WatchResult) -> str:
    facts = [*advice(result), *(("warning", each) for each in result.warnings)]
    listed = "".join(f"<dt>{name}</dt><dd>{escape(text)}</dd>" for name, text in facts)
    parts = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>dtype-lint watch</title><style>{_STYLE}</style>",
        f'<h1 class="{"bad" if result.failed else ""}">{escape(headline(result))}</h1>',
        f'<p>{escape(result.reason)}</p><p class="note">{escape(summary(result))}</p>',
        f"<dl>{listed}</dl>",
        _source(result.origin) if result.origin else "",
        *_plots(result),
    ]
    return "\n".join([*parts, "</html>\n"])


def _source(origin: Origin) -> str:
    lines = [(n, escape(f"{n:>5}  {text}")) for n, text in wording.excerpt(origin, 3)]
    code = "\n".join(f"<mark>{text}</mark>" if n == origin.line else text for n, text in lines)
    module = f" <span>in {escape(origin.module)}</span>" if origin.module else ""
    return f"<h2>{escape(wording.place(origin))}{module}</h2><pre>{code}</pre>"


def _plots(result: WatchResult) -> Iterator[str]:
    points, steps, fault = result.history, result.steps, result.step
    losses = [Sample(each.step, each.loss) for each in points if each.loss is not None]
    scales = [Sample(each.step, each.scale) for each in points if each.scale is not None]
    skipped = [Sample(each.step, each.skipped) for each in points if each.skipped]
    peaks = [Sample(p.step, p.peak, f"in {p.layer}") for p in points if p.peak is not None]
    reached = (result.origin and result.origin.float32_peak) or 0
    if result.origin and fault is not None and reached > LARGEST["float16"]:
        # Only some steps are measured, and only at the ends of layers.
        peaks = sorted([*peaks, Sample(fault, reached, f"at {wording.place(result.origin)}")])
    if losses:
        yield "<h2>Loss</h2>"
        yield over_steps("Loss", losses, steps, fault)
    if scales or skipped:
        yield '<h2>Loss scale &ensp;<span class="skip">▮ skipped step</span></h2>'
        yield over_steps("Loss scale", scales, steps, fault, skipped=skipped, logarithmic=True)
    if peaks:
        yield "<h2>Largest half-precision activation</h2>"
        limit = LARGEST["float16"], "float16's limit, 65,504"
        yield over_steps("Largest activation", peaks, steps, fault, limit=limit, logarithmic=True)
        if finite := [each for each in peaks if math.isfinite(each.value)]:
            top = max(finite, key=lambda each: each.value)
            text = f"{magnitude(top.value)} {top.tip} at step {top.step:,}"
            if top.value > limit[0] or result.verdict != "non-finite":
                text += f": {percent(top.value / limit[0])} of the limit"
            yield f'<p class="note">The highest that was measured is {escape(text)}.</p>'
    elif steps:
        yield '<p class="note">No half-precision activation was measured.</p>'
    if len(points) < steps / 1.5:
        yield '<p class="note">Each point is the worst value in a stretch of steps.</p>'
