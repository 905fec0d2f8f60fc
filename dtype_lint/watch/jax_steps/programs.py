"""What a jaxpr says about a training step: whether it is one, and what its results are."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dtype_lint.model.halves import HALVES, half_share
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.runtime.arrays import dtype_name
from dtype_lint.runtime.twins.jaxprs import equations_of, inner_equations, matmul_work
from dtype_lint.watch.sites import is_library_path


class Program(NamedTuple):
    jaxpr: Any
    dtype: str | None
    forward: frozenset[int]  # Results of the differentiated function itself, such as the loss.
    line: SourceLine | None  # Where the gradient is taken.
    half_share: float | None = None
    is_guarded: bool = False  # It tests for finite values itself, and so may refuse an update.

    @staticmethod
    def of_gradient() -> "Program":
        """Stand for a gradient that is not compiled, and so has no jaxpr."""
        return Program(None, None, frozenset(), None)

    def line_of_result(self, index: int) -> SourceLine | None:
        wanted = self.jaxpr.jaxpr.outvars[index]
        makers = (eqn for eqn in self.jaxpr.eqns if any(each is wanted for each in eqn.outvars))
        return next((line for eqn in makers for line in lines_of(eqn)), None)


def read_program(closed: Any) -> Program | None:
    """Return None if it takes no gradient."""
    equations = list(equations_of(closed.jaxpr))
    backward = next(filter(_is_backward, equations), None)
    if backward is None:
        return None
    dtypes = {dtype_name(getattr(v.aval, "dtype", "")) for eqn in equations for v in eqn.outvars}
    half = next((each for each in HALVES if each in dtypes), None)
    line = _gradient_line(equations, lines_of(backward))
    forward, share = _forward_results(closed.jaxpr), half_share(matmul_work(closed.jaxpr))
    return Program(closed, half, forward, line, share, _is_guarded(closed.jaxpr))


def _is_guarded(jaxpr: Any) -> bool:
    """A softmax tests its maximum too, but that is inside the differentiated function."""
    outside = [each for each in jaxpr.eqns if not _is_differentiated(each)]
    inner = (each for equation in outside for each in inner_equations(equation))
    tests = (each for each in (*outside, *inner) if each.primitive.name == "is_finite")
    return not all(map(_is_differentiated, tests))


def lines_of(equation: Any) -> list[SourceLine]:
    """Return the script's lines that made an equation, innermost first."""
    frames = getattr(equation.source_info.traceback, "frames", ())
    return [SourceLine(f.file_name, f.line_num) for f in frames if not is_library_path(f.file_name)]


def _gradient_line(equations: list[Any], lines: list[SourceLine]) -> SourceLine | None:
    """Return the innermost line that is outside the differentiated function."""
    for equation in filter(_is_differentiated, equations):
        frames = list(getattr(equation.source_info.traceback, "frames", ()))
        starts = [i for i, f in enumerate(frames) if "value_and_grad_f" in f.function_name]
        for frame in frames[starts[-1] :] if starts else ():
            if not is_library_path(frame.file_name):
                return SourceLine(frame.file_name, frame.line_num)
    return lines[0] if lines else None


def _is_backward(equation: Any) -> bool:
    return "transpose(" in str(equation.source_info.name_stack)


def _is_differentiated(equation: Any) -> bool:
    return "jvp(" in str(equation.source_info.name_stack)


def _forward_results(jaxpr: Any) -> frozenset[int]:
    forward: set[int] = set()
    backward: set[int] = set()
    smooth = set(_floats(jaxpr.invars))  # An accuracy is not, as it comes from an argmax.
    for equation in jaxpr.eqns:
        inputs = set(map(id, equation.invars))
        smooth.update(_floats(equation.outvars) if inputs & smooth else ())
        if inputs & backward or any(map(_is_backward, (equation, *inner_equations(equation)))):
            backward.update(map(id, equation.outvars))
        elif inputs & forward or _is_differentiated(equation):
            forward.update(map(id, equation.outvars))
    forward &= smooth
    return frozenset(index for index, each in enumerate(jaxpr.outvars) if id(each) in forward)


def _floats(variables: Any) -> Iterator[int]:
    return (id(each) for each in variables if "float" in str(getattr(each.aval, "dtype", "")))
