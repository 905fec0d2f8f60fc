"""Read the precision from YAML, JSON, TOML and launch scripts, with parsers that run nothing."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

from dtype_lint.model import trainers
from dtype_lint.model.trainers import OPEN, Options, Request
from dtype_lint.setups import clues
from dtype_lint.source.toml import parse_toml

_SHELL = (".sh", ".bash", ".sbatch", ".slurm")
SUFFIXES = (".yaml", ".yml", ".json", ".toml", *_SHELL)
_LARGEST = 1_000_000
_MOST_BRACKETS_IN_C = 3000  # libyaml's composer recurses, with no check of the stack.
_KEYS = r"\b([bf][fp]16|bfloat16|torch_autocast|(mixed_)?precision|(use_)?(deepspeed|fsdp))\b"
_CONCERNS_US = re.compile(r"(?i)[bf][fp]16|float16|deepspeed|fsdp|precision\W+(16|32|\$)")
_NAMES_ITS_LIBRARY = re.compile(r"distributed_type|accelerate launch|lightning|16-(mixed|true)")
_LIBRARIES = (trainers.ACCELERATE, trainers.TRAINER, trainers.LIGHTNING, trainers.DEEPSPEED)
_FREE_TEXT_KEYS = ("precision", "mixed_precision")


class Config(NamedTuple):
    requests: list[tuple[Request, int]]  # Each with its line.
    names_its_library: bool
    spelt_types: list[str]
    checkpoint_dtype: str
    problem: str  # Why it could not be read.


def config_from(row: list[Any]) -> Config:
    return Config([(Request(*each), line) for each, line in row[0]], *row[1:])


def read(path: str, data: bytes) -> Config | None:
    text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    if len(data) > _LARGEST or not (_CONCERNS_US.search(text) or '"model_type"' in text):
        return None
    try:
        groups = list(_commands(text) if path.endswith(_SHELL) else _tables(_load(path, text)))
    except (ValueError, RecursionError) as error:
        return Config([], False, [], "", " ".join(str(error).split())[:200])
    top = groups[0] if groups else {}
    if os.path.basename(path) == "config.json" and {"model_type", "_class_name"} & top.keys():
        saved = trainers.dtype_named([*top.get("dtype", ()), *top.get("torch_dtype", ()), ""][0])
        return Config([], False, [], saved, "")
    found = {each: _line(text, each) for options in groups for each in _requests(options)}
    is_named = bool(_NAMES_ITS_LIBRARY.search(text))
    return Config(list(found.items()), is_named, clues.spelt_types(text), "", "")


def _load(path: str, text: str) -> list[object]:
    if path.endswith(".json"):
        return [json.loads(text)]
    if path.endswith(".toml"):
        return [parse_toml(text.encode())]
    import yaml

    is_shallow = sum(map(text.count, ("[", "{", "- ", "? "))) < _MOST_BRACKETS_IN_C
    # A base loader makes strings, lists and dicts of every tag.
    loader = yaml.CBaseLoader if is_shallow and yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        return list(yaml.load_all(text, loader))
    except yaml.YAMLError as error:
        raise ValueError(error) from None


def _tables(documents: list[object]) -> Iterator[Options]:
    """Yield the settings of each mapping, with those of the mappings directly in it."""
    pending, seen = list(documents), set[int]()
    for value in pending:
        if isinstance(value, dict | list) and id(value) not in seen:
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
        else:
            continue
        if isinstance(value, dict):
            options = {str(key): [_word(each)] for key, each in value.items()}
            for section, inner in value.items():
                for key, each in inner.items() if isinstance(inner, dict) else ():
                    options[f"{section}.{key}"] = [_word(each)]
            is_section = any(isinstance(value.get(each), dict) for each in ("fp16", "bf16"))
            yield {k: v for k, v in options.items() if "." in k or not is_section}


def _word(value: object) -> str:
    if isinstance(value, dict):  # Such as the class of a strategy, and its arguments.
        return " ".join(each for each in value.values() if isinstance(each, str)).lower()
    return str(bool(value) if isinstance(value, list) else value).lower()


def _commands(text: str) -> Iterator[Options]:
    words = shlex.shlex(text.replace("\\\n", " "), posix=True, punctuation_chars=";&|\n")
    words.whitespace, words.whitespace_split = " \t", True
    command: list[str] = []
    for word in (*words, "\n"):
        if word.strip(";&|\n"):
            command += word.lower().split()  # Flags are often kept in one quoted variable.
        elif command:
            yield dict(_flags(command))
            command = []


def _flags(command: list[str]) -> Iterator[tuple[str, list[str]]]:
    for word, after in zip(command, [*command[1:], "--"], strict=True):
        name, has_value, value = re.sub(r"^\w+=\(?(?=--)", "", word).partition("=")
        if has_value or name.startswith("--"):
            value = value if has_value else "true" if after.startswith("-") else after
            key = name.lstrip("-+").rpartition(".")[2].replace("-", "_")
            yield key, [OPEN if value.startswith("$") else value]


def _requests(options: Options) -> Iterator[Request]:
    known = {
        key: [OPEN if word.startswith("$") else word for word in words]
        for key, words in options.items()
        if key not in _FREE_TEXT_KEYS or words[0][:1] in "$?" or trainers.dtype_named(words[0])
    }
    for library in _LIBRARIES:
        for request in trainers.requests(library, known):
            if request.dtype or (request.engine and library != trainers.DEEPSPEED):
                yield request


def _line(text: str, request: Request) -> int:
    """Return the first line that names the request's half type, or else any of our keys."""
    own = {"float16": r"\bfp16|(?<!b)(?<!bf)16", "bfloat16": "bf16|bfloat16"}.get(request.dtype, "")
    lines = [(n, e) for n, e in enumerate(text.split("\n"), 1) if not e.lstrip().startswith("#")]
    keyed = [(number, line) for number, line in lines if re.search(_KEYS, line)]
    return next((n for n, line in keyed if re.search(own, line)), keyed[0][0] if keyed else 1)
