"""Turn an IPython cell into plain Python, line for line."""

import re

# Cell magics whose body runs as Python in the notebook's own namespace.
_PYTHON_CELL_MAGICS = frozenset({"capture", "debug", "memit", "prun", "time", "timeit"})
# Databricks names a cell's language with one `%`.
_CELL_MAGIC = re.compile(r"\s*(?:%%(\w*)|%(sql|md|sh|scala|r|fs)(?![\w.]))")
PROMPT = re.compile(r"(?:>>>|\.\.\.:?|In \[\d+\]:)(?: |$)")
_LINE_MAGIC = re.compile(
    r"""[%!?/,;]                                # %magic, !command, ?help, /call
      | [\w.*\[\]]+\?\??\s*$                    # object?
      | (?:cat|cd|conda|cp|env|ls|matplotlib|mkdir|mv|pip|rm|run
          |load_ext|time|timeit|pwd|history|man)
        [ ]+(?!(?:and|if|in|is|not|or)\b)(?:[\w~$"']|[-./]+[\w/]|\.\.|\*\.)  # a magic with no %
    """,
    re.VERBOSE,
)
_ASSIGNED_MAGIC = re.compile(r"""((?:[^=#'"]|'[^']*'|"[^"]*")+=)\s*[%!](?!=)""")
_TOKEN = re.compile(r"""\\.?|\"\"\"|'''|["'#()\[\]{}]""")


def prompts(lines: list[str]) -> list[str]:
    """Return what IPython strips from the start of each line of a pasted session."""
    first = next((line for line in lines if line.strip() and line.lstrip()[0] != "#"), "")
    if not (first.startswith((">>>", "In [")) and PROMPT.match(first)):
        return [""] * len(lines)
    found = (PROMPT.match(line, len(line) - len(line.lstrip())) for line in lines)
    return [each.string[: each.end()] if each else "" for each in found]


def python_lines(lines: list[str]) -> list[str]:
    """Return as many lines, with those that only IPython understands made harmless."""
    lines = [line[len(prompt) :] for line, prompt in zip(lines, prompts(lines), strict=True)]
    code = [line for line in lines if line.strip() and line.lstrip()[0] != "#"]
    for cell_magic in map(_CELL_MAGIC.match, code):
        if cell_magic is None:
            break
        if cell_magic[1] not in _PYTHON_CELL_MAGICS:
            return [""] * len(lines)
    result = []
    statement = _Statement()
    magic_continues = False
    for line in lines:
        stand_in = "" if magic_continues else None if statement.is_open else _stand_in(line)
        if stand_in is None:
            statement.read(line)
        magic_continues = stand_in is not None and line.endswith("\\")
        result.append(line if stand_in is None else stand_in)
    return result


def _stand_in(line: str) -> str | None:
    code = line.lstrip(" \t")
    indent = line[: len(line) - len(code)]
    if code.startswith("%%"):
        return ""
    if _LINE_MAGIC.match(code):
        return indent + "pass"
    if assigned := _ASSIGNED_MAGIC.match(code):
        return f"{indent}{assigned[1]} get_ipython()"
    return None


class _Statement:
    """Tracks whether the next line continues a statement, where `%` and `!=` are operators."""

    def __init__(self) -> None:
        self._depth = 0
        self._quote = ""
        self._backslash = False

    @property
    def is_open(self) -> bool:
        return bool(self._depth or self._quote or self._backslash)

    def read(self, line: str) -> None:
        self._backslash = False
        position = 0
        while match := _TOKEN.search(line, position):
            token, position = match[0], match.end()
            if token[0] == "\\":
                self._backslash = token == "\\"
            elif self._quote:
                if token.startswith(self._quote):
                    position = match.start() + len(self._quote)
                    self._quote = ""
            elif token == "#":
                break
            elif token[0] in "\"'":
                self._quote = token
            else:
                self._depth = max(self._depth + (1 if token in "([{" else -1), 0)
        if len(self._quote) == 1 and not self._backslash:
            self._quote = ""
