"""Run each transformers architecture, shrunken and with random weights, in float32 and float16.

Writes one JSON line per architecture. Each runs in a forked process of its own, so a crash or a
hang loses only that one, and no result depends on what ran before. Nothing is downloaded.
"""

from __future__ import annotations

import argparse
import gc
import hashlib
import importlib
import inspect
import json
import multiprocessing
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Arrays = list[np.ndarray]
Record = dict[str, Any]
Steps = Callable[["Case", bool], Iterator[Arrays]]  # yields eval outputs, then training results

TOLERANCE = 0.05
TIMEOUT_SECONDS = 120


@dataclass
class Case:
    build: Callable[..., Any]
    inputs: dict[str, np.ndarray]
    weights: Arrays = field(default_factory=list)  # Keras: kept from the float32 run


def shrink(cls: Any, overrides: Record, sizes: Record) -> Record:
    """Choose config arguments with small sizes and dropout on, matching attributes by name."""
    default = cls(**deepcopy(overrides))  # some configs mutate their arguments
    kwargs = deepcopy(overrides)
    for key in inspect.signature(cls).parameters:
        value = getattr(default, key, None)
        small = next((size for name, size in sizes.items() if re.fullmatch(name, key)), None)
        if hasattr(value, "to_dict"):
            kwargs[key] = shrink(type(value), overrides.get(key, {}), sizes)
        elif key in overrides or small is None or isinstance(value, bool):
            continue
        elif isinstance(value, list | tuple):
            kwargs[key] = [small] * len(value)
        elif isinstance(value, int | float):
            kwargs[key] = small if isinstance(small, float) else min(value, small)
    return kwargs


