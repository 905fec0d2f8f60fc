"""`python -m dtype_lint`."""

import sys

from dtype_lint.cli import main

if __name__ == "__main__":
    sys.exit(main())
