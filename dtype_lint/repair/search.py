"""Try candidates, follow the failure as it moves, and drop the edits that were not needed."""

import ast
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from dtype_lint.fixers import spelling
from dtype_lint.fixers.text import SourceText
from dtype_lint.model.phrases import percent
from dtype_lint.model.verdicts import SourceLine
from dtype_lint.repair import clashes, cures, overflows, sublayers
from dtype_lint.repair.evidence import Observation
from dtype_lint.repair.facts import Facts
from dtype_lint.repair.patching import Step
from dtype_lint.repair.syntax import uses_at
from dtype_lint.repair.trials import Bench, Steps, Trial
from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.linking import Linker

_RANKS = {"raises": 0, "non-finite": 1, "inaccurate": 2, "pass": 3}
_SWEEP = 6  # Candidates tried on wrong values before the best of them is followed.
_MOST_STEPS, _MOST_TRIALS = 60, 250
_CASTS_AFTER_WIDENING, _TRIES_PER_CAST = 8, 3
_NEAREST_LAYERS, _OTHER_LAYERS = 3, 12  # Tried before the search, and after one that edits much.
_MOST_RETRIED = 4
_MOST_REJECTED = 8  # Later patches that pass are variations, and are refused for the same reason.
_REAL_GAIN = 0.8  # An error has improved when it falls to this share.


@dataclass
class _State:
    trial: Trial
    candidates: Iterator[Steps]
    origins: frozenset[tuple[SourceLine, ...]]  # Of this failure and those before it.
    depth: int


