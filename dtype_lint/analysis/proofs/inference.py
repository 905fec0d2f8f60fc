"""Work out each term's facts and dtype from those of its operands."""

import ast
from collections.abc import Sequence

from dtype_lint.analysis.proofs.terms import TENSOR, Fact, Fixed, Form, Formula, Term
from dtype_lint.frameworks.api import Api, Autocast, Quirk, Returns
from dtype_lint.frameworks.arrays import NUMPY, TF, TORCH
from dtype_lint.frameworks.autocast import autocast_of
from dtype_lint.frameworks.ops import Op

_CARRIED = (Fact.ARRAY, Fact.TENSOR, Fact.INEXACT)
_EVERYTHING = TENSOR | Fact.INEXACT
_FLOATING_OPS = frozenset({
    Op.SOFTMAX, Op.LOG_SOFTMAX, Op.NORM, Op.NORMALIZE, Op.SIGMOID, Op.MEAN, Op.LENGTH,
    Op.VARIANCE,
})  # fmt: skip
# An epsilon or an exponent that a constructor was given is taken for a number.
_TAKE_SETTINGS = frozenset({Op.ADD, Op.CLAMP, Op.MAXIMUM, Op.MINIMUM, Op.POWER})
_GIVE_REALS = frozenset({Op.ABS, Op.VARIANCE, Op.LENGTH})
_CHANGE_FIELD = _GIVE_REALS | {Op.LINALG, Op.FFT, Op.COMPLEX_PART, Op.LOSS}
_UNRELATED = (Returns.BOOLEAN, Returns.INTEGER)
_MOST_SOURCES = 8


def infer(terms: Sequence[Term], has_autocast: bool) -> None:
    """Go through the terms in order. A loop's own values are trusted until that is contradicted."""
    in_loops = {
        term: None
        for term in terms
        if term.kind is Form.MERGE and any(e.place.time > term.place.time for e in term.operands)
    }
    for term in in_loops:
        term.facts = _EVERYTHING
    while True:
        for term in terms:
            if term.kind is Form.MERGE and term not in in_loops:
                formulas = {each.dtype for each in term.operands}
                term.formula = formulas.pop() if len(formulas) == 1 else None
                term.facts = _common_facts(term)
            elif term.kind is Form.DTYPE and term.operands:
                _take_dtype(term, term.operands[0])
            elif term.kind is Form.OPERATION and term.api:
                _infer_operation(term, term.api)
                if term.framework == TORCH or (has_autocast and not term.framework):
                    term.formula = _under_autocast(term, term.api)
        refuted = [term for term in in_loops if term.facts not in _common_facts(term)]
        if not refuted:
            return
        for term in refuted:
            term.facts &= _common_facts(term)


def _common_facts(merge: Term) -> Fact:
    facts = Fact.NONE
    for fact in _CARRIED if merge.operands else ():
        if all(each.has(fact, end) for each, end in zip(merge.operands, merge.ends, strict=True)):
            facts |= fact
    return facts


def _take_dtype(term: Term, source: Term) -> None:
    term.formula = source.dtype
    term.facts = term.facts & ~Fact.INEXACT
    if source.has(Fact.INEXACT, term.place):
        term.facts |= Fact.INEXACT


def may_change_field(api: Api) -> bool:
    """Tell whether complex numbers may give real ones, or real ones complex."""
    if api.op is Op.LENGTH and api.framework == TF:
        return False
    return api.op in _CHANGE_FIELD or Quirk.DEVIATION in api.quirks


def tensor_operands(term: Term) -> list[Term]:
    """Return the operands that can decide an operation's dtype."""
    settings = (Form.SETTING,) if term.op in _TAKE_SETTINGS else ()
    return [each for each in term.operands if not (each.is_number or each.kind in settings)]


