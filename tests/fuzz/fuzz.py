"""Fuzz one parser with atheris: python tests/fuzz/fuzz.py comments -max_total_time=60

Add what it finds to test_fuzz_findings.py.
"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["dtype_lint", "tokenize"]):
    from parser_properties import SEEDS


def main() -> None:
    check = {each.__name__: each for each in SEEDS}[sys.argv.pop(1)]
    corpus = Path(tempfile.mkdtemp(prefix="dtype-lint-corpus-"))
    for index, seed in enumerate(SEEDS[check]):
        (corpus / str(index)).write_bytes(seed)
    atheris.Setup([*sys.argv, "-max_len=400", str(corpus)], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
