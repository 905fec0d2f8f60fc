"""Each general rewrite cures a model that needs it. The static fixes are suppressed."""

import json
import re
import sys

import pytest
from scratch import ROOT

HAZARDS = ROOT / "fixtures" / "cases" / "hazard"
COMPARE = """
import runpy, sys
import numpy as np

def load(path):
    return runpy.run_path(path)["run"]

original, repaired, dtype = load(sys.argv[1]), load("probe.py"), sys.argv[2]
wanted = original("float32")
finite = np.isfinite(wanted)
np.testing.assert_allclose(repaired("float32")[finite], wanted[finite], rtol=1e-4, atol=1e-5)
half = repaired(dtype)
assert np.isfinite(half).all()
assert np.linalg.norm((half - wanted)[finite]) < 0.05 * np.linalg.norm(wanted[finite])
"""
FLAX_STREAM = """\
import flax.linen as nn
import jax.numpy as jnp


class Stack(nn.Module):
    dtype: jnp.dtype = jnp.float32

    @nn.compact
    def __call__(self, x):
        for _ in range(2):
            y = nn.Dense(64, dtype=self.dtype)(nn.RMSNorm(dtype=self.dtype)(x))
            y = nn.Dense(64, dtype=self.dtype)(y) * 300
            x = x + nn.Dense(16, kernel_init=nn.initializers.normal(60), dtype=self.dtype)(y)
        return nn.RMSNorm(dtype=self.dtype)(x)
"""
KERAS_STREAM = """\
import tensorflow as tf
import tf_keras as keras


class Stack(keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.up, self.mix = keras.layers.Dense(64), keras.layers.Dense(64)
        large = keras.initializers.RandomNormal(0, 90)
        self.down = keras.layers.Dense(16, kernel_initializer=large)
        self.norm = keras.layers.LayerNormalization()

    def call(self, x):
        x = x + self.down(self.mix(self.up(x)) * 300)
        return self.norm(x)
"""
KERAS_NORM = """\
import keras
from keras import ops


class Norm(keras.layers.Layer):
    def call(self, x):
        wide = x * 400
        squares = ops.square(wide)
        return wide * ops.rsqrt(ops.mean(squares, -1, keepdims=True))


def build():
    return keras.Sequential([keras.Input((8,)), keras.layers.Dense(8), Norm()])
"""


def without_static_fixes(text: str) -> str:
    return "".join(f"{line.partition('  # ')[0]}  # noqa\n" for line in text.splitlines())


@pytest.mark.parametrize(
    ("case", "written"),
    [
        ("torch_float_mask_pool.py", "pooled.to("),
        ("torch_mask_fill_literal.py", "torch.finfo(scores.dtype).min"),
        ("torch_qk_scaled_late.py", "q * self.scale"),
        ("torch_one_minus_eps_clamp.py", "torch.promote_types(boxes.dtype, torch.float32)"),
        ("torch_residual_two_outliers.py", "torch.promote_types("),
        ("jax_rope_frequencies.py", "dtype=jnp.float32)"),
        ("tf_k2_where_zero_first.py", "tf.constant(0.0, hidden.dtype)"),
    ],
)
def test_a_small_hazard(project, case, written):
    text = (HAZARDS / case).read_text()
    model, separator, harness = text.partition("\ndef run(")
    dtype = re.findall(r'FAILS_IN = "(\w+)"', text)[0]
    project.write("model.py", without_static_fixes(model))
    project.write("probe.py", f"from model import *\n{separator}{harness}")

    done = project.run("repair", "probe.py", "--in", "model.py", "--dtype", dtype, "--device=cpu")

    assert done.returncode == 0, done.stderr
    assert written in done.stdout
    assert len(re.findall(r"^\+ ", done.stdout, re.MULTILINE)) <= 2
    project.succeed(sys.executable, "-c", COMPARE, HAZARDS / case, dtype)


@pytest.mark.parametrize(
    ("text", "written"), [(FLAX_STREAM, "dtype=jnp.float32\n"), (KERAS_STREAM, "variable_dtype")]
)
def test_a_class_whose_stream_must_be_float32(project, text, written):
    project.write("model.py", text)
    flags = ["--device=cpu", "--tolerance=0.01", "--output-format=json"]
    done = project.run("repair", "model.py:Stack", "--in", "model.py", *flags)
    found = json.loads(done.stdout)
    assert done.returncode == 0, found["tried"]
    assert written in project.read("model.py")
    assert found["after"][0]["checks"][-1] == "training"
    assert 0 < found["moved_to_float32"] < 0.3


def test_keras_gets_one_dtype_argument_in_place_of_many_casts(project):
    project.write("model.py", KERAS_NORM)
    flags = ["--device=cpu", "--checks=forward", "--output-format=json"]
    done = project.run("repair", "model.py:build", "--in", "model.py", *flags)
    assert len(json.loads(done.stdout)["edits"]) == 1
    assert 'Norm(dtype="float32")' in project.read("model.py")