def make_input(kind: str | int, *shape: int) -> np.ndarray:
    """Make a fixed batch of two: "float", "unit", "mask" (one row padded) or ids below `kind`."""
    rng, shape = np.random.RandomState(sum(shape)), (2, *shape)
    if kind == "mask":
        mask = np.ones(shape, np.int64)
        mask[1, ..., shape[-1] * 2 // 3 :] = 0
        return mask
    if isinstance(kind, int):
        return rng.randint(8 if kind > 16 else 0, kind, shape)  # low ids are special tokens
    values = rng.uniform(size=shape) if kind == "unit" else rng.normal(size=shape)
    return values.astype(np.float16).astype(np.float32)


def make_weight(index: int, initial: np.ndarray, fan_in: int) -> np.ndarray:
    """Draw a weight, exact in float16, that keeps activations near one and no branch at zero."""
    noise = np.random.RandomState(index).normal(size=initial.shape)
    weight = noise / np.sqrt(fan_in) if initial.squeeze().ndim > 1 else initial + noise / 10
    return np.asarray(weight).astype(np.float16).astype(np.float32)


def leaves(output: Any) -> Iterator[Any]:
    """Yield the floating-point tensors of a nested model output."""
    if isinstance(output, Mapping | list | tuple):
        for item in output.values() if isinstance(output, Mapping) else output:
            yield from leaves(item)
    elif hasattr(output, "shape") and "float" in str(output.dtype):
        yield output


def torch_steps(case: Case, half: bool) -> Iterator[Arrays]:
    """Run an eval forward pass, then a training forward and backward pass."""
    import torch

    torch.manual_seed(0)
    dtypes = {"f": torch.float16 if half else torch.float32, "i": torch.int64}
    model = case.build()
    for index, weight in enumerate(p for p in model.parameters() if p.requires_grad):
        drawn = make_weight(index, weight.detach().numpy(), int(np.prod(weight.shape[1:])))
        weight.data.copy_(torch.from_numpy(drawn))
    model = model.half() if half else model
    for training in (False, True):
        torch.manual_seed(0)
        np.random.seed(0)  # SpecAugment draws its masks with NumPy
        inputs = {k: torch.tensor(v, dtype=dtypes[v.dtype.kind]) for k, v in case.inputs.items()}
        with torch.set_grad_enabled(training):
            results = [t.float() for t in leaves(model.train(training)(**inputs))]
        if training:
            sum(torch.sin(t).mean() for t in results).backward()
            results += [p.grad.float() for p in model.parameters() if p.grad is not None]
        yield [t.detach().numpy().copy() for t in results]


def tf_steps(case: Case, half: bool) -> Iterator[Arrays]:
    """Run the same two steps: eagerly in float32, under `tf.function` in mixed_float16."""
    import tensorflow as tf
    import tf_keras as keras

    tf.debugging.disable_traceback_filtering()
    keras.mixed_precision.set_global_policy("mixed_float16" if half else "float32")
    keras.utils.set_random_seed(0)
    model = case.build()
    inputs = {k: tf.constant(v, v.dtype.name.replace("64", "32")) for k, v in case.inputs.items()}

    def forward(batch: Record, training: bool = False) -> list[Any]:
        return [tf.cast(t, tf.float32) for t in leaves(model(batch, training=training))]

    def train(batch: Record) -> list[Any]:
        with tf.GradientTape() as tape:
            outputs = forward(batch, True)
            loss = tf.add_n([tf.reduce_mean(tf.sin(t)) for t in outputs])
        gradients = tape.gradient(loss, model.trainable_variables)
        return outputs + [tf.convert_to_tensor(g) for g in gradients if g is not None]

    steps = [tf.function(step) if half else step for step in (forward, train)]
    steps[0](inputs)  # creates the variables
    if not case.weights:
        for index, weight in enumerate(model.trainable_variables):
            weight.assign(make_weight(index, weight.numpy(), int(np.prod(weight.shape[:-1]))))
        case.weights = model.get_weights()
    model.set_weights(case.weights)
    for step in steps:
        yield [np.asarray(t) for t in step(inputs)]


@contextmanager
def traced(root: Path, folder: str, executed: dict[str, set[int]]) -> Iterator[None]:
    """Collect the lines executed in files under `root / folder`."""
    prefix = f"{root / folder}{os.sep}"

    def trace(frame: Any, event: str, _: Any) -> Any:
        path = frame.f_code.co_filename
        if not path.startswith(prefix):
            return None
        if event == "line":
            executed.setdefault(path[len(str(root)) + 1 :], set()).add(frame.f_lineno)
        return trace

    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(None)


def describe(error: Exception, package: Path) -> Record:
    """Find the deepest frame inside the package. AutoGraph reports its frames as text."""
    frames = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
    frames += re.findall(r'File "([^"]+)", line (\d+)', str(error))
    prefix = f"{package.parent}{os.sep}"
    inside = [f"{p}:{n}".removeprefix(prefix) for p, n in frames if Path(p).is_relative_to(package)]
    text = f"{type(error).__name__}: {error}"
    text = re.split(r"\n\s*(?=\w+Error: )", text)[-1]  # Keras and AutoGraph wrap the cause
    text = re.sub(r"Detected at node .*?\n\n(?=\S)|Call arguments.*", "", text, flags=re.DOTALL)
    text = " ".join(text.replace(prefix, "").split())
    return {"where": inside[-1] if inside else None, "message": text[:160]}


def digest(arrays: Arrays) -> str:
    return hashlib.sha256(b"".join(b"%a" % (a.shape,) + a.tobytes() for a in arrays)).hexdigest()


def flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([a.ravel() for a in arrays]).astype(np.float64)


def measure(load: Callable[[], Case], steps: Steps, root: Path, folder: str) -> Iterator[Record]:
    """Yield updates to a record, so that what was learnt before a crash is kept."""
    executed: dict[str, set[int]] = {}
    try:
        case = load()
        with traced(root, folder, executed):
            expected, trained = steps(case, False)
        if not np.isfinite(flat(expected + trained)).all():
            raise FloatingPointError("non-finite in float32")
        yield {"float32": "ok", "digest": digest(expected), "train_digest": digest(trained)}
        yield {"executed": {path: sorted(lines) for path, lines in sorted(executed.items())}}
        yield {"half": "raises", "step": "eval"}  # stands until the steps below return
        run, want = steps(case, True), flat(expected)
        fits = np.abs(want) <= np.finfo(np.float16).max  # outputs may hold a mask value
        got, want = flat(next(run))[fits], want[fits]
        finite = bool(np.isfinite(got).all())
        error = float(np.linalg.norm(got - want) / np.linalg.norm(want)) if finite else None
        yield {"error": error and float(f"{error:.3g}"), "step": "train"}
        finite_training = np.isfinite(flat(next(run))).all()
    except Exception as failure:  # any failure of the model is a result
        yield describe(failure, root / Path(folder).parts[0])
        return
    if error is None or not finite_training:
        yield {"half": "non-finite", "step": "train" if finite else "eval"}
    elif error > TOLERANCE:
        yield {"half": "inaccurate", "step": "eval"}
    else:
        yield {"half": "ok", "step": None}


def isolated(name: str, framework: str, updates: Iterator[Record]) -> Record:
    """Consume `updates` in a child process and merge them into one record."""
    record: Record = {"name": name, "framework": framework, "float32": "raises"}
    record |= dict.fromkeys(["digest", "train_digest", "half", "error", "step", "where", "message"])
    record["executed"] = {}
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def work() -> None:
        gc.disable()  # a collection would copy every page shared with the parent
        for update in updates:
            sender.send(update)

    child = multiprocessing.get_context("fork").Process(target=work)
    child.start()
    sender.close()
    try:
        while receiver.poll(TIMEOUT_SECONDS):
            record |= receiver.recv()
        record["message"] = f"no answer in {TIMEOUT_SECONDS} seconds"
        child.kill()
    except EOFError:
        child.join()
        if child.exitcode:
            record["message"] = f"process died with exit code {child.exitcode}"
    return record


def load_case(name: str, class_name: str, framework: str, data: Record) -> Case:
    """Resolve one architecture against the data file. Its keys are lists of model types."""
    spec: Record = {"config": {}, "inputs": {}}
    for names, entry in data["models"].items():
        if {name, f"{framework}:{name}"} & set(names.split()):
            spec = {key: value | entry.get(key, {}) for key, value in spec.items()}
    cls = getattr(importlib.import_module("transformers"), class_name)
    accepted = inspect.signature(cls.call if framework == "tf" else cls.forward).parameters
    shapes = {k: v for k, v in data["inputs"].items() if k in accepted} | spec["inputs"]
    inputs = {key: make_input(*shape) for key, shape in shapes.items() if shape}
    config = cls.config_class

    def build(**options: Any) -> Any:
        settings = config(**shrink(config, spec["config"], data["sizes"]))
        settings._attn_implementation = "eager"  # fused attention would skip the code under test
        return cls(settings, **options)

    return Case(build, inputs)


def configure(source: Path, framework: str) -> None:
    """Select the framework and one thread, and put `source` first on the path."""
    os.environ.update(USE_TF=str(int(framework == "tf")), USE_TORCH=str(int(framework == "torch")))
    os.environ.update(USE_FLAX="0", TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_VERBOSITY="error", CUDA_VISIBLE_DEVICES="")
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"  # grouped convolutions compile
    for variable in ("OMP_NUM", "MKL_NUM", "TF_NUM_INTRAOP", "TF_NUM_INTEROP"):
        os.environ[f"{variable}_THREADS"] = "1"
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, required=True, help="holds the transformers package")
    parser.add_argument("--framework", choices=["tf", "torch"], required=True)
    parser.add_argument("--only", help="comma-separated model types")
    parser.add_argument("--out", type=Path, required=True)
    args = parser.parse_args()
    root, framework = args.source.resolve(), args.framework
    if not (root / "transformers" / "__init__.py").is_file():
        parser.error(f"no transformers package in {root}")
    configure(root, framework)
    infix, steps = ("_tf", tf_steps) if framework == "tf" else ("", torch_steps)
    for module in (f"transformers.modeling{infix}_utils", "tf_keras" if infix else "torch._dynamo"):
        importlib.import_module(module)  # slow imports happen once, before forking
    auto = importlib.import_module(f"transformers.models.auto.modeling{infix}_auto")
    classes = getattr(auto, f"{infix}_MODEL_MAPPING_NAMES".upper().lstrip("_"))
    data = json.loads(Path(__file__).with_name("zoo_configs.json").read_text(encoding="utf-8"))
    names = [n for n in classes if not {n, f"{framework}:{n}"} & set(data["skip"])]
    names = args.only.split(",") if args.only else names
    if unknown := sorted(set(names) - set(classes)):
        parser.error(f"unknown model types: {', '.join(unknown)}")
    with args.out.open("w", encoding="utf-8") as out, tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch  # forked processes do not remove AutoGraph's files
        for name in names:
            class_name = classes[name] if isinstance(classes[name], str) else classes[name][0]
            load = partial(load_case, name, class_name, framework, data)
            record = isolated(name, framework, measure(load, steps, root, "transformers/models"))
            print(json.dumps(record), file=out, flush=True)
            print(name, record["float32"], record["half"], record["where"] or "", flush=True)


if __name__ == "__main__":
    main()
