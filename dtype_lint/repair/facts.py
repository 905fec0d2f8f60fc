"""Questions about one failing run, asked of its evidence and of the float32 run's."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from dtype_lint.frameworks import PACKAGES
from dtype_lint.frameworks.arrays import NO_FRAMEWORK, Framework
from dtype_lint.model import uses
from dtype_lint.model.halves import LARGEST
from dtype_lint.model.verdicts import Result, SourceLine
from dtype_lint.repair.evidence import LayerFacts, Observation, Observations, Seen
from dtype_lint.repair.syntax import Expression, Program, Statement

_UNSEEN = Seen()
_TENSORS = frozenset({Observation.HALF, Observation.WIDE})


@dataclass
class Facts:
    program: Program
    result: Result
    frames: tuple[
        SourceLine, ...
    ]  # Of the origin, innermost first, as lines of the original files.
    evidence: Observations
    float32: Observations

    def seen(self, expression: Expression) -> Seen:
        return self.evidence.seen.get(expression.number, _UNSEEN)

    def has(self, expression: Expression, *kinds: Observation) -> bool:
        return not self.seen(expression).kinds.isdisjoint(kinds)

    def last_was(self, expressions: Iterable[Expression], kind: Observation) -> list[Expression]:
        return [each for each in expressions if self.seen(each).kind is kind]

    def layer(self, call: Expression) -> LayerFacts | None:
        return self.seen(call.callee).layer if call.callee else None

    def float32_peak(self, expression: Expression) -> float:
        return self.float32.seen.get(expression.number, _UNSEEN).peak

    def is_real_in_float32(self, expression: Expression) -> bool:
        return self.float32.seen.get(expression.number, _UNSEEN).kinds == {Observation.WIDE}

    @property
    def limit(self) -> float:
        return LARGEST[self.result.dtype]

    def fits(self, expression: Expression) -> bool:
        return self.float32_peak(expression) <= self.limit

    def under_autocast(self, statement: Statement) -> bool:
        scope = self.evidence.scopes.get(statement.number)
        return scope is not None and scope.autocast

    @cached_property
    def ran(self) -> list[Expression]:
        """The expressions that ran, the most recent first."""
        known = self.program.expressions
        ran = [known[number] for number in self.evidence.seen if number in known]
        return sorted(ran, key=lambda each: -self.seen(each).last)

    @cached_property
    def blamed(self) -> list[Statement]:
        """The statements of the origin's stack that may be changed, innermost first."""
        found = (self.program.statement_at(*frame) for frame in self.frames)
        return list(dict.fromkeys(filter(None, found)))

    def framework(self, expression: Expression) -> Framework:
        """Name the framework of an expression's value, or else of the tensors near it."""
        statement = expression.statement
        near = (each for each in self.ran if each.statement.function is statement.function)
        for each in (expression, *expression.operands, *statement.expressions, *near, *self.ran):
            if framework := PACKAGES.get(self.seen(each).framework):
                return framework
        return NO_FRAMEWORK

    def half_dtype(self, statement: Statement, partners: Iterable[Expression] = ()) -> str | None:
        """Return source text that gives the half dtype there, and float32 in a float32 run."""
        scope = self.evidence.scopes.get(statement.number)
        arguments = (a.arg for a in ast.walk(statement.function.args) if isinstance(a, ast.arg))
        names = {
            *arguments,
            *(n.id for n in ast.walk(statement.function) if isinstance(n, ast.Name)),
        }
        known = [each for each in scope.dtypes if each.split(".")[0] in names] if scope else []
        own = [f"{each.text}.dtype" for each in (*partners, *statement.expressions)]
        own += [f"{each.text}.weight.dtype" for each in statement.expressions]
        # A name of this statement, though a branch or a comprehension hid it from the scope.
        plain = [
            f"{each.text}.dtype"
            for each in partners
            if isinstance(each.node, ast.Name) and self.seen(each).kinds == {Observation.HALF}
        ]
        preferred = [each for each in (*own, "self.compute_dtype", "self.dtype") if each in known]
        local = [each for each in reversed(known) if not each.startswith("self.")]
        found = [*plain, *preferred, *local, *known]
        if not (found and statement.expressions):
            return next(iter(found), None)
        at = statement.expressions[-1]
        # Another run may have token ids there, None, or nothing at all.
        is_quantized = uses.QUANTIZATION in statement.file.uses
        found = [each for each in found if not (is_quantized and ".weight." in each)]
        sure = statement.known.arrays
        return max(
            found,
            key=lambda each: (at.shows_floating(each), each.removesuffix(".dtype") in sure),
            default=None,
        )

    def upstream(
        self,
        starts: Iterable[Expression],
        kinds: frozenset[Observation] = _TENSORS,
        most: int = 200,
    ) -> list[Expression]:
        """Return the expressions whose values flow into `starts`, the nearest first."""
        found = list(dict.fromkeys(starts))
        known = set(found)
        for expression in found:
            if len(found) >= most:
                break
            made_by = map(self.program.expressions.get, sorted(self.seen(expression).producers))
            for each in (*expression.operands, *filter(None, made_by)):
                is_container = self.seen(each).framework and not self.has(each, *_TENSORS)
                if each not in known and (self.has(each, *kinds) or is_container):
                    known.add(each)
                    found.append(each)
        return found

    def feeding(self, statement: Statement, most: int) -> list[Statement]:
        """Return the statements that feed one, the nearest first."""
        tensors = [each for each in statement.expressions if self.has(each, *_TENSORS)]
        statements = dict.fromkeys(each.statement for each in self.upstream(tensors))
        return [each for each in statements if each is not statement][:most]

    def unfinished(self, statement: Statement) -> Iterator[Expression]:
        """Yield the operations whose operands were ready when the run raised, innermost first."""
        for expression in statement.expressions:
            parts = [*expression.operands, *filter(None, [expression.callee])]
            ready = max((self.seen(each).last for each in parts), default=0)
            if ready > self.seen(expression).last:
                yield expression

    def computes(self, expression: Expression) -> bool:
        """Tell whether it is arithmetic or a call that makes a tensor of its own."""
        is_operation = isinstance(expression.node, ast.Call | ast.BinOp)
        return is_operation and not self.seen(expression).producers - {expression.number}

    def leaving_range(self) -> list[Expression]:
        """Return the half-precision operations at which float32's values first get too large."""
        return [
            each
            for each in sorted(self.ran, key=lambda each: self.seen(each).first)
            if self.has(each, Observation.HALF) and self.computes(each) and not self.fits(each)
            if all(
                self.fits(operand) or self.has(operand, Observation.WIDE)
                for operand in each.operands
            )
        ]

    def departing(self, most: int) -> list[Statement]:
        """Return the first statements whose values are far from float32's."""
        times = {each: self.seen(each).departed or 0 for each in self.ran}
        first = sorted(filter(times.get, times), key=times.__getitem__)
        return list(dict.fromkeys(each.statement for each in first))[:most]
