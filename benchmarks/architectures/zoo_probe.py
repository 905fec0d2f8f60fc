"""One architecture of the zoo as a probe, which fails where the zoo's runner says that it does."""

import importlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np
import zoo_run

MASKED = -3e4  # Some outputs hold a mask, whose size depends on the dtype.


def probe(source: str, framework: str, name: str) -> Callable[[str], np.ndarray]:
    zoo_run.configure(Path(source), framework)
    infix, steps = ("_tf", zoo_run.tf_steps) if framework == "tf" else ("", zoo_run.torch_steps)
    importlib.import_module(f"transformers.modeling{infix}_utils")
    auto = importlib.import_module(f"transformers.models.auto.modeling{infix}_auto")
    names = getattr(auto, f"{infix}_MODEL_MAPPING_NAMES".upper().lstrip("_"))[name]
    data = json.loads(Path(__file__).with_name("zoo_configs.json").read_text(encoding="utf-8"))
    case = (name, names if isinstance(names, str) else names[0], framework, data)

    def run(dtype: str) -> np.ndarray:
        if dtype == "bfloat16":
            raise NotImplementedError("the zoo runs float16 only")
        results = steps(zoo_run.load_case(*case), dtype == "float16")
        outputs = zoo_run.flat(next(results))
        outputs = np.where(outputs < MASKED, 0, outputs)
        if not np.isfinite(outputs).all():
            return outputs
        training = zoo_run.flat(next(results))  # Its dropout differs, so it only has to be finite.
        return outputs if np.isfinite(training).all() else training

    return run
