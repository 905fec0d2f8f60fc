"""Check or rewrite many files, with the cache and the pool."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from dtype_lint.lint.engine import Action, Engine, FileJob, FileResult, NewContent
from dtype_lint.lint.settings import SettingsFinder
from dtype_lint.model.diagnostics import Diagnostic

Filter = Callable[[list[Diagnostic]], list[Diagnostic]]

# Each worker must have about this much source to earn its start-up and its own imports.
_BYTES_PER_PROCESS = 300_000
_MAX_ROUNDS = 5
_FEW_FILES = 8


class Writer(Protocol):
    def __call__(self, path: str, new: bytes, /, *, expected: bytes) -> None: ...


class LintRun(NamedTuple):
    """What remains to report, what was rewritten by path, and (path, text) warnings."""

    diagnostics: list[Diagnostic]
    rewrites: dict[str, NewContent]
    warnings: list[tuple[str, str]]


class Runner:
    """Works on absolute paths. `contents` stands in for files, which are then never written."""

    def __init__(
        self,
        finder: SettingsFinder,
        *,
        jobs: int | None = None,
        cache: bool = False,
        contents: dict[str, bytes] | None = None,
        with_edits: bool = False,
    ) -> None:
        self._finder = finder
        self._processes = jobs or _cores()
        self._contents = contents or {}
        self._use_cache = cache and not contents
        self._with_edits = with_edits

    def check(self, files: Sequence[str]) -> list[Diagnostic]:
        return [each for result in self._cached(files, "check") for each in result.diagnostics]

    def check_widely(self, files: Sequence[str]) -> list[Diagnostic]:
        """Return what the selected rules would report with any other settings."""
        jobs = [self._job(path, "check") for path in files]
        results = self._execute([job._replace(policy=job.policy.widest()) for job in jobs])
        return [each for result in results for each in result.diagnostics]

    def run(
        self,
        files: Sequence[str],
        action: Action,
        *,
        keep: Filter | None = None,
        write: Writer | None = None,
    ) -> LintRun:
        """Act on the diagnostics that `keep` returns. Without `write`, no file changes."""
        latest: dict[str, FileResult] = {}
        outcome = LintRun([], {}, [])
        pending = list(files)
        for remaining in reversed(range(_MAX_ROUNDS)):
            written = set()
            for result in self._act(pending, action if remaining else "check", keep):
                latest[result.path] = _commit(result, outcome, write)
                if write and latest[result.path].rewrite:
                    written.add(result.path)
            # Every file was checked against the old helpers, so that the order does not matter.
            pending = [p for p in files if not written.isdisjoint(latest[p].dependencies)]
            if not pending:
                break
        outcome.diagnostics.extend(each for path in files for each in latest[path].diagnostics)
        return outcome._replace(warnings=sorted(set(outcome.warnings)))

    def _act(self, files: Sequence[str], action: Action, keep: Filter | None) -> list[FileResult]:
        if action in ("find-unused", "remove-unused"):
            return self._execute([self._job(path, action) for path in files])
        if keep is None:  # Fixing can then start at once, instead of after a first check.
            return self._cached(files, action)
        known = self._cached(files, "check")
        kept = set(keep([each for result in known for each in result.diagnostics]))
        results, jobs = {}, []
        for result in known:
            shown = [each for each in result.diagnostics if each in kept]
            results[result.path] = result._replace(diagnostics=shown)
            if has_work(shown, action):
                excused = _spots(result.diagnostics) - _spots(shown)
                jobs.append(self._job(result.path, action)._replace(excused=excused))
        results.update((result.path, result) for result in self._execute(jobs))
        return list(results.values())

    def _cached(self, files: Sequence[str], action: Action) -> list[FileResult]:
        if not self._use_cache and len(files) <= _FEW_FILES and self._are_clean_anyhow(files):
            return [FileResult(path, []) for path in files]
        jobs = [self._job(path, action) for path in files]
        if not (self._use_cache and jobs):
            return self._execute(jobs)
        from dtype_lint.lint.cache import Cache

        cache = Cache()
        roots = {path: self._finder.for_file(path).root for path in files}
        results = {}
        for job in jobs:
            hit = cache.get(roots[job.path], job)
            if hit is not None and not has_work(hit.diagnostics, action):
                results[job.path] = hit
        missed = [job for job in jobs if job.path not in results]
        results.update((result.path, result) for result in self._execute(missed))
        fresh = [(roots[job.path], job, results[job.path]) for job in missed]
        cache.put_all([entry for entry in fresh if entry[2].rewrite is None])
        return [results[path] for path in files]

    def _are_clean_anyhow(self, files: Sequence[str]) -> bool:
        """With no cache, reading a project's set-ups costs far more than checking a few files."""
        engine = Engine()
        for path in files:
            settings = self._finder.for_file(path)
            job = FileJob(path, settings.policy, data=self._contents.get(path))
            if settings.projects.known(os.path.dirname(path)) or not engine.is_clean_anyhow(job):
                return False
        return True

    def _job(self, path: str, action: Action) -> FileJob:
        policy = self._finder.for_file(path).policy_for(path)
        job = FileJob(path, policy, action, self._contents.get(path), with_edits=self._with_edits)
        wraps = self._with_edits or action in ("fix", "fix-unsafe")
        return job._replace(line_length=self._finder.line_length(path)) if wraps else job

    def _execute(self, jobs: Sequence[FileJob]) -> list[FileResult]:
        processes = min(self._processes, len(jobs))
        if processes > 1:
            processes = min(processes, sum(_size(job.path) for job in jobs) // _BYTES_PER_PROCESS)
        if processes > 1:
            from dtype_lint.lint.pool import run_in_parallel

            return run_in_parallel(jobs, processes)
        engine = Engine()
        return [engine.run(job) for job in jobs]


def _commit(result: FileResult, outcome: LintRun, write: Writer | None) -> FileResult:
    """Record a result's rewrite, and return the result as it then stands."""
    outcome.warnings.extend((result.path, warning) for warning in result.warnings)
    rewrite = result.rewrite
    if rewrite is None:
        return result
    if write:
        from dtype_lint.source.writing import WriteError

        try:
            write(result.path, rewrite.new, expected=rewrite.old)
        except WriteError as error:
            outcome.warnings.append((result.path, f"not changed: {error}"))
            return result._replace(diagnostics=rewrite.diagnostics_before, rewrite=None)
    if earlier := outcome.rewrites.get(result.path):
        counts, unsafe = earlier.counts + rewrite.counts, earlier.unsafe or rewrite.unsafe
        rewrite = earlier._replace(new=rewrite.new, counts=counts, unsafe=unsafe)
    outcome.rewrites[result.path] = rewrite
    return result


def has_work(diagnostics: Sequence[Diagnostic], action: Action) -> bool:
    if action == "add-noqa":
        return bool(diagnostics)
    wanted = {"fix": ("safe",), "fix-unsafe": ("safe", "unsafe")}.get(action, ())
    return any(each.fix in wanted for each in diagnostics)


def _spots(diagnostics: Iterable[Diagnostic]) -> frozenset[tuple[str, int | None, int]]:
    return frozenset((each.code, each.cell, each.line) for each in diagnostics)


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return min(os.cpu_count() or 1, 60)  # Windows cannot wait for more.
