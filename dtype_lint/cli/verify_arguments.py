"""The flags that `verify` and `repair` share."""

import argparse

from dtype_lint.model.targets import Options, split_choices

TARGET_HELP = """\
A TARGET is one of:
  probe.py[:function]   a function, `run` by default, that takes the name of a dtype,
                        sets up that precision itself, and returns tensors or arrays
  model.py:Class        a torch module, Keras layer or Flax module, which is built and
  package.module:Class  called with inferred arguments
  hf:NAME_OR_FOLDER     a transformers checkpoint

This command EXECUTES the target's code, with your permissions."""


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    defaults = Options()
    add = parser.add_argument
    add("--dtype", default="float16", help="float16 (default), bfloat16, or both with a comma")
    add("--device", default="auto", help="auto (default: CUDA if it is there), cpu or cuda")
    add(
        "--mode", default="cast", help="for torch classes and checkpoints: cast (default), autocast"
    )
    add(
        "--tolerance",
        type=float,
        default=defaults.tolerance,
        help="the largest relative L2 error that passes (default: %(default)s)",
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
        default=defaults.timeout,
        metavar="SECONDS",
        help="the limit for loading the target, and for each run of it (default: %(default)g)",
    )
    add("--report", metavar="FILE.html", help="also write a page with a plot of every layer")


def run_options(flags: argparse.Namespace) -> Options:
    return Options(
        dtypes=split_choices(flags.dtype),
        modes=split_choices(flags.mode),
        device=flags.device,
        tolerance=flags.tolerance,
        timeout=flags.timeout,
        init=tuple(flags.init),
        inputs=tuple(flags.input),
        weights=flags.weights,
    )
