"""Word an exception that cost one file or one fix."""

import os

from dtype_lint.source.python import SourceError


def explain_failure(error: Exception) -> str:
    """Name the limit that was reached, or describe a bug of ours well enough for a report."""
    if isinstance(error, SourceError):
        return str(error)
    if isinstance(error, RecursionError):
        return "the code is nested past the limit of the analysis"
    if isinstance(error, MemoryError):
        return "there was not enough memory to analyse the file"
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    where = ""
    if trace is not None:
        where = f" at {os.path.basename(trace.tb_frame.f_code.co_filename)}:{trace.tb_lineno}"
    detail = " ".join(str(error).split())[:200]
    return (
        f"internal error in dtype-lint, please report it: {type(error).__name__}{where}: {detail}"
    )
