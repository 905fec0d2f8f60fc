"""Generate layers that are full of hazards, and that may also work on other kinds of data.

A layer takes two 4x4 values `x` and `y`, and a boolean `mask`. In a step, `<V>` is any earlier
value and `<P>` the latest one.
"""

import re
from typing import NamedTuple

from hypothesis import strategies as st


class Grammar(NamedTuple):
    header: str
    steps: list[str]


OPERATORS = ["<P> + <V>", "<P> * <V>", "<P> @ <V>", "<P> * 2", "<P> / (<V> * <V> + 1e-12)"]
TORCH = """\
import torch
import torch.nn.functional as F
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.eps = 1e-10

    def forward(self, x, y, mask):
"""
TENSORFLOW = """\
import tensorflow as tf
import tf_keras as keras


class Net(keras.layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.norm = keras.layers.LayerNormalization(**kwargs)
        self.up = keras.layers.Dense(4, kernel_initializer="identity", **kwargs)
        self.eps = 1e-10

    def call(self, x, y, mask):
"""
JAX = """\
import flax.linen as nn
import jax
import jax.numpy as jnp


class Net(nn.Module):
    dtype: jnp.dtype = jnp.float32

    @nn.compact
    def __call__(self, x, y, mask):
"""
GRAMMARS = {
    "torch": Grammar(
        TORCH,
        [
            *OPERATORS,
            *("<P> * mask.float()", "<P> + torch.zeros(4, 4)", "<P> @ torch.eye(4)"),
            *("torch.cat([<P>, torch.ones(4, 4)])[2:6]", "torch.matmul(mask.float(), <P>)"),
            *("self.up(<P>)", "self.up(<P> * mask.float())", "self.norm(<P> + torch.eye(4))"),
            *("<P> + self.down(self.up(self.norm(<P>)))", "<P>.masked_fill(mask, -1e9)"),
            "<P>.masked_fill(mask, -1e9).softmax(-1)",
            "<P>.masked_fill(mask, float('-inf')).softmax(-1)",
            "(<P> + mask.to(<P>.dtype) * -1e9).softmax(-1)",
            "torch.where(mask, -1e30, <P>)",
            "torch.softmax(<P> @ <V>.transpose(0, 1) / 8, dim=-1)",
            "<P> * torch.rsqrt(<P>.pow(2).mean(-1, keepdim=True) + self.eps)",
            "<P> / torch.sqrt((<P> ** 2).sum(-1, keepdim=True) + 1e-12)",
            "<P> / (<P>.norm(dim=-1, keepdim=True) + 1e-12)",
            "(<P> - <V>) / torch.sqrt(<P>.var(-1, keepdim=True) + 1e-6)",
            *("F.normalize(<P>, dim=-1)", "torch.log(<P>.abs() + 1e-10)"),
            *("<P> / <V>.abs().clamp(min=1e-12)", "torch.log(1 + torch.exp(<P>))"),
            "torch.exp(<P>) / torch.exp(<P>).sum(-1, keepdim=True)",
            "<P> * (<P>.sum() / <V>.numel())",
            *("torch.fft.fft(<P>)", "torch.fft.fft(<P>).real", "torch.cdist(<P>, <V>)"),
            "torch.linalg.inv(<P> + 9 * torch.eye(4, dtype=<P>.dtype))",
            "<P> * torch.sin(torch.arange(4, dtype=<P>.dtype) * 0.1)",
        ],
    ),
    "tensorflow": Grammar(
        TENSORFLOW,
        [
            *OPERATORS,
            *("<P> * tf.cast(mask, tf.float32)", "<P> + tf.zeros((4, 4))"),
            *("tf.matmul(<P>, tf.eye(4))", "tf.concat([<P>, tf.ones((4, 4))], 0)[2:6]"),
            *("<P> / tf.sqrt(4.0)", "tf.where(mask, 0.0, <P>)", "tf.maximum(0.0, <P>)"),
            *("self.up(<P>)", "<P> + self.up(self.norm(<P>))"),
            "tf.nn.softmax(<P> + tf.cast(mask, <P>.dtype) * -1e9)",
            "tf.nn.softmax(tf.where(mask, float('-inf'), <P>))",
            "tf.nn.softmax(tf.matmul(<P>, <V>, transpose_b=True) / 8)",
            "<P> * tf.math.rsqrt(tf.reduce_mean(tf.square(<P>), -1, keepdims=True) + self.eps)",
            "<P> / tf.norm(<P>, axis=-1, keepdims=True)",
            "<P> / tf.reduce_sum(tf.cast(mask, tf.float32))",
            *("tf.math.l2_normalize(<P>, -1)", "tf.math.log(tf.abs(<P>) + 1e-10)"),
            "tf.exp(<P>) / tf.reduce_sum(tf.exp(<P>), -1, keepdims=True)",
            "tf.linalg.inv(<P> + 9 * tf.eye(4, dtype=<P>.dtype))",
        ],
    ),
    "jax": Grammar(
        JAX,
        [
            *OPERATORS,
            *("<P> * mask.astype(jnp.float32)", "jax.lax.add(<P>, jnp.ones((4, 4)))"),
            "jax.lax.select(mask, jnp.zeros((4, 4)), <P>)",
            "<P> + nn.Dense(4, dtype=self.dtype)(nn.LayerNorm(dtype=self.dtype)(<P>))",
            "jax.nn.softmax(jnp.where(mask, -1e9, <P>))",
            "jax.nn.softmax(jnp.where(mask, -jnp.inf, <P>))",
            "jax.nn.softmax(<P> + mask.astype(<P>.dtype) * -1e10)",
            "jax.nn.softmax(<P> @ <V>.T / 8)",
            "<P> * jax.lax.rsqrt(jnp.mean(jnp.square(<P>), -1, keepdims=True) + 1e-10)",
            "<P> / jnp.sqrt(jnp.sum(<P> ** 2, -1, keepdims=True) + 1e-12)",
            "<P> / jnp.linalg.norm(<P>, axis=-1, keepdims=True)",
            *("jnp.log(jnp.abs(<P>) + 1e-10)", "jnp.log(1 + jnp.exp(<P>))"),
            "jnp.exp(<P>) / jnp.exp(<P>).sum(-1, keepdims=True)",
            "jnp.linalg.inv(<P> + 9 * jnp.eye(4, dtype=<P>.dtype))",
            "jnp.fft.irfft(jnp.fft.rfft(<P>))",
        ],
    ),
}


@st.composite
def layers(draw: st.DrawFn, framework: str) -> str:
    grammar, values, body = GRAMMARS[framework], ["y", "x"], ""
    for step in draw(st.lists(st.sampled_from(grammar.steps), min_size=1, max_size=3)):
        expression = step.replace("<P>", values[-1])
        expression = re.sub("<V>", draw(st.sampled_from(values)), expression)
        values.append(draw(st.sampled_from([values[-1], f"v{len(values)}"])))
        body += f"        {values[-1]} = {expression}\n"
    ending = draw(st.sampled_from(["{}", "{} + y", "{} * x"]))
    return f"{grammar.header}{body}        return {ending.format(values[-1])}\n"
