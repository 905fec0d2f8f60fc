"""Each kind of result is compared as its user would compare it."""

import enum
from types import SimpleNamespace

import numpy as np
import pytest

from dtype_lint.verifier.worker.comparison import compare
from dtype_lint.verifier.worker.results import collect
from dtype_lint.verifier.worker.updates import compare_gradients, compare_updates

Label = enum.Enum("Label", "cat dog")
LOGITS = np.array([1.0, -2.0, 3.0])
PICTURE = np.arange(100, dtype=np.uint8).reshape(10, 10) + 100
PADDED = np.r_[np.arange(1, 9), np.zeros(992, int)]
BOXES = np.linspace(100, 900, 32).reshape(8, 4)
ORDER = np.random.default_rng(0).permutation(400)
TOP_FIVE = np.tile(np.arange(5), (40, 1))
BUCKETS = np.arange(100) // 10
ROWS = np.random.default_rng(0).normal(size=(16, 50))
SCORES = np.linspace(0.1, 0.9, 8)


def masked(logits, fill):
    return np.r_[logits, np.full(3, fill)]


def judged(half, float32):
    return compare(collect({"it": half}).arrays, collect({"it": float32}).arrays, 0.05)


@pytest.mark.parametrize(
    ("half", "float32", "verdict"),
    [
        (masked(LOGITS, -65504), masked(LOGITS, -1e9), "pass"),
        (masked(LOGITS, -9984), masked(LOGITS, -1e4), "pass"),
        (masked(LOGITS, -3e4), masked(LOGITS, -1e9 / 8), "pass"),
        (masked(LOGITS, -65504), masked(LOGITS, -np.inf), "pass"),
        (masked(LOGITS, -6e4 / 8), masked(LOGITS, -1e9 / 8), "pass"),
        (masked(LOGITS * 0, -1e4), masked(LOGITS, -1e4), "inaccurate"),
        (masked(LOGITS * 0, -1e3), masked(LOGITS, -1e3), "inaccurate"),
        (masked(LOGITS, 0), masked(LOGITS, -1e9), "inaccurate"),
        (masked(LOGITS, 0), masked(LOGITS, -np.inf), "inaccurate"),
        (masked(LOGITS, -np.inf), masked(LOGITS, -1e9), "non-finite"),
        (masked(LOGITS, -65504), masked(LOGITS, -2.5e5), "inaccurate"),  # Clamped, not masked.
        (masked(LOGITS * 0, -100), masked(LOGITS, -100), "inaccurate"),
        (masked(LOGITS * 0, 1e4), masked(LOGITS, 1e4), "inaccurate"),
        (masked(LOGITS, 65504), masked(LOGITS, 1e9), "pass"),
        (masked(LOGITS, -65504), masked(LOGITS, 1e9), "inaccurate"),
        (np.c_[BOXES, SCORES * 0], np.c_[BOXES, SCORES], "inaccurate"),
        (np.c_[BOXES, SCORES * 0], np.c_[BOXES, SCORES * 1e-4], "pass"),
        (-65504.0, -1e6, "inaccurate"),
        ([30001] * 8, [30000] * 8, "inaccurate"),
        (np.r_[PADDED[:8] + 1, PADDED[8:]], PADDED, "inaccurate"),
        (np.r_[ORDER[9::-1], ORDER[10:]], ORDER, "inaccurate"),
        (np.r_[ORDER[1::-1], ORDER[2:]], ORDER, "pass"),
        (np.r_[TOP_FIVE[:1] + 9, TOP_FIVE[1:]], TOP_FIVE, "inaccurate"),
        (np.r_[BUCKETS[:-1], 10], BUCKETS, "inaccurate"),
        (np.r_[-1, BUCKETS[1:]], BUCKETS, "inaccurate"),
        (np.r_[BUCKETS[:-1], 8], BUCKETS, "pass"),
        (np.arange(8192, dtype="float16"), np.arange(8192.0), "inaccurate"),
        ({"logits": ROWS + 5}, {"logits": ROWS}, "pass"),
        ({"logits": ROWS[::-1] - 300}, {"logits": ROWS - 300}, "inaccurate"),
        (ROWS[::-1] - 300, ROWS - 300, "inaccurate"),
        ({"logits": ROWS[:, :1] + 5}, {"logits": ROWS[:, :1]}, "inaccurate"),
        ({"logits": masked(LOGITS + 5, -6e4)}, {"logits": masked(LOGITS, -1e9)}, "pass"),
        ({"logits": masked(LOGITS, 0)}, {"logits": masked(LOGITS, -1e9)}, "inaccurate"),
        (PADDED < 0, PADDED > 0, "inaccurate"),
        (PICTURE + 1, PICTURE, "pass"),
        ("Hallo", "Hallo", "pass"),
        ("<pad>", "Hallo", "inaccurate"),
        (np.array(["a", "b"]), np.array(["a", "c"]), "inaccurate"),
        ({"dtype": "float16"}, {"dtype": "float32"}, "pass"),
        (Label.cat, Label.dog, "inaccurate"),
        ({1, 2}, {1, 3}, "inaccurate"),
        ((1.0, None), (1.0, 2.0), "inaccurate"),
        (SimpleNamespace(loss=np.nan), SimpleNamespace(loss=1.0), "non-finite"),
        (np.array([1j]), np.array([-1j]), "inaccurate"),
    ],
)
def test_verdict(half, float32, verdict):
    assert judged(half, float32).verdict == verdict


