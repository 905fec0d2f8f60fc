"""Use a generated layer in every way that a safe fix promises to keep working."""

import importlib.util
import os
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

_RANDOM = np.random.default_rng(0)
X, Y = _RANDOM.uniform(-3, 3, (2, 4, 4))
MASK = np.triu(np.ones((4, 4), bool), 1)
MUST_BE_SHOWN = ("torchscript", "fx", "quantization")
HALF_USES = ("float16", "bfloat16", "autocast")


class Output(NamedTuple):
    dtype: str
    values: np.ndarray


def _data(dtype):
    return [each + 1j * each.T if "complex" in dtype else each for each in (X, Y)]


def _torch_uses(net_class):
    import torch

    def call(dtype, prepare=lambda net: net, second=lambda y: y, device="cpu"):
        torch.manual_seed(0)
        kind = getattr(torch, dtype)
        net = net_class().to(kind) if dtype != "int64" else net_class()
        x, y = (torch.tensor(each).to(device, kind) for each in _data(dtype))
        with torch.device(device), torch.no_grad():
            out = prepare(net.to(device))(x, second(y), torch.tensor(MASK))
        values = out.to(torch.complex128).numpy() if device == "cpu" else np.array(out.shape)
        return Output(str(out.dtype), values)

    def under_autocast(dtype):
        with torch.autocast("cpu", dtype=dtype):
            return call("float32")

    dtypes = ("float32", "float64", "int64", "complex64", "float16", "bfloat16")
    return {dtype: partial(call, dtype) for dtype in dtypes} | {
        "torchscript": partial(call, "float32", torch.jit.script),
        "fx": partial(call, "float32", torch.fx.symbolic_trace),
        "quantization": partial(call, "float32", torch.ao.quantization.quantize_dynamic),
        "meta": partial(call, "float32", device="meta"),
        "number": partial(call, "float32", second=lambda y: 1.5),
        "numpy": partial(call, "float32", second=lambda y: y.numpy()),
        "autocast float16": partial(under_autocast, torch.float16),
        "autocast bfloat16": partial(under_autocast, torch.bfloat16),
    }


def _tensorflow_uses(net_class):
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    import tensorflow as tf

    def call(dtype, prepare=lambda net: net, second=lambda y: y):
        policy = f"mixed_{dtype}" if "16" in dtype else dtype if "float" in dtype else "float32"
        x, y = (tf.cast(each, dtype) for each in _data(dtype))
        out = prepare(net_class(dtype=policy))(x, second(y), tf.constant(MASK))
        return Output(out.dtype.name, np.asarray(out).astype(complex))

    dtypes = ("float32", "float64", "int32", "complex64", "float16", "bfloat16")
    return {dtype: partial(call, dtype) for dtype in dtypes} | {
        "traced": partial(call, "float32", partial(tf.function, autograph=False)),
        "number": partial(call, "float32", second=lambda y: 1.5),
        "numpy": partial(call, "float32", second=lambda y: y.numpy()),
    }


def _jax_uses(net_class):
    import jax

    def call(dtype, prepare=lambda run: run, second=lambda y: y):
        with jax.enable_x64(dtype == "float64"):
            x, y = (jax.numpy.asarray(each).astype(dtype) for each in _data(dtype))
            net = net_class(dtype=jax.numpy.dtype(dtype if "float" in dtype else "float32"))
            run = prepare(partial(net.init_with_output, jax.random.key(0)))
            out, _ = run(x, second(y), jax.numpy.asarray(MASK))
            return Output(out.dtype.name, np.asarray(out).astype(complex))

    dtypes = ("float32", "float64", "int32", "complex64", "float16", "bfloat16")
    return {dtype: partial(call, dtype) for dtype in dtypes} | {
        "jit": partial(call, "float32", jax.jit),
        "number": partial(call, "float32", second=lambda y: 1.5),
        "numpy": partial(call, "float32", second=np.asarray),
    }


def _uses(framework, path, text):
    path.write_text(text)  # TorchScript reads the source.
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    make = {"torch": _torch_uses, "tensorflow": _tensorflow_uses, "jax": _jax_uses}[framework]
    return make(module.Net)


def _harm(use, old, run):
    try:
        new = run()
    except Exception as error:
        return f"raises {error!r}"
    finite = np.isfinite(old.values)
    if use.startswith(HALF_USES):
        if not finite.all():
            return ""  # It did not work.
        if not np.isfinite(new.values).all():
            return "is no longer finite"
    elif not np.array_equal(new.values[finite], old.values[finite]):
        return "gives other values"
    return f"gives {new.dtype}, not {old.dtype}" if new.dtype != old.dtype else ""


def harms(framework: str, before: str, after: str, shown: tuple[str, ...]) -> dict[str, str]:
    """Say, for each use that worked before, what has gone wrong with it, if anything."""
    warnings.simplefilter("ignore")
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        new = _uses(framework, Path(folder, "after.py"), after)
        for use, run in _uses(framework, Path(folder, "before.py"), before).items():
            if use in MUST_BE_SHOWN and use not in shown:
                continue
            try:
                old = run()
            except Exception:
                continue
            found[use] = _harm(use, old, new[use])
    return found
