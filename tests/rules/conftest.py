"""These tests share the benchmarks' harness, so that both judge a case in the same way."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "benchmarks"))
# The command of this environment, whether or not that is activated.
os.environ.setdefault(
    "DTYPE_LINT", shlex.quote(str(Path(sysconfig.get_path("scripts"), "dtype-lint")))
)
