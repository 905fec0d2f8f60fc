"""The flags that `verify` and `repair` share."""

import argparse
from collections.abc import Sequence
from typing import Any

from dtype_lint.lint.verify_targets import ConfiguredTarget
from dtype_lint.model.errors import UsageError
from dtype_lint.model.targets import Options, Target, parse_target, split_choices
from dtype_lint.verifier.commands.records import Settings

TARGET_HELP = """\
A TARGET is one of:
  probe.py[:function]   a function, `run` by default, that takes the name of a dtype,
                        sets up that precision itself, and returns tensors or arrays
  model.py:Class        a torch, Keras, Flax, Equinox or Haiku model, or a function that
  package.module:Class  builds one, which is built and called with inferred arguments
  hf:NAME_OR_FOLDER     a transformers checkpoint

This command EXECUTES the target's code, with your permissions."""
_ONLY_FOR_TARGETS = (
    "device",
    "mode",
    "checks",
    "init",
    "input",
    "weights",
    "timeout",
    "max_memory",
    "report",
)


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    defaults = Options()
    add = parser.add_argument
    add(
        "--dtype",
        help="float16 (default), bfloat16, or both with a comma; for a command, one to forecast",
    )
    add("--eager", action="store_true", help="run a command's compiled functions op by op")
    add("--device", help="auto (default: CUDA if it is there), cpu or cuda")
    add(
        "--mode",
        help="for torch: loaded (a checkpoint's default), cast (a class's) or autocast; "
        "several with commas",
    )
    add("--checks", help="any of forward,backward,training,generate (default: all that apply)")
    add(
        "--tolerance",
        type=float,
        help=f"the largest relative error that passes (default: {defaults.tolerance})",
    )
    add(
        "--init",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a constructor argument, as a Python expression: 'width=64, heads=4'",
    )
    add(
        "--input",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an input: 'x=float[2,8,64]', 'ids=int[2,8]', 'mask=bool[2,8]', 'x=batch.npy', "
        "or for a checkpoint \"text='Hello'\"",
    )
    add("--weights", metavar="FILE", help="real weights for a class, in place of random ones")
    add(
        "--timeout",
        type=float,
        metavar="SECONDS",
        help=f"the limit for loading the target, and for each run (default: {defaults.timeout:g})",
    )
    add(
        "--max-memory",
        metavar="LIMITS",
        help="spread a checkpoint over devices, and then the disk: '0=20GiB,cpu=60GiB'",
    )
    add("--report", metavar="FILE.html", help="also write a page with a plot of every layer")


def command_settings(flags: argparse.Namespace) -> Settings:
    for name in _ONLY_FOR_TARGETS:
        if getattr(flags, name) not in (None, []):
            flag = name.replace("_", "-")
            raise UsageError(f"--{flag} is for a TARGET; a command sets its own run up")
    options = Options(**_given(flags))
    if flags.dtype is not None and options.dtypes[1:]:
        raise UsageError("with a command, --dtype names the one half type to forecast")
    forecast = None if flags.dtype is None else options.dtypes[0]
    return Settings(tolerance=options.tolerance, forecast=forecast, eager=flags.eager)


def given_options(flags: argparse.Namespace) -> dict[str, Any]:
    """Return the fields of `Options` that the command line sets."""
    if flags.eager:
        raise UsageError("--eager is for a command: --eager -- python serve.py")
    return _given(flags)


def _given(flags: argparse.Namespace) -> dict[str, Any]:
    lists = {"dtypes": flags.dtype, "modes": flags.mode, "checks": flags.checks}
    given: dict[str, Any] = {k: split_choices(v) for k, v in lists.items() if v is not None}
    for name in ("device", "tolerance", "timeout", "weights", "max_memory"):
        given |= {} if getattr(flags, name) is None else {name: getattr(flags, name)}
    given |= {k: tuple(v) for k, v in (("init", flags.init), ("inputs", flags.input)) if v}
    Options(**given)  # A wrong flag is reported before a wrong target.
    return given


def with_options(
    names: Sequence[str], configured: Sequence[ConfiguredTarget], given: dict[str, Any]
) -> list[tuple[Target, Options]]:
    """Give each target, or else each configured one, its settings. The flags override them."""
    entries = [] if names else list(configured)
    for name in names:
        same = [each._replace(text=name) for each in configured if _is_same(each.text, name)]
        entries += same or [ConfiguredTarget(name)]
    return [(parse_target(each.text), each.options({}, given)) for each in dict.fromkeys(entries)]


def _is_same(first: str, second: str) -> bool:
    try:
        one, other = parse_target(first), parse_target(second)
    except UsageError:
        return False
    return (one.source, one.name or "run") == (other.source, other.name or "run")