def test_what_passes_with_a_doubt_says_so():
    ids = np.arange(100)
    assert "1 of 100" in judged(np.r_[7, ids[1:]], ids).warnings[0]
    assert "at [1]" in judged([900.0, 0.0], [900.0, 0.5]).warnings[0]
    assert "its mean" in judged(np.full(8, 900.0), 900 + SCORES).warnings[0]
    assert "whole numbers" in judged(2048.0 + ids * 4, 2048.0 + ids * 4 + ids % 2).warnings[0]
    assert (
        "best scores"
        in judged(np.r_[np.ones(8), SCORES], np.r_[1 - SCORES / 1e4, SCORES]).warnings[0]
    )
    assert "at [:, 4]" in judged(np.c_[BOXES, SCORES * 1.4], np.c_[BOXES, SCORES]).warnings[0]
    rows = np.ones((900, 8))
    assert "at [0]" in judged(np.r_[rows[:1] * 0, rows[1:]], rows).warnings[0]
    assert "NaN in float32" in judged([1.0, 2.0], [1.0, np.nan]).warnings[0]


def test_a_failure_quotes_the_error_that_it_reports():
    rows = np.ones((100, 8))
    found = judged(np.r_[rows[:1] * 0, rows[1:]], rows)
    assert found.error == pytest.approx(0.1)
    assert "is 10% from float32, over the tolerance" in found.reason


def test_what_cannot_be_read_is_named_and_a_cycle_ends():
    loop = SimpleNamespace(rows=(each for each in [1.0]), value=2.0)
    loop.itself = loop
    found = collect({"it": loop})
    assert (list(found.arrays), found.unreadable) == (["it.value"], {"it.rows": "generator"})


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [(1, 1, "finite"), (2**-15, 2**-15, "32,768 times too small"), (1, 0, "b changes nothing")],
)
def test_updates(first, second, words):
    wanted = {"a": np.ones(9), "b": np.ones(1)}
    found = compare_updates({"a": wanted["a"] * first, "b": wanted["b"] * second}, wanted, 0.05)
    assert words in found.reason


@pytest.mark.parametrize(
    ("large", "small", "noise", "verdict"),
    [(1, 1, 0, "pass"), (0, 0, 0, "inaccurate"), (1, 0, 1, "inaccurate"), (-1, 1, 1, "inaccurate")],
)
def test_gradients(large, small, noise, verdict):
    def gradients(*factors):
        sizes = zip("abc", factors, (1, 1e-2, 1e-9), strict=True)
        return {f"the gradient of {name}": np.ones(9) * f * size for name, f, size in sizes}

    found = compare_gradients(gradients(large, small, noise), gradients(1, 1, 1), 0.05)
    assert found.verdict == verdict
