"""The fuzzer's starting inputs, and those with which it found a fault."""

import pytest
from parser_properties import SEEDS, comments, inputs

FOUND = [
    (comments, b"x # noqA:MXPcXPcMMX"),  # A code with no digits, after an oddly cased mark.
    (comments, b"x = 1 \\\n  #flake8: y"),  # A continued line that ends the file in a comment.
    (inputs, b"x=" + b"[" * 199 + b"=k"),  # It overflows the parser's own stack.
]


@pytest.mark.parametrize(
    ("check", "data"), [*FOUND, *((check, seed) for check in SEEDS for seed in SEEDS[check])]
)
def test_the_property_holds(check, data):
    check(data)
