"""A worker task: name the targets that a file defines."""

import inspect

from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import importing
from dtype_lint.runtime.failures import describe
from dtype_lint.runtime.jobs import Job, Loaded, Refused, Stage, Variant
from dtype_lint.runtime.preloading import repeatable_imports
from dtype_lint.verifier.worker.session import Send
from dtype_lint.verifier.worker.subjects import import_target, model_classes


def list_models(job: Job, send: Send) -> list[str] | None:
    importing.prepare(job)
    send(Stage("loading"))
    try:
        module = import_target(job)
    except (Exception, SystemExit) as error:
        reason = f"it cannot be imported: {describe(error)}"
        send(Refused(Result(job.target.text, "", None, "not-run", reason)))
        return None
    send(
        Loaded((Variant("float32", None),), "cpu", repeatable_imports(importing.framework_imports))
    )
    probe = vars(module).get("run")
    is_probe = inspect.isfunction(probe) and list(inspect.signature(probe).parameters) == ["dtype"]
    return model_classes(module) + (["run"] if is_probe else [])
