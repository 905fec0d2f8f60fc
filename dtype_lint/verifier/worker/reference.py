"""A worker task: set a target up, and keep its float32 results."""

from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import engines, importing
from dtype_lint.runtime.failures import (
    CannotRun,
    WrongFlag,
    describe,
    is_out_of_memory,
    origin_of,
    spoils_cuda,
)
from dtype_lint.runtime.jobs import (
    Again,
    Compared,
    Imported,
    Inferred,
    Job,
    Loaded,
    Refused,
    Stage,
    Variant,
)
from dtype_lint.runtime.preloading import repeatable_imports
from dtype_lint.verifier.worker.comparison import float32_change
from dtype_lint.verifier.worker.results import Arrays, collect
from dtype_lint.verifier.worker.session import Folder, Reference, Send, prepare
from dtype_lint.verifier.worker.subjects import load_subject
from dtype_lint.verifier.worker.subjects.base import (
    FLOAT32,
    PROBE,
    Check,
    Saved,
    StartAgain,
    Subject,
)


def run_float32(job: Job, send: Send) -> None:
    """Sends `Loaded` once there is something to compare with."""
    prepare(job, send)
    folder, doing, finished = Folder(job.reference), "it cannot be loaded: ", 0
    try:
        saved = folder.load("setup")
        subject = load_subject(job, saved)
        checks = subject.checks = saved.checks if saved else _chosen(subject, job.options.checks)
        if saved is None:
            folder.save("setup", Saved(checks, subject.init, subject.inputs, subject.state()))
            if subject.runs_to_set_up:  # The reference starts as fresh as half precision will.
                send(Inferred(repeatable_imports(importing.framework_imports)))
                return
        doing = "it fails in float32: "
        for check in checks:
            send(Stage(f"{check.name} in float32"))
            folder.save(check.name, _later(subject, check) if finished else _first(subject, check))
            finished += 1
            imports = repeatable_imports(importing.framework_imports)
            send(Loaded(_variants(subject, job), engines.device_used(), imports))
        if job.compare_float32 is not None:
            before = _flattened(Folder(job.compare_float32), checks)
            send(Compared(float32_change(_flattened(folder, checks), before)))
    except StartAgain as again:
        send(Again(again.setup))
    except (Exception, SystemExit) as error:
        if finished or is_out_of_memory(error):
            doing = f"{checks[finished].name} in float32: " if finished else "memory ran out: "
        plain = isinstance(error, CannotRun | ModuleNotFoundError)
        reason = describe(error) if plain else doing + describe(error)
        if job.setup.probe_failure and not finished:
            reason = f"as a probe, it fails in float32: {job.setup.probe_failure}; {reason}"
        result = Result(job.target.text, "", None, "not-run", reason, origin=origin_of(error))
        send(Refused(result, isinstance(error, WrongFlag)))
    finally:
        send(Imported(importing.imported_files()))


def _chosen(subject: Subject, wanted: tuple[str, ...] | None) -> tuple[Check, ...]:
    checks = tuple(c for c in subject.checks if wanted is None or c == PROBE or c.group in wanted)
    if not checks:
        offered = ",".join(dict.fromkeys(each.group for each in subject.checks))
        raise CannotRun(f"none of those checks applies to it; use --checks {offered}")
    return checks


def _variants(subject: Subject, job: Job) -> tuple[Variant, ...]:
    modes: tuple[str | None, ...] = (None,)
    if subject.modes:  # A class has no loader, so to load it is to cast it.
        usual = subject.modes[0]
        stated = [usual if each == "cast" else each for each in job.options.project_modes]
        wanted = job.options.modes or stated or [usual]
        modes = tuple(dict.fromkeys(each if each in subject.modes else "cast" for each in wanted))
    return tuple(Variant(dtype, mode) for dtype in job.options.dtypes for mode in modes)


def _first(subject: Subject, check: Check) -> Reference:
    """Only the first check has to work in float32."""
    engines.seed()
    try:
        raw = subject.run(check, FLOAT32, 1.0)
        subject.first_run_ended(raw, None)
        found = collect(raw)
    except Exception as error:
        subject.first_run_ended(None, error)
        raise
    if not found.arrays:
        unread = "".join(f", only a {kind}" for kind in list(found.unreadable.values())[:1])
        raise CannotRun(f"it returned no tensors, numbers or text to compare{unread}")
    return Reference(found.arrays, subject.learnt, bool(found.halves))


def _later(subject: Subject, check: Check) -> Reference:
    engines.seed()
    try:
        return Reference(collect(subject.run(check, FLOAT32, 1.0)).arrays, subject.learnt)
    except (Exception, SystemExit) as error:
        if is_out_of_memory(error) or spoils_cuda(error):
            raise
        return Reference({}, {}, failure=describe(error))


def _flattened(folder: Folder, checks: tuple[Check, ...]) -> Arrays:
    saved = {check.name: folder.load(check.name) for check in checks}
    return {f"{c}: {n}": a for c, each in saved.items() if each for n, a in each.arrays.items()}
