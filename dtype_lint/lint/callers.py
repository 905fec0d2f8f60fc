"""Report a helper's float32 in its own file too, where only a caller elsewhere shows the clash."""

from collections.abc import Iterator

from dtype_lint.analysis.domain.values import Dtype
from dtype_lint.analysis.graph import Graph
from dtype_lint.model.findings import Finding, Related
from dtype_lint.rules.support.clashes import BECOMES_FLOAT32
from dtype_lint.source.python import Source

CODES = ("MXP101", "MXP102")


def helpers(graph: Graph) -> set[str]:
    """Return the top-level functions that hand float32 of their own making to unseen callers."""
    found = (e for e in graph.outputs if e.dtype is Dtype.WIDE and e.origins)
    return {getattr(e.site.frame.node, "name", "") for e in found} & graph.module.bindings.keys()


def mirrored(finding: Finding, source: Source) -> Iterator[Finding]:
    """Yield a caller's finding as the helper's file shows it. The fix stays with the caller."""
    for end in finding.related:
        if (end.path, end.message) == (source.path, BECOMES_FLOAT32) and finding.level != "note":
            text = source.line(end.line).partition("  #")[0].rstrip()
            yield Finding(
                finding.code,
                "warning",
                "This makes float32, which meets half precision in a caller in another file and "
                f"raises; give them one dtype {finding.message[finding.message.rfind('[') :]}",
                source.path, end.line, len(text) - len(text.lstrip()) + 1, end.line, len(text) + 1,
                (Related(finding.path, finding.line, "meets half precision from here"),),
            )  # fmt: skip
