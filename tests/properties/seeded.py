"""Hypothesis settings that give the same examples on every run and every machine."""

from hypothesis import HealthCheck, settings


def seeded(examples: int) -> settings:
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        # Slowness depends on the machine's load, and must not fail a test.
        suppress_health_check=[HealthCheck.too_slow],
    )
