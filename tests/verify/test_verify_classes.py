"""Class targets: what is inferred, what each check finds, and the flags that supply the rest."""

import re
import shlex
import sys

import pytest
from gpus import on_gpu
from scratch import Project
from verifying import (
    blamed_line,
    by_target,
    skip_unless_autocast_is_emulated,
    verify,
    write_all,
)

FILES = {
    "in_torch.py": """
    from dataclasses import dataclass
    import torch
    from torch import nn

    @dataclass
    class Config:
        vocab_size: int
        hidden_size: int = 4096

    class Encoder(nn.Module):
        def __init__(self, config: Config, heads):
            super().__init__()
            self.embed = nn.Embedding(config.vocab_size, config.hidden_size)
            self.attend = nn.MultiheadAttention(config.hidden_size, heads, 0.1, batch_first=True)
        def forward(self, tokens, key_padding_mask=None):
            x = self.embed(tokens)
            return self.attend(x, x, x, key_padding_mask=key_padding_mask)

    class Pictures(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.Sequential(nn.Conv2d(5, 4, 3), nn.BatchNorm2d(4))
        def forward(self, x):
            return self.layers(x)

    class OnlyWhenPadded(nn.Module):
        def forward(self, x, mask=None):
            if mask is not None and not mask.all():
                x = x.masked_fill(~mask[..., None], -1e9)
            return x.softmax(1)

    class OnlyInTraining(nn.Module):
        def __init__(self):
            super().__init__()
            self.out = nn.Linear(6, 6)
        def forward(self, x):
            return self.out(x + torch.rand(6, device=x.device) if self.training else x)

    class OnlyInGradients(nn.Module):
        def forward(self, x):
            return x + torch.sqrt(x * x * 1e-9)

    class NeedsLossScaling(nn.Module):
        def forward(self, x):
            return x * 1e-3 * 1e-3 + 1

    class Fussy(nn.Module):
        def __init__(self, flavour):
            super().__init__()
            self.gain = {"mild": 2}[flavour]
        def forward(self, x):
            return x.view(3, 7, 11) * self.gain

    class Weighted(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(4, 4)
        def forward(self, x):
            return self.up(x) * 100

    class Exponential(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.Linear(4, 4)
        def forward(self, x):
            return (self.up(x) + 12).exp().log()

    class RunningTotal(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(()))
        def forward(self, x):
            if self.training:
                self.total += (x.detach() * 100).square().sum()
            return x * 3

    class WrongInTraining(nn.Module):
        def forward(self, x):
            return x + 4096 - 4096 if self.training else x * 3

    class CountsCalls(nn.Module):
        calls = 0
        def forward(self, x):
            CountsCalls.calls += 1
            return x * CountsCalls.calls

    class Remembers(nn.Module):
        past = None
        def forward(self, x):
            past, self.past = self.past, x + 4096
            return x * 3 if past is None else past - 4096

    class NotAModule:
        pass
    """,
    "in_keras.py": """
    import keras
    import tensorflow as tf
    import tf_keras

    class Three(keras.Model):
        def __init__(self, units):
            super().__init__()
            self.dense, self.drop = keras.layers.Dense(units), keras.layers.Dropout(0.5)
        def call(self, x, training=False):
            return self.drop(self.dense(x), training=training)

    class Two(tf_keras.layers.Layer):
        def __init__(self, units):
            super().__init__()
            self.dense = tf_keras.layers.Dense(units)
        def call(self, x, mask):
            return self.dense(x) * tf.cast(mask, self.compute_dtype)[..., None]

    class Penalised(keras.Layer):
        def call(self, x):
            self.add_loss(tf.reduce_sum(tf.square(x * 100)))
            return x * 3

    class OnlyInAGraph(tf_keras.layers.Layer):
        def call(self, x):
            return tf.where(x > 0, 0.0, x)
    """,
    "on_jax.py": """
    import os
    os.environ["KERAS_BACKEND"] = "jax"
    import keras

    class OnJax(keras.Layer):
        def __init__(self):
            super().__init__()
            assert keras.backend.backend() == "jax"
            self.dense = keras.layers.Dense(4)
        def call(self, x):
            return self.dense(x)
    """,
    "in_flax.py": """
    import jax.numpy as jnp
    from flax import linen, nnx

    class Linen(linen.Module):
        features: int
        dtype: jnp.dtype = jnp.float32
        @linen.compact
        def __call__(self, x, deterministic):
            x = linen.Dense(self.features, dtype=self.dtype)(x)
            return linen.Dropout(0.1)(x, deterministic=deterministic)

    class Forgetful(linen.Module):
        dtype: jnp.dtype = jnp.float32
        @linen.compact
        def __call__(self, x):
            return linen.Dense(4)(x)

    class Counting(linen.Module):
        dtype: jnp.dtype = jnp.float32
        @linen.compact
        def __call__(self, x, train):
            total = self.variable("stats", "total", jnp.zeros, ())
            total.value += jnp.square(x * 100).sum() if train else 0
            return x * 3

    class Nnx(nnx.Module):
        def __init__(self, din, rngs, dtype=jnp.float32):
            self.linear = nnx.Linear(din, 4, dtype=dtype, rngs=rngs)
            self.drop = nnx.Dropout(0.1, rngs=rngs)
        def __call__(self, x):
            return self.drop(self.linear(x))
    """,
}
EXPECTED = {
    "in_torch.py:Encoder": ("pass", "training"),
    "in_torch.py:Pictures": ("pass", "training"),
    "in_torch.py:OnlyWhenPadded": ("raises", "forward"),
    "in_torch.py:OnlyInTraining": ("raises", "training"),
    "in_torch.py:OnlyInGradients": ("non-finite", "backward"),
    "in_torch.py:NeedsLossScaling": ("pass", "training"),
    "in_torch.py:RunningTotal": ("non-finite", "training"),
    "in_torch.py:CountsCalls": ("pass", "training"),
    "in_torch.py:Remembers": ("inaccurate", "forward"),
    "in_flax.py:Counting": ("non-finite", "training"),
    "in_keras.py:Penalised": ("non-finite", "forward"),
    "in_keras.py:Three": ("pass", "training"),
    "in_keras.py:Two": ("pass", "training"),
    "in_keras.py:OnlyInAGraph": ("raises", "tf.function"),
    "on_jax.py:OnJax": ("pass", "training"),
    "in_flax.py:Linen": ("pass", "training"),
    "in_flax.py:Nnx": ("pass", "training"),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("classes"))
    write_all(project, FILES)
    return project


