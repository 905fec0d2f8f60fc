"""Find by their text the lines that are worth interpreting. Most files then need no parse."""

import re
from collections.abc import Iterable, Iterator

from dtype_lint.model import trainers

SETS_UP, USES = "sets-up", "uses"
LOADS = "loads"  # With no dtype, which matters since transformers 5.
HELPERS, IMPORTS = "helpers", "from "  # The second is followed by a module's last name.
_TENSOR_FUNCTION = re.compile(r"\ndef [a-z]")
_FUNCTION_IMPORT = re.compile(r"\nfrom (?:\w*\.)*(\w+) import (?:\([^)]*?|.*?)\b[a-z]")
_PASSES_DTYPE = re.compile(r"""dtype(?<!\wdtype)["']?\s*[=:]\s*(["']auto|args)""")
_MODEL = r"(?i:model|net|module|vae|coder|backbone|transformer|policy|pipe|llm|self)\w*"
_DTYPE = r"dtype|16|half|precision|\*\*|getattr"
# Arguments that are more than a device, or another value's dtype.
_CHOSEN = r"\((?!\S*(device|cpu|cuda)\S*\)|.*(?<!self)(?<!args)(?<!cfg)(?<!config)\.dtype\b)"

# A word, and a pattern that its line must also match.
_OF_SETUPS = {
    "autocast": r"^(?!.*(False|is_autocast|get_autocast))",
    "Accelerator(": "",
    "Trainer(": "",
    "Fabric(": "",
    "LightningCLI": "",
    "TrainingArguments(": "",
    "Config(": r"\b(SFT|Reward|\w*[DPR]PO|KTO|RLOO)Config\(",
    "deepspeed.initialize": "",
    "MixedPrecision": "",
    "set_default_": "set_default_(dtype|tensor_type)",
    "_policy(": r"set_(global|dtype)_policy",
    "set_floatx": "",
    ".backward()": "",
    ".half(": "",
    ".bfloat16(": "",
    "float16": r"^(?!.*(dtype [=!]=|dtype (not )?i[ns] |finfo|\bnp\.float16))(.*[(=]|.*,$)",
    "torch_dtype": r"torch_dtype(=|[\"']:)",
    ".register(": "Auto",
    ".to(": rf"^\s*([\w.]+|\))\.to{_CHOSEN}(.*({_DTYPE}).*\))?$"
    rf"|({_MODEL}|\b[A-Z]\w*\(.*\))\.to{_CHOSEN}",
    ".type(": rf"{_MODEL}\.type\(",
    "dtype=": r"\b[A-Z]\w*\(.*\bdtype=(args|cfg|opts?|FLAGS)\.|from_(pretrained|config)\(",
    "tree": r"tree[._]map\(.*(astype|cast)",
}
_OF_LOADS = {".from_pretrained(": r"^(?!.*(Tokenizer|Config|Processor|Extractor)\w*\.from_)"}
_CAST_APART = (
    r"^\s*(\)|[\w.]+\.\w+( = .*|\[.*\])?)"
    r"\.((half|float|bfloat16)\(\)|to\((.*(dtype|float|half).*\))?)$"
)
_OF_USES = {
    "jit": r"jit\.(script|trace|Script)|import.*\bjit\b|\bjit import",
    "to_torchscript": "",
    "fx": r"fx\.Tracer|_fx\(|\bfx import",
    "symbolic_trace": "",
    "create_feature_extractor": "",
    "export": r"(torch|onnx|export)\.(dynamo_)?export|import.*export",
    "quantiz": r"\bquantize_(dynamic|fx)|quantization(\.| import).*(conv|quant|prep)",
    "bit": r"4bit\(|8bitLt\(|load_in_[48]bit=",
    "nested_tensor": r"\bnested\b",
    "GradScaler": "",
    **dict.fromkeys(("isnan", "isinf", "isneginf", "isfinite", "nan_to_num"), ""),
    **dict.fromkeys((".half(", ".float(", ".bfloat16(", ".to("), _CAST_APART),
}
# These are words that any file of the project may have, and that say what it may be run with.
_SPELT = {
    "bfloat16": {"bfloat16": r"[.\"']bfloat16|: bfloat16", "bf16": r"[-\"' =]bf16\b"},
    "float16": {
        "float16": r"(?<!\bnp)(?<!numpy)[._\"' =]float16(?! +[a-z])",
        "fp16": r"[-\"'=.]fp16\b|: fp16",
        ".half": "",
    },
    trainers.ACCELERATE: {"accelerate": "import"},
    trainers.TRAINER: {"TrainingArguments": "", "trl": r"(from|import) trl\b"},
    trainers.LIGHTNING: {"lightning": "import"},
}
_NOT_CODE = re.compile(r"""\s*(#|>>>|\.\.\.|raise |class (?!.*jit)|f?"[^"]* \w+ \w+ \w+ )|.*`""")


def _lines(text: str, clues: dict[str, str]) -> Iterator[int]:
    """Yield where each line starts that has a clue outside its comment."""
    for word, pattern in clues.items():
        at = text.find(word)
        while at >= 0:
            start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
            end = len(text) if end < 0 else end
            line = text[max(start, at - 300) : min(end, at + 300)].partition("  #")[0].rstrip()
            if word in line and not _NOT_CODE.match(line) and re.search(pattern, line):
                yield start
            at = text.find(word, end)


def _has(text: str, clues: dict[str, str]) -> bool:
    return next(_lines(text, clues), None) is not None


def spelt_types(text: str) -> list[str]:
    return [each for each in ("bfloat16", "float16") if _has(text, _SPELT[each])]


def marks(text: str) -> list[str]:
    """Return the keys of `_SPELT` that a Python file has, and what it may be worth parsing for."""
    tables = _SPELT | {SETS_UP: _OF_SETUPS, USES: _OF_USES, LOADS: _OF_LOADS}
    found = [mark for mark, clues in tables.items() if _has(text, clues)]
    found += [HELPERS] * bool(
        _TENSOR_FUNCTION.search(text) and re.search(r"torch\.|jnp\.|tf\.", text)
    )
    if "def forward(" in text or "def call(" in text or "def __call__(" in text:
        found += sorted({IMPORTS + each for each in _FUNCTION_IMPORT.findall("\n" + text)})
    passes_dtype = LOADS in found and _PASSES_DTYPE.search(text)
    return [*found, SETS_UP] if passes_dtype else found


def calls(text: str, names: Iterable[str]) -> list[str]:
    return [each for each in names if _has(text, _calls_of([each]))]


def _calls_of(names: Iterable[str]) -> dict[str, str]:
    return {name: rf"^(?!\s*(def|from|import) ).*(\b{name}\(|(with |@){name}\b)" for name in names}


def lines_of_setups(text: str, helpers: Iterable[str]) -> set[int]:
    return _line_numbers(text, _OF_SETUPS | _OF_LOADS | _calls_of(helpers))


def lines_of_uses(text: str) -> set[int]:
    return _line_numbers(text, _OF_USES)


def _line_numbers(text: str, clues: dict[str, str]) -> set[int]:
    numbers, line, done = set(), 1, 0
    for start in sorted({*_lines(text, clues)}):
        line, done = line + text.count("\n", done, start), start
        numbers.add(line)
    return numbers
