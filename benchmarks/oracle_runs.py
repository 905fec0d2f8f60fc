"""Run a library's models in half precision, and write down the dtype of each assigned tensor.

Usage: oracle_runs.py SUITE FOLDER OUT, where FOLDER holds the library. See `oracle.py`.
"""

import ast
import importlib
import json
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from architectures import zoo_run

Seen = defaultdict[str, set[str]]  # By "path:line:column" of a name that is assigned.
Recording = Callable[[], Any]


@cache
def assignments(path: str) -> dict[int, list[ast.Name]]:
    """Return the names that an assignment binds, by each of its lines."""
    found = {}
    for node in ast.walk(ast.parse(Path(path).read_text())):
        if isinstance(node, ast.Assign):
            names = [n for each in node.targets for n in getattr(each, "elts", [each])]
            names = [each for each in names if isinstance(each, ast.Name)]
            found |= dict.fromkeys(range(node.lineno, node.end_lineno + 1), names)
    return found


@contextmanager
def recording(root: Path, folder: str, seen: Seen) -> Iterator[None]:
    prefix = f"{root / folder}{os.sep}"

    def on_call(frame: Any, *_: Any) -> Any:
        path = frame.f_code.co_filename
        if not path.startswith(prefix) or frame.f_code.co_name.startswith("<"):
            return None
        running: list[ast.Name] = []

        def on_line(frame: Any, event: str, _: Any) -> Any:
            nonlocal running
            now = assignments(path).get(frame.f_lineno, []) if event == "line" else []
            for name in running if now is not running and event != "exception" else ():
                value = frame.f_locals.get(name.id)
                dtype = str(getattr(value, "dtype", "")) if hasattr(value, "shape") else ""
                if "float" in dtype and not type(value).__module__.startswith("numpy"):
                    place = f"{os.path.relpath(path, root)}:{name.lineno}:{name.col_offset}"
                    seen[place].add("half" if "16" in dtype else "float32")
            running = now
            return on_line

        return on_line

    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(None)


def architectures(framework: str, every: int) -> Iterator[zoo_run.Case]:
    infix = {"torch": "", "tf": "_tf", "flax": "_flax"}[framework]
    auto = importlib.import_module(f"transformers.models.auto.modeling{infix}_auto")
    classes = getattr(auto, f"{infix}_MODEL_MAPPING_NAMES".upper().lstrip("_"))
    data = json.loads(Path(zoo_run.__file__).with_name("zoo_configs.json").read_text())
    names = [n for n in classes if not {n, f"{framework}:{n}"} & set(data["skip"])]
    for name in names[::every]:
        with suppress(Exception):
            class_name = classes[name] if isinstance(classes[name], str) else classes[name][0]
            if framework == "flax":
                cls = getattr(importlib.import_module("transformers"), class_name)
                cls.forward = cls.__call__
            yield zoo_run.load_case(name, class_name, framework, data)


def run_torch(model: Any, inputs: dict[str, Any], record: Recording, autocast: bool) -> None:
    import torch

    from dtype_lint.runtime.cuda_autocast import follow_cuda_policy

    dtype = torch.float32 if autocast else torch.bfloat16
    model = model.to(dtype).eval()
    inputs = {key: torch.as_tensor(each) for key, each in inputs.items()}
    inputs = {k: each.to(dtype) if each.is_floating_point() else each for k, each in inputs.items()}
    block = torch.autocast("cpu", torch.bfloat16) if autocast else nullcontext()
    if autocast:
        follow_cuda_policy()
    with torch.no_grad(), block, record():
        model(**inputs)


def transformers_torch(record: Recording, autocast: bool = False) -> None:
    for case in architectures("torch", 4 if autocast else 2):
        with suppress(Exception):
            run_torch(case.build(), case.inputs, record, autocast)


def transformers_tf(record: Recording) -> None:
    import tensorflow as tf
    import tf_keras as keras

    keras.mixed_precision.set_global_policy("mixed_float16")
    for case in architectures("tf", 2):
        with suppress(Exception):
            model = case.build()
            given = case.inputs.items()
            inputs = {k: tf.constant(v, v.dtype.name.replace("64", "32")) for k, v in given}
            model.build_in_name_scope()
            with record():
                model(inputs)


