"""The rules by code, name and level. It imports no rule, so that start-up stays quick."""

from typing import NamedTuple

from dtype_lint.model.findings import Level


class Entry(NamedTuple):
    code: str
    name: str
    level: Level
    summary: str


NOT_CHECKED = "MXP901"

_ENTRIES = (
    Entry("MXP101", "hardcoded-float32", "error", "An explicit float32 meets half precision"),
    Entry("MXP102", "default-float32", "error", "A float32 by default meets half precision"),
    Entry("MXP103", "where-scalar", "error", "A Python scalar makes a selection float32"),
    Entry("MXP104", "silent-promotion", "note", "The model silently continues in float32"),
    Entry("MXP105", "op-lacks-half", "error", "An operation refuses half precision"),
    Entry("MXP106", "one-half-only", "warning", "Only one of the two half types is handled"),
    Entry("MXP201", "mask-neg-inf", "warning", "A -inf mask can turn a row into NaN"),
    Entry("MXP202", "constant-out-of-range", "error", "A constant does not fit half precision"),
    Entry("MXP203", "mask-add-overflow", "warning", "Adding a mask overflows to -inf"),
    Entry("MXP301", "residual-overflow", "warning", "A pre-norm residual stream has no clamp"),
    Entry("MXP302", "square-overflow", "warning", "Squares are summed in half precision"),
    Entry("MXP303", "exp-overflow", "warning", "An unbounded exponential in half precision"),
    Entry("MXP304", "sum-overflow", "note", "A long sum is kept in half precision"),
    Entry("MXP305", "late-scale", "note", "Attention scores are scaled after the product"),
    Entry("MXP306", "softmax-in-half", "note", "A softmax is computed in half precision"),
    Entry("MXP401", "eps-underflow", "warning", "A small guard rounds away"),
    Entry("MXP402", "positions-in-half", "warning", "Positions or frequencies are rounded"),
    Entry("MXP403", "undone-by-autocast", "warning", "Autocast narrows float32 angles again"),
    Entry(NOT_CHECKED, "not-checked", "error", "A file could not be read, parsed or analysed"),
)
RULES = {entry.code: entry for entry in _ENTRIES}