def _infer_operation(term: Term, api: Api) -> None:
    term.facts, term.formula = kind_of_result(term, api), Formula.of(term)
    operands = tensor_operands(term)
    if api.name == "[]" and not term.facts:
        return  # It may be an item of a dict or a list.
    if api.returns in _UNRELATED:
        term.formula = Formula.of()
    elif term.asked is not None:
        _take_dtype(term, term.asked)
        if term.asked.kind is Form.LAYER:
            term.formula = Formula.of(term)
            term.facts |= Fact.INEXACT if api.op in (Op.DENSE, Op.NORM) else Fact.NONE
    elif api.returns in (Returns.FLOAT32, Returns.DEFAULT):
        is_default = api.returns is Returns.DEFAULT and term.framework != TF
        term.formula = Formula.of(Fixed.DEFAULT if is_default else Fixed.FLOAT32)
        term.facts |= Fact.INEXACT
    elif api.returns is Returns.HALF:
        if api.op is not Op.CAST and api.framework == TORCH:
            term.formula = Formula.of(Fixed.WEIGHTS)
        term.facts |= Fact.INEXACT if api.op is not Op.MOVE else Fact.NONE
    elif api.returns is Returns.FIRST or _is_in_place(term, operands):
        if operands:
            _take_dtype(term, operands[0])
    elif api.returns in (Returns.SAME, Returns.FLOAT):
        _promote(term, api, operands)
    elif api.returns is Returns.DATA and term.framework == TF and _has_fraction(term):
        term.formula = Formula.of(Fixed.FLOAT32) if not operands else term.formula


def kind_of_result(term: Term, api: Api) -> Fact:
    """Tell whether an operation gives a tensor, or at least an array."""
    if api.several or (api.op is Op.SELECT and not term.operands):
        return Fact.NONE
    source = term.operands[0] if api.name == "[]" else term
    if source is not term and source.op and source.api and source.api.several:
        return _made_by(source, source.api)
    return _made_by(term, api)


def _made_by(term: Term, api: Api) -> Fact:
    is_method = api.name.isidentifier()
    if api.framework and not is_method and Quirk.TAKES_ANYTHING not in api.quirks:
        return Fact.ARRAY if api.framework == NUMPY else TENSOR
    if api.op is Op.TO_NUMPY:
        return Fact.ARRAY
    for facts in (TENSOR, Fact.ARRAY):
        if any(each.has(facts, term.place) for each in term.operands[: 1 if is_method else None]):
            return facts
    return Fact.NONE


def _is_in_place(term: Term, operands: list[Term]) -> bool:
    is_augmented = isinstance(term.node, ast.AugAssign) and term.framework == TORCH
    return is_augmented and bool(operands) and operands[0] is term.operands[0]


def _has_fraction(term: Term) -> bool:
    return any(
        isinstance(part, ast.Constant) and isinstance(part.value, float)
        for each in term.operands
        if each.kind is Form.NUMBER
        for part in [getattr(each.node, "operand", each.node)]
    )


def _promote(term: Term, api: Api, operands: list[Term]) -> None:
    if any(each.kind is Form.LIST for each in operands) or (
        api.name == "[]" and any(e.api and e.api.returns is Returns.PAIR for e in operands[:1])
    ):
        return
    floats = api.returns is Returns.FLOAT or _has_fraction(term)
    floats |= api.op in _FLOATING_OPS and api.framework != TF
    if floats or any(each.has(Fact.INEXACT, term.place) for each in operands):
        term.facts |= Fact.INEXACT
    # Either side of a product that refuses to mix has the result's dtype.
    deciding = operands[:1] if api.op is Op.MATMUL and term.framework == TORCH else operands
    formulas = [each.dtype for each in deciding]
    plain = frozenset().union(*(each.plain for each in formulas))
    if not plain and any(
        each.kind is not Form.INTEGER for each in term.operands if each not in operands
    ):
        term.formula = Formula.of(term)
    elif (plain or not floats) and len(plain) <= _MOST_SOURCES:
        autocast = frozenset().union(*(each.autocast for each in formulas))
        if may_change_field(api):
            is_real = api.op in _GIVE_REALS
            may_be_complex: frozenset[Term | Fixed] = frozenset([] if is_real else [term])
        else:
            may_be_complex = frozenset().union(*(each.complex for each in formulas))
        term.formula = Formula(plain, autocast, may_be_complex, any(f.widened for f in formulas))


def _under_autocast(term: Term, api: Api) -> Formula:
    formula, policy = term.dtype, autocast_of(api)
    if term.asked is not None or not formula.plain or term in formula.plain or api.op is Op.CAST:
        return formula
    if policy is Autocast.NARROWS:
        return Formula(formula.plain, frozenset({Fixed.AUTOCAST}), formula.complex)
    if policy is Autocast.VARIES or (api.returns is Returns.HALF and api.op is not Op.EMBED):
        return formula._replace(autocast=frozenset({term}))
    # torch computes `1 / x` as a reciprocal.
    inverts = api.op is Op.DIVIDE and term.operands[0].is_number
    return formula._replace(widened=True) if policy is Autocast.WIDENS or inverts else formula
