"""Equinox, Haiku, functions that build a model, Keras's own step, and a target's settings."""

import importlib.metadata

import pytest
from scratch import Project
from verifying import blamed_line, by_target, skip_unless_autocast_is_emulated, verify, write_all

FILES = {
    "in_jax.py": """
    import equinox as eqx
    import haiku as hk
    import jax

    class Equinox(eqx.Module):
        linear: eqx.nn.Linear
        drop: eqx.nn.Dropout
        def __init__(self, width, key):
            self.linear, self.drop = eqx.nn.Linear(width, 4, key=key), eqx.nn.Dropout(0.1)
        def __call__(self, x, *, key):
            return self.drop(self.linear(x), key=key)

    class Haiku(hk.Module):
        def __call__(self, x, is_training):
            return hk.BatchNorm(False, False, 0.9)(x, is_training, test_local_stats=True)

    def build(key):
        return eqx.nn.Sequential([Equinox(16, key)])

    @hk.transform
    def transformed(x):
        return (hk.Linear(4)(x) + 300) ** 2
    """,
    "in_keras.py": """
    import keras
    import tensorflow as tf

    def two_inputs(classes):
        ids, sizes = keras.Input((5,), dtype="int32"), keras.Input((3,))
        words = keras.layers.GlobalAveragePooling1D()(keras.layers.Embedding(8, 4)(ids))
        joined = keras.layers.Concatenate()([words, sizes])
        return keras.Model([ids, sizes], keras.layers.Dense(classes)(joined))

    def sets_a_policy():
        keras.mixed_precision.set_global_policy("mixed_float16")
        head = keras.layers.Dense(4, dtype="float32")
        return keras.Sequential([keras.Input((3,)), keras.layers.Dense(4), head])

    class Scaled(keras.Model):
        def __init__(self):
            super().__init__()
            self.body = keras.layers.Dense(4)
        def call(self, x):
            return self.body(x)
        def scaled(self, loss):
            return self.optimizer.scale_loss(loss)
        def train_step(self, data):
            x, y = data
            with tf.GradientTape() as tape:
                loss = self.scaled(tf.reduce_sum((tf.cast(self(x), "float32") - y) ** 2))
            gradients = tape.gradient(loss, self.trainable_variables)
            self.optimizer.apply(gradients, self.trainable_variables)
            return {"loss": loss}

    class Unscaled(Scaled):
        def scaled(self, loss):
            return loss

    class OnlySteps(keras.Model):
        def __init__(self):
            super().__init__()
            self.coder = keras.Sequential([keras.Input((3,)), keras.layers.Dense(3)])
        def train_step(self, x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_sum((tf.cast(self.coder(x), "float32") - x) ** 2)
            weights = self.trainable_variables
            self.optimizer.apply(tape.gradient(loss, weights), weights)
            return {"loss": loss}
    """,
    "in_torch.py": """
    import time
    import torch
    from torch import nn

    def build():
        return nn.Sequential(nn.Linear(4, 4), nn.Tanh())

    class Seconds(nn.Module):
        def forward(self, seconds, bias):
            return seconds.log1p().to(bias.dtype) + bias.softmax(-1)

    class Slow(nn.Module):
        def forward(self, x):
            while x.requires_grad and x.dtype == torch.float16:
                time.sleep(0.1)
            return x * 3

    class Greedy(nn.Module):
        def forward(self, x):
            return x * 3 if x.dtype == torch.float32 else torch.empty(2**60, dtype=torch.uint8)
    """,
    "src/scale.py": """
    import torch
    from torch import nn

    class Scale(nn.Module):
        def __init__(self, flavour):
            super().__init__()
            self.gain = {"mild": 2}[flavour]
        def forward(self, x, mask):
            return (x.view(3, 7) @ x.view(7, 3) * self.gain).masked_fill(mask, -1e9).softmax(-1)
    """,
}
SETTINGS = """
[[tool.dtype-lint.verify.targets]]
target = "src/scale.py:Scale"
init = { flavour = "mild" }
inputs = ["x=float[21]", "mask=padding[3,3]"]
dtype = "float16"
mode = "autocast"
tolerance = 0.01
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("targets"))
    write_all(project, FILES)
    return project


def test_equinox_and_haiku(models):
    found = by_target(
        verify(models, *(f"in_jax.py:{n}" for n in ("Equinox", "Haiku", "transformed")))
    )
    for name in ("Equinox", "Haiku"):
        assert found[name]["checks"] == ["forward", "jit", "backward", "training"], found[name]
        assert 0 < found[name]["error"] < 0.005
        assert not found[name]["warnings"]
    assert found["transformed"]["verdict"] == "non-finite"
    assert "** 2" in blamed_line(models, found["transformed"])


def test_functions_that_build_a_model(models):
    keras = ["in_keras.py:two_inputs", "in_keras.py:sets_a_policy"]
    for result in verify(
        models, *keras, "in_torch.py:build", "in_jax.py:build", "--checks=forward"
    ):
        assert (result["verdict"], result["warnings"]) == ("pass", []), result["reason"]
        assert 0 < result["error"] < 0.005
        assert "backward" not in result["checks"]


def test_a_keras_step_is_judged_by_its_updates(models):
    targets = (f"in_keras.py:{name}" for name in ("Scaled", "Unscaled", "OnlySteps"))
    right, wrong, without_call = verify(models, *targets, "--checks=training")
    assert "times too small" in without_call["reason"]
    assert (right["verdict"], right["checks"][-1], right["warnings"]) == ("pass", "train_step", [])
    assert wrong["verdict"] == "inaccurate"
    assert "times too small" in wrong["reason"]
    if not importlib.metadata.version("tf-keras").startswith("2.17."):
        assert "optimizer.apply" in blamed_line(models, wrong)


def test_inputs_that_float16_cannot_hold_are_not_ruined_and_are_named(models):
    inputs = ["--input=seconds=1e6*uniform[2,8]", "--input=bias=-1e9*padding[2,8]"]
    (result,) = verify(models, "in_torch.py:Seconds", *inputs)
    assert result["verdict"] == "pass"
    assert [each.split()[:3] for each in result["warnings"][:2]] == [
        ["the", "input", "seconds"],
        ["the", "mask", "bias"],
    ]


def test_running_out_of_time_or_memory_is_no_verdict_and_no_success(models):
    slow, greedy = verify(models, "in_torch.py:Slow", "in_torch.py:Greedy", "--timeout=15")
    assert (slow["verdict"], slow["checks"]) == ("not-run", ["forward"])
    assert "backward in float16: no answer" in slow["reason"]
    assert (greedy["verdict"], greedy["checks"]) == ("not-run", [])
    assert models.run("verify", "in_torch.py:build", "in_torch.py:Greedy").returncode == 2


def test_settings_hold_the_arguments_and_flags_override_them(project):
    skip_unless_autocast_is_emulated()
    write_all(project, {"src/scale.py": FILES["src/scale.py"]})
    project.write("pyproject.toml", SETTINGS)
    (result,) = verify(project, cwd="src")
    assert (result["verdict"], result["mode"]) == ("raises", "autocast")
    (result,) = verify(project, "src/scale.py:Scale", "--dtype=bfloat16", "--tolerance=1")
    assert (result["verdict"], result["init"]) == ("pass", ["flavour='mild'"])

    done = project.run("--fix", "--verify", "--mode=cast", "--device=cpu", "src")
    assert done.returncode == 0, done.stderr
    assert "Scale: float16 raises -> pass, float32 identical" in done.stderr


def test_fixes_are_verified_in_the_mode_of_the_project(project):
    skip_unless_autocast_is_emulated()
    write_all(project, {"src/scale.py": FILES["src/scale.py"]})
    project.configure('mode = "autocast"\n' + SETTINGS.replace('mode = "autocast"', ""))
    done = project.run("--fix", "--verify", "--device=cpu")
    assert "Scale: float16 autocast raises -> pass" in done.stderr


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ("3", "a table with a `target`"),
        ("{target = 'p.py', input = 'x'}", "did you mean 'inputs'?"),
        ("{target = 'p.py', tolerance = 'low'}", "must be a number"),
        ("{target = 'p.py', mode = 'amp'}", "in the settings of p.py: unknown mode"),
        ("{target = 'p.py', weights = 'gone.pt'}", "no such file of weights"),
    ],
)
def test_wrong_settings(project, entry, words):
    project.write("p.py", "")
    project.configure(f"verify.targets = [{entry}]")
    assert words in project.usage_error("verify")
