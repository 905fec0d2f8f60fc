"""What an operation forces on its operands: a run in which they are otherwise raises."""

from dtype_lint.analysis.proofs.terms import TENSOR, Fact, Form, Place, Term
from dtype_lint.frameworks import ops
from dtype_lint.frameworks.api import HALF_TYPE, TORCH, Api

# torch takes a Python number for either side of these.
_TAKE_NUMBERS = ops.ARITHMETIC | {
    ops.SELECT, ops.CONVERT, ops.POWER, ops.ROUND, ops.ELEMENTWISE, ops.RANK, ops.RANGE, ops.RANDOM,
}  # fmt: skip
_PASS_ANYTHING = frozenset({"Identity", "from_numpy"})
_PRODUCTS = frozenset({ops.MATMUL, ops.OUTER, ops.DENSE, ops.ATTENTION, ops.NORMALIZE, ops.LINALG})
_REFUSE_INTEGERS = frozenset(
    {ops.MEAN, ops.VARIANCE, ops.LENGTH, ops.SOFTMAX, ops.NORM, ops.NORMALIZE, ops.ATTENTION}
)
_REDUCTIONS = frozenset({
    ops.SUM, ops.MEAN, ops.CUMSUM, ops.REDUCE_MAX, ops.REDUCE_MIN, ops.VARIANCE, ops.LENGTH,
    ops.SOFTMAX, ops.LOG_SOFTMAX,
})  # fmt: skip
# A list of tensors is a natural argument for these.
_TAKE_LISTS = _REDUCTIONS - {ops.SOFTMAX, ops.LOG_SOFTMAX} | {ops.CONVERT, ops.CONCAT, ops.CALL}
_NEED_AXES = frozenset({ops.DENSE, ops.WRITE, ops.ATTENTION, ops.LINALG, ops.FFT})
_KEEP_INTEGERS = frozenset(
    {ops.MOVE, ops.SQUARE, ops.POWER, ops.ABS, ops.NEGATE, ops.MULTIPLY, ops.ADD, ops.SUBTRACT}
)
_LONGEST_CHAIN = 8


def of_argument(api: Api, role: str, positional: bool, has_axis: bool) -> Fact:
    """Return what a function or a layer demands of the argument in a role."""
    if role not in "xyz" or api.name.rpartition(".")[2] in _PASS_ANYTHING:
        return Fact.NONE
    if api.framework != TORCH:
        facts = Fact.NONE if api.op in _TAKE_LISTS or api.result == HALF_TYPE else Fact.OPERAND
        # `jax.numpy` takes no list, and a number has no axis.
        needs_axes = api.op in _NEED_AXES or (api.op in _REDUCTIONS and has_axis)
        needs_axes &= not api.name.endswith("fftn")
        return facts | (Fact.ARRAY if needs_axes and api.name.startswith("jax.") else Fact.NONE)
    # By keyword, a second operand may be a bias of None.
    if api.op in _TAKE_NUMBERS or not (role == "x" or (api.op in _PRODUCTS and positional)):
        return Fact.OPERAND
    return TENSOR | Fact.OPERAND | (of_first_operand(api) if role == "x" else Fact.NONE)


def of_first_operand(api: Api) -> Fact:
    """Return what a torch operation demands of the dtype of its first operand."""
    if api.framework != TORCH:
        return Fact.NONE
    if api.result == HALF_TYPE and api.op == ops.DENSE:
        return Fact.INEXACT | Fact.FEEDS_WEIGHTS
    return Fact.INEXACT if api.op in _REFUSE_INTEGERS else Fact.NONE


def demand(term: Term, facts: Fact, place: Place) -> None:
    """Record a demand, and pass on to its source what the operation between cannot supply."""
    for _ in range(_LONGEST_CHAIN):
        if not facts:
            return
        term.demands.append((facts, place))
        sources = {each for each in term.operands if not each.is_number}
        if len(sources) != 1 or term.api is None or term.asked or term.api.name == "[]":
            return
        passed = Fact.ARRAY if term.api.framework else TENSOR
        if term.op in _KEEP_INTEGERS and all(map(_is_integral, term.operands)):
            passed |= Fact.INEXACT
        elif term.op in (ops.CONVERT, ops.FILLED, ops.SELECT, ops.CONCAT, ops.CAST):
            return
        if "." in term.api.name[1:] and (
            term.op == ops.MOVE or not term.api.name.startswith("jax.")
        ):
            passed &= ~Fact.ARRAY  # It makes an array of a number or a list.
        facts, term = facts & passed, sources.pop()


def _is_integral(operand: Term) -> bool:
    return operand.kind is not Form.NUMBER
