"""What must be true of an expression in every run that works.

The analysis says what may happen, and guesses from names. That is enough to report a hazard, but
not to rewrite code. This package reads one function, knows nothing of its callers, and concludes
only what its own operations force: `x` is a tensor because `torch.bmm` takes nothing else.
"""