@dataclass
class Search:
    """Finds steps, on top of `base`, that make one variant pass and that `accept` agrees to."""

    bench: Bench
    variant: Variant
    accept: Callable[[Steps], bool]
    base: Steps = ()
    attempts: list[tuple[Steps, str]] = field(default_factory=list)  # New steps, and what came.
    best: Trial | None = None
    _linker: Linker = field(default_factory=lambda: Linker(uses_at))
    _rejected: int = 0
    _tried: set[frozenset[object]] = field(default_factory=set)

    def run(self) -> Steps | None:
        root = self.best = self.bench.trial(self.base, self.variant, "finding the cause")
        if root is None or root.verdict == "pass":
            return self.base if root and self.accept(self.base) else None
        layers = map(tuple, sublayers.keras_layers_in_float32(root.facts))
        if root.verdict != "raises" and (steps := self._one_layer(root, layers, _NEAREST_LAYERS)):
            return steps
        steps = self._search(root)
        if steps is None or len(steps) > len(self.base) + 1:
            return self._one_layer(root, layers, _OTHER_LAYERS) or steps
        return steps

    def _one_layer(self, root: Trial, layers: Iterator[Steps], most: int) -> Steps | None:
        """In Keras, `dtype="float32"` on one layer is better than any number of casts."""
        for new in itertools.islice(layers, most):
            if not self.bench.has_time_to_spare():
                break
            trial = self._extend(root, new)
            if trial and trial.verdict == "pass" and self.accept(trial.steps):
                return trial.steps
        return None

    def _search(self, root: Trial) -> Steps | None:
        frontier = [self._state(root, None)]
        for turn in itertools.count(1):
            if (
                not frontier
                or len(self.attempts) >= _MOST_TRIALS
                or self._rejected >= _MOST_REJECTED
            ):
                break
            state = self._choose(frontier, turn)
            size = 1 if state.trial.verdict == "raises" else _SWEEP
            batch = list(itertools.islice(state.candidates, size))
            if not batch:
                frontier.remove(state)
            for new in batch:
                child = self._extend(state.trial, new)
                if child and child.verdict == "raises" and state.trial.verdict != "raises":
                    child = self._cast_back(child)
                if child and child.verdict == "pass":
                    if (steps := self._finish(child, root)) is not None:
                        return steps
                    self._rejected += 1
                elif child and _has_moved(child, state):
                    frontier.append(self._state(child, state))
                    self.best = max(self.best or root, child, key=_score)
        return None

    def _choose(self, frontier: list[_State], turn: int) -> _State:
        """Follow the best state, but go back now and then: a clamp is a gain, and a dead end."""
        wrong_values = [each for each in frontier if each.trial.verdict != "raises"]
        if wrong_values and turn % 2 == 0:
            return min(wrong_values, key=lambda each: each.depth)
        return max(frontier, key=lambda each: _score(each.trial))

    def _state(self, trial: Trial, parent: _State | None) -> _State:
        origins = frozenset({trial.facts.frames[:2], *(parent.origins if parent else ())})
        widened = parent is not None and parent.trial.verdict != "raises"
        depth = parent.depth + 1 if parent else 0
        return _State(trial, self._candidates(trial, widened), origins, depth)

    def _candidates(self, trial: Trial, widened: bool) -> Iterator[Steps]:
        facts = trial.facts
        if trial.verdict == "raises":
            static = self._static_fixes(facts, list(facts.frames[:1]))
            general = clashes.candidates(facts, widened=widened)
        else:
            suspects = overflows.suspects(facts)[:2]
            places = [
                *facts.frames[:1],
                *(SourceLine(s.file.path, s.node.lineno) for s in suspects),
            ]
            static, general = self._static_fixes(facts, places), overflows.candidates(facts)
        for steps in itertools.chain(() if widened else static, general):
            done = {step.edits for step in trial.steps}
            new = tuple({s.edits: s for s in steps if s.edits not in done}.values())
            key = frozenset((step.path, step.edits) for step in (*trial.steps, *new))
            if new and key not in self._tried and len(key) <= _MOST_STEPS:
                self._tried.add(key)
                yield new

    def _static_fixes(self, facts: Facts, places: list[SourceLine]) -> Iterator[list[Step]]:
        for place in dict.fromkeys(places):
            for finding in self._linker.concerning(place, facts.program.files, self.variant.dtype):
                if fix := finding.fix:
                    summary = fix.summary[:1].upper() + fix.summary[1:].rstrip(".")
                    sentence = f"{summary} (the fix for {finding.code})."
                    file = facts.program.files[finding.path]
                    edits = spelling.edits_of(fix, file.tree, SourceText(file.source.text))
                    yield [Step(finding.path, finding.line, edits, sentence, not fix.safe)]

    def _extend(self, parent: Trial, new: Steps) -> Trial | None:
        label = f"trial {len(self.attempts) + 1}, line {new[0].line}"
        child = self.bench.trial((*parent.steps, *new), self.variant, label, new)
        self.attempts.append((new, _outcome(child)))
        return child

    def _cast_back(self, trial: Trial) -> Trial:
        """A widened value flows on until it meets half precision: settle each such meeting."""
        for _ in range(_CASTS_AFTER_WIDENING):
            if trial.verdict != "raises":
                break
            tries = itertools.islice(self._candidates(trial, True), _TRIES_PER_CAST)
            children = filter(None, (self._extend(trial, new) for new in tries))
            further = next((each for each in children if _score(each) > _score(trial)), None)
            if further is None:
                break
            trial = further
        return trial

    def _finish(self, trial: Trial, root: Trial) -> Steps | None:
        trial = self._narrow_results(self._minimise(trial), root)
        return trial.steps if self.accept(trial.steps) else None

    def _minimise(self, trial: Trial) -> Trial:
        """Drop each step in turn. One may have been needed only by another that has gone."""
        pending = [each for each in trial.steps if each not in self.base and not each.narrows_back]
        kept: list[Step] = []
        while pending:
            step = pending.pop(0)
            rest = tuple(each for each in trial.steps if each is not step)
            smaller = self._passing(rest) if rest != self.base else None
            if smaller is None:
                kept.append(step)
            elif len(kept) <= _MOST_RETRIED:
                trial, pending, kept = smaller, pending + kept, []
            else:
                trial = smaller
        for step in [each for each in trial.steps if each.narrows_back]:
            rest = tuple(each for each in trial.steps if each is not step)
            statement = self.bench.program.statement_at(step.path, step.line)
            if all(self.bench.program.statement_at(s.path, s.line) is not statement for s in rest):
                trial = self._passing(rest) or trial
        return trial

    def _narrow_results(self, trial: Trial, root: Trial) -> Trial:
        """A function that returned half precision should still, wherever its result fits."""
        for value in sorted(trial.facts.ran, key=lambda each: trial.facts.seen(each).first):
            node, facts = value.statement.node, trial.facts
            if not isinstance(node, ast.Return) or node.value is None:
                continue
            was_half = root.facts.seen(value).kinds == {Observation.HALF}
            now_wide = facts.has(value, Observation.WIDE) and facts.fits(value)
            if value in value.file.among([node.value]) and was_half and now_wide:
                new = cures.narrow(facts, value, back=True)
                trial = (self._passing((*trial.steps, *new)) if new else None) or trial
        return trial

    def _passing(self, steps: Steps) -> Trial | None:
        if not self.bench.has_time_to_spare():  # A longer patch is better than none.
            return None
        trial = self.bench.trial(steps, self.variant, "making the patch small")
        return trial if trial and trial.verdict == "pass" else None


def _score(trial: Trial) -> tuple[int, int, float]:
    """More checks passed is better, then a milder verdict, then getting further or nearer."""
    facts = trial.facts
    within = facts.evidence.clock if trial.verdict == "raises" else -(facts.result.error or 0)
    if trial.verdict == "non-finite":
        within = len(trial.steps)
    return len(facts.result.checks), _RANKS[trial.verdict], within


def _has_moved(child: Trial, parent: _State) -> bool:
    old, new = parent.trial.facts.result, child.facts.result
    if child.verdict == "non-finite" and new.checks == old.checks:
        return old.verdict == "raises" or child.facts.frames[:2] not in parent.origins
    if child.verdict == old.verdict == "inaccurate" and new.checks == old.checks:
        return (new.error or 0) < _REAL_GAIN * (old.error or 0)
    return _score(child) > _score(parent.trial)


def _outcome(trial: Trial | None) -> str:
    if trial is None:
        return "changes float32, or does not run"
    error = trial.facts.result.error
    return trial.verdict if error is None else f"{trial.verdict}, {percent(error)} off"