def transformers_flax(record: Recording) -> None:
    import jax
    import jax.numpy as jnp

    for case in architectures("flax", 1):
        with suppress(Exception), record():
            jax.eval_shape(lambda case=case: case.build(dtype=jnp.bfloat16).params)


def vit_pytorch(record: Recording) -> None:
    import torch

    sizes = {"image_size": 32, "patch_size": 8, "num_classes": 3, "dim": 16, "depth": 1}
    sizes |= {"heads": 2, "mlp_dim": 16}
    package = sys.modules["vit_pytorch"] = ModuleType("vit_pytorch")  # Its own needs torchvision.
    package.__path__ = [os.path.join(sys.path[0], "vit_pytorch")]
    for path in sorted(Path(package.__path__[0]).glob("*vit*.py")):
        with suppress(Exception):
            module = vars(importlib.import_module(f"vit_pytorch.{path.stem}"))
            model = next(c for name, c in module.items() if name.endswith("ViT"))(**sizes)
            name = model.forward.__code__.co_varnames[1]
            run_torch(model, {name: torch.randn(2, 3, 32, 32)}, record, autocast=False)


def monai(record: Recording) -> None:
    import torch
    from monai.networks import nets

    two = {"spatial_dims": 2, "in_channels": 1, "out_channels": 2}
    levels = {"channels": (8, 16), "strides": (2,)}
    makers = [
        lambda: nets.UNet(**two, **levels, num_res_units=1),
        lambda: nets.AttentionUnet(**two, **levels),
        lambda: nets.BasicUNetPlusPlus(**two),
        lambda: nets.VNet(**two),
        lambda: nets.SegResNetVAE((64, 64), spatial_dims=2),
        lambda: nets.SegResNetDS(**two),
        lambda: nets.UNETR(**two, img_size=64, hidden_size=24, mlp_dim=8),
        lambda: nets.SwinUNETR(**two, feature_size=12),
        lambda: nets.ViT(1, 64, 16, 24, 8, 1, spatial_dims=2, classification=True),
        lambda: nets.MaskedAutoEncoderViT(1, 64, 16, 24, 8, 1, spatial_dims=2),
        lambda: nets.DenseNet121(**two),
        lambda: nets.SEResNet50(spatial_dims=2, in_channels=1),
        lambda: nets.EfficientNetBN("efficientnet-b0", False, spatial_dims=2, in_channels=1),
        lambda: nets.HighResNet(**two),
        lambda: nets.VarAutoEncoder(2, (1, 64, 64), 1, 2, **levels | {"strides": (2, 2)}),
        lambda: nets.AutoencoderKL(2),
        lambda: nets.VQVAE(2, 1, 1),
        lambda: nets.MedNeXt(spatial_dims=2),
        lambda: nets.RegUNet(2, 1, 4, 2),
        lambda: nets.PatchDiscriminator(2, 8, 1),
    ]
    for make in makers:
        with suppress(Exception):
            name = (model := make()).forward.__code__.co_varnames[1]
            run_torch(model, {name: torch.randn(2, 1, 64, 64)}, record, autocast=False)


# The release, the folder that is recorded, the framework, the mode, and what runs it.
SUITES = {
    "torch": ("transformers==4.41.2", "transformers/models", "torch", "cast", transformers_torch),
    "autocast": (
        "transformers==4.41.2",
        "transformers/models",
        "torch",
        "autocast",
        lambda record: transformers_torch(record, autocast=True),
    ),
    "tf": ("transformers==4.41.2", "transformers/models", "tf", "autocast", transformers_tf),
    "flax": ("transformers==4.41.2", "transformers/models", "flax", "autocast", transformers_flax),
    "vit": ("vit-pytorch==1.26.14", "vit_pytorch", "torch", "cast", vit_pytorch),
    "monai": ("monai==1.5.1", "monai/networks", "torch", "cast", monai),
}


def main() -> None:
    suite, root, out = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])
    _, folder, framework, _, run = SUITES[suite]
    zoo_run.configure(root, framework)
    os.environ["USE_FLAX"] = str(int(framework == "flax"))
    if framework == "flax":
        del os.environ["USE_TF"], os.environ["USE_TORCH"]
    seen: Seen = defaultdict(set)
    run(lambda: recording(root, folder, seen))
    out.write_text(json.dumps({place: sorted(dtypes) for place, dtypes in seen.items()}))


if __name__ == "__main__":
    main()
