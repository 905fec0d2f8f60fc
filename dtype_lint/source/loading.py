"""Open a path as a Python file or as a notebook."""

from dtype_lint.source.python import MAX_SOURCE_BYTES, PythonSource, Source, read_bytes

# Outputs make up most of a notebook. Its code has the same limit as a Python file.
MAX_NOTEBOOK_BYTES = 200_000_000


def is_notebook(path: str) -> bool:
    return path.lower().endswith(".ipynb")


def read_file(path: str) -> bytes:
    return read_bytes(path, MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_SOURCE_BYTES)


def load_source(path: str, data: bytes | None = None) -> Source:
    """Return the source at `path`, or `data` as if it stood there. Raises `SourceError`."""
    if data is None:
        data = read_file(path)
    if is_notebook(path):
        from dtype_lint.source.notebooks import Notebook

        return Notebook(path, data)
    return PythonSource(path, data)
