"""The join is commutative, associative and an upper bound, over every kind of value."""

import ast
from itertools import product

import pytest

from dtype_lint.analysis.domain import dtypes
from dtype_lint.analysis.domain.frames import Frame, Site
from dtype_lint.analysis.domain.lattice import join
from dtype_lint.analysis.domain.modules import Module
from dtype_lint.analysis.domain.values import (
    A_FLOAT,
    NONE,
    SETTING,
    SOME_INT,
    UNKNOWN,
    UNREACHED,
    Dtype,
    DtypeObject,
    Evidence,
    Items,
    Trait,
    Value,
)
from dtype_lint.frameworks.ops import Op

TREE = ast.parse("x")
SITE = Site(Frame(Module("model.py", "x", TREE), TREE, True, (), []), TREE.body[0])


def tensor(dtype, *traits, evidence=Evidence.DOUBTFUL):
    value = Value(Op.CALL, dtype, TREE.body[0], SITE, frozenset(traits))
    value.evidence = evidence
    value.origins = (value,) if dtype is Dtype.WIDE else ()
    return value


def number(const):
    return Value(Op.LITERAL, Dtype.NUMBER, TREE.body[0], SITE, A_FLOAT, const)


HALF, WIDE = tensor(Dtype.HALF, evidence=Evidence.ESTABLISHED), tensor(Dtype.WIDE)
PLAIN = (Dtype.UNKNOWN, Dtype.BOOL, Dtype.INT, Dtype.NUMPY, Dtype.NOT_HALF)
FAMILIES = {
    "tensors": [
        *map(tensor, PLAIN),
        *(HALF, WIDE, UNKNOWN, NONE),
        tensor(Dtype.HALF, Trait.HOLDS_HUGE, evidence=Evidence.ASSUMED),
        tensor(Dtype.WIDE, Trait.UPCAST),
        tensor(Dtype.WIDE, Trait.WEAK),
    ],
    "numbers": [SETTING, SOME_INT, NONE, *map(number, (0.5, 1e-12, -1e9, float("-inf")))],
    "dtypes": [dtypes.FLOAT32, dtypes.MODEL_DTYPE, dtypes.SOME, DtypeObject(Dtype.INT)],
    "tuples": [Items([HALF, WIDE]), Items([WIDE, HALF]), Items([HALF]), NONE],
}
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def hazards(value):
    numbers = (value, *value.alternatives)
    return {each.const for each in numbers if each.const not in (None, 0.5)}


def seen_by_rules(value):
    if isinstance(value, Items):
        return tuple(map(seen_by_rules, value.items))
    if isinstance(value, DtypeObject):
        return value.kind
    if value.dtype is Dtype.NUMBER:
        return value.dtype, hazards(value)
    traits = value.traits & {Trait.HOLDS_HUGE, Trait.WEAK, Trait.UPCAST}
    return value.dtype, traits, set(value.origins), value.evidence


def joined(a, b):
    return join(a, b, SITE)


@each_family
def test_commutative(family):
    for a, b in product(family, repeat=2):
        assert seen_by_rules(joined(a, b)) == seen_by_rules(joined(b, a))


@each_family
def test_associative(family):
    for a, b, c in product(family, repeat=3):
        assert seen_by_rules(joined(joined(a, b), c)) == seen_by_rules(joined(a, joined(b, c)))


@each_family
def test_upper_bound(family):
    for a, b in product(family, repeat=2):
        both = joined(a, b)
        assert seen_by_rules(joined(both, a)) == seen_by_rules(both)
        assert hazards(a) | hazards(b) <= hazards(both)


@each_family
def test_unreached_changes_nothing(family):
    assert all(joined(each, UNREACHED) is joined(UNREACHED, each) is each for each in family)


def test_float32_on_one_path_is_marked_so():
    assert joined(HALF, WIDE).dtype is Dtype.WIDE
    assert joined(HALF, WIDE).has(Trait.ON_SOME_PATHS)
    assert not joined(WIDE, tensor(Dtype.WIDE)).has(Trait.ON_SOME_PATHS)