@pytest.fixture(scope="module")
def results(models):
    more = ["in_flax.py:Forgetful", "in_torch.py:NotAModule", "in_torch.py"]
    more.append("in_torch.py:WrongInTraining")
    return by_target(verify(models, *EXPECTED, *more))


@pytest.mark.parametrize("target", EXPECTED)
def test_verdict_and_last_check(results, target):
    result = results[target.partition(":")[2]]
    assert (result["verdict"], *result["checks"][-1:]) == EXPECTED[target], result["reason"]
    assert result["warnings"] == []
    assert result["weights"] == "random"


@pytest.mark.parametrize(
    ("start", "device"),
    [on_gpu("torch", "in_torch"), on_gpu("tf", "in_keras"), on_gpu("jax", "in_flax")],
)
def test_a_gpu_gives_the_same_verdicts(models, start, device):
    wanted = {target: EXPECTED[target] for target in EXPECTED if target.startswith(start)}
    results = verify(models, *wanted, device=device)
    assert {each["target"]: (each["verdict"], *each["checks"][-1:]) for each in results} == wanted
    assert all(each["device"].startswith("cuda (") for each in results)


def test_both_precisions_have_the_same_weights_and_half_is_really_half(results):
    for name in ("Encoder", "Three", "Two", "OnJax", "Linen", "Nnx"):
        assert 0 < results[name]["error"] < 0.005, name
    assert "jit" in results["Linen"]["checks"]


def test_a_result_in_float32_is_a_warning(results):
    assert "float32" in results["Forgetful"]["warnings"][0]


def test_a_gradient_is_blamed_on_its_forward_line(models, results):
    assert "sqrt" in blamed_line(models, results["OnlyInGradients"])
    assert results["OnlyInGradients"]["origin"]["op"] == "sqrt (backward)"


def test_an_output_that_departs_only_in_training_is_a_warning(results):
    assert results["WrongInTraining"]["warnings"][0].startswith("in training, the output is")


def test_what_is_not_a_target_says_what_would_be(results):
    assert "write a probe" in results["NotAModule"]["reason"]
    assert "in_torch.py:Remembers" in results["in_torch.py"]["reason"]


def test_following_the_advice_makes_a_class_run(models):
    def advice(*flags: str) -> list[str]:
        (result,) = verify(models, "in_torch.py:Fussy", *flags)
        assert result["verdict"] == "not-run"
        return shlex.split(re.findall(r"; add (--\S+ \S+?),?(?: |$)", result["reason"])[-1])

    assert advice() == ["--init", "flavour=VALUE"]
    init = ["--init", "flavour='mild'"]
    assert advice(*init) == ["--input", "x=KIND[SHAPE]"]
    assert verify(models, "in_torch.py:Fussy", *init, "--input", "3x7x11")[0]["verdict"] == "pass"


def test_real_weights_show_what_random_ones_cannot(models):
    save = "torch.save({'up.weight': torch.eye(4), 'up.bias': torch.full((4,), 900.)}, 'w.pt')"
    models.succeed(sys.executable, "-c", f"import torch; {save}")
    found = by_target(
        verify(models, "in_torch.py:Weighted", "in_torch.py:Pictures", "--weights=w.pt")
    )
    assert (found["Weighted"]["verdict"], found["Weighted"]["weights"]) == ("non-finite", "w.pt")
    assert "does not load" in found["Pictures"]["reason"]


def test_flax_weights(models):
    save = """if True:
        import numpy as np, flax.serialization as s
        dense = {"kernel": np.full((16, 4), 6e4, "f4"), "bias": np.zeros(4, "f4")}
        open("w.msgpack", "wb").write(s.msgpack_serialize({"Dense_0": dense}))
        open("n.msgpack", "wb").write(s.msgpack_serialize({"linear": dense}))"""
    models.succeed(sys.executable, "-c", save)
    (linen,) = verify(models, "in_flax.py:Linen", "--init=4", "--input=2x16", "--weights=w.msgpack")
    (nnx,) = verify(models, "in_flax.py:Nnx", "--weights=n.msgpack")
    assert (linen["verdict"], linen["origin"]["module"]) == ("non-finite", "Linen.Dense_0")
    assert (nnx["verdict"], nnx["origin"]["module"]) == ("non-finite", "Nnx.linear")


def test_autocast_runs_exp_in_float32_as_cuda_does(models):
    skip_unless_autocast_is_emulated()
    found = verify(models, "in_torch.py:Exponential", "--mode=cast,autocast")
    assert [(each["mode"], each["verdict"]) for each in found] == [
        ("cast", "non-finite"),
        ("autocast", "pass"),
    ]
