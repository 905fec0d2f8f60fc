"""Weights are updated inside an autocast block, which goes on using its old copies of them.

## Why

Autocast casts each weight once, and keeps the copy until its outermost block ends. If the training
loop is inside the block, every forward pass sees the first weights, and the loss never moves.

Quiet on: a block that ends with each step, and `cache_enabled=False`.

## Example

```diff
-with torch.autocast(args.device, dtype=torch.bfloat16, enabled=args.bf16):
+with torch.autocast(args.device, dtype=torch.bfloat16, enabled=args.bf16, cache_enabled=False):
     for _ in range(args.steps):
```

## Fix

The cache is turned off. Safe: it changes only which copy of a weight is read. Better still, put
only the forward pass and the loss in the block.
"""

from collections.abc import Iterator
from functools import partial

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.events import Trace
from dtype_lint.analysis.domain.frames import Region
from dtype_lint.analysis.graph import Graph
from dtype_lint.frameworks.training import Act
from dtype_lint.model.modes import Mode
from dtype_lint.rules.support import traces
from dtype_lint.rules.support.hazard import Hazard, Rule, place
from dtype_lint.rules.support.rewrite import Attempt, Rewrite, Unfixable

RULE = Rule("MXP505", "error", "Weights are updated inside an autocast block", Mode.AUTOCAST)


def check(graph: Graph) -> Iterator[Hazard]:
    for trace in graph.traces:
        for before, step, after in traces.each(trace, Act.STEP, Act.SCALER_STEP):
            region = step.region
            if (
                region is None
                or not region.is_cached
                or graph.module.spells("clear_autocast_cache")
            ):
                continue
            earlier, later = (_models_run(part, region) for part in (before, after))
            if not (step.repeats_in_region or earlier & later):
                continue
            message = (
                "Autocast keeps its half copies of the weights until the block ends, so later "
                "forward passes never see this update; put only the forward pass in the block"
            )
            ends = (place(region.call, region.site, "the block begins here"),)
            fix = Attempt(graph, "Turn the cache off", partial(_turn_off, region=region))
            yield Hazard(None, message, ends, fix, region.possible, step.node)


def _models_run(events: Trace, region: Region) -> set[str]:
    """In this very run of the block: each has a site of its own."""
    inside = (e for e in traces.of_kind(events, Act.FORWARD) if e.region == region)
    return {heuristics.callee_name(e.node) for e in inside if e.site.frame is region.site.frame}


def _turn_off(rewrite: Rewrite, region: Region) -> None:
    if not region.is_torchs:
        raise Unfixable
    rewrite.keyword(region.call, region.site, "cache_enabled", "False")
