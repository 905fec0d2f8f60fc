"""A scatter plot of layers on a logarithmic axis, as inline SVG."""

import math
from collections.abc import Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 960, 260, 76, 16, 26, 38
_MOST_DECADES = 9


class Series(NamedTuple):
    style: str
    values: Sequence[float]


class Limit(NamedTuple):
    value: float
    label: str


def scatter(
    title: str,
    series: Sequence[Series],
    tips: Sequence[str],
    limit: Limit | None,
    marked: int | None,
    unit: str = "",
) -> str:
    """Values that are not finite go in a band at the top. `marked` is the blamed layer."""
    shown = [value for each in series for value in each.values if 0 < value < math.inf]
    shown += [limit.value] if limit and 0 < limit.value < math.inf else []
    high = math.floor(math.log10(max(shown, default=1))) + 1
    low = max(math.floor(math.log10(min(shown, default=1))), high - _MOST_DECADES)
    bottom = _HEIGHT - _BOTTOM

    def x(index: int) -> float:
        return round(_LEFT + (index + 0.5) / len(tips) * (_WIDTH - _LEFT - _RIGHT), 1)

    def y(value: float) -> float:
        if not math.isfinite(value):
            return _TOP - 16
        share = (max(math.log10(value), low) - low) / (high - low) if value > 0 else 0
        return round(bottom - share * (bottom - _TOP), 1)

    def rule(style: str, height: float) -> str:
        return f'<path class="{style}" d="M{_LEFT} {height}H{_WIDTH - _RIGHT}"/>'

    def label(text: str, left: float, top: float, anchor: str, style: str = "") -> str:
        position = f'x="{left}" y="{top}" text-anchor="{anchor}"'
        return f'<text class="{style}" {position}>{escape(text)}</text>'

    parts = [label("inf, NaN", _LEFT - 8, y(math.inf) + 4, "end")]
    for power in range(low, high + 1):
        tick = f"{10**power:,}" if 0 <= power <= 6 else f"{10.0**power:g}"
        parts += [
            rule("grid", y(10**power)),
            label(tick + unit, _LEFT - 8, y(10**power) + 4, "end"),
        ]
    if marked is not None:
        parts.append(f'<path class="blamed" d="M{x(marked)} 2V{bottom + 6}"/>')
        parts.append(label("blamed", x(marked), bottom + 18, "middle", "alert"))
    radius = 4 if len(tips) < 80 else 2.2
    for each in series:
        for index, value in enumerate(each.values):
            style = each.style if math.isfinite(value) else "broken"
            centre = f'cx="{x(index)}" cy="{y(value)}" r="{radius}"'
            parts.append(f'<circle class="{style}" {centre}><title>{escape(tips[index])}</title>')
            parts.append("</circle>")
    if limit and 0 < limit.value < math.inf:
        parts.append(rule("limit", y(limit.value)))
        parts.append(label(limit.label, _WIDTH - _RIGHT, y(limit.value) - 5, "end", "alert"))
    parts.append(
        label("layers, in the order in which they return", _WIDTH / 2, _HEIGHT - 5, "middle")
    )
    frame = f'viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="{escape(title)}"'
    return f"<svg {frame}>{''.join(parts)}</svg>"
