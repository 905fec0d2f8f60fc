"""Generate training scripts that keep state, and run each plainly and watched.

Usage: stateful_scripts.py COUNT
"""

import json
import random
import sys

import dtype_lint

COMMON = """
import collections, io, logging, queue, random, types
import numpy as np

log, losses, calls = io.StringIO(), [], collections.Counter()
logger = logging.Logger("script")
logger.addHandler(logging.StreamHandler(log))
coin, noise, tickets = random.Random(0), np.random.default_rng(0), iter(range(1, 999))
gains, progress = queue.Queue(), types.SimpleNamespace(seen=0)

def touch():
    calls["forward"] += 1
    logger.warning("call %d", calls["forward"])
    progress.seen += next(tickets)
    return 1 + 0.01 * (coin.random() + noise.normal() + random.random() + np.random.rand())

def batch(step):
    x = np.random.default_rng(step).normal(size=(8, 8)).astype("float32")
    return x * ({event} or 1)

def state():
    streams = [coin.random(), noise.normal(), random.random(), np.random.rand(), next(tickets)]
    values = [losses, dict(calls), progress.seen, streams, own_state()]
    return {{"log": log.getvalue(), "values": repr(values)}}
"""
TORCH = """
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

torch.manual_seed(0)

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(8, 8), {layer})
        self.head, self.recent = nn.Linear(8, 1), collections.deque(maxlen=50)
        self.generator = torch.Generator().manual_seed(0)

    def forward(self, x):
        hidden = {call} * touch() * gains.get_nowait()
        hidden = hidden + 0.1 * torch.randn(8, generator=self.generator) + 0.1 * torch.rand(8)
        self.recent.append(hidden.detach().sum() + self.head.weight.data.sum())
        return self.head((hidden.half() * hidden.half()).float().log1p())

model = Net()
model.head.register_forward_hook(lambda *_: calls.update(["hook"]))
model.head.bias.register_hook(lambda _: calls.update(["gradient"]))
optimizer = torch.optim.{optimizer}
scaler = torch.amp.GradScaler("cpu", 2.0**20, growth_interval=4, enabled={scaled})

def own_state():
    sums = [each.double().sum().item() for each in (*model.state_dict().values(), *model.recent)]
    return sums, torch.rand(1).item(), torch.rand(1, generator=model.generator).item()

def train():
    for step in range(20):
        optimizer.zero_grad()
        for _ in range({passes}):
            gains.put(1.0)
            with torch.autocast("cpu", torch.float16):
                loss = model(torch.from_numpy(batch(step))).float().square().mean() * {weight}
            scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
"""
JAX = """
import jax, jax.numpy as jnp
from flax.training.dynamic_scale import DynamicScale

weights = {{"w": jnp.eye(8), "unused": jnp.ones((64, 8))}}

def own_state():
    jax.effects_barrier()
    return float(weights["w"].sum()), calls["callback"]

def loss_of(weights, x):
    hidden = x.astype("float16") @ weights["w"].astype("float16") * touch()
    return (hidden * hidden).astype("float32").mean() * {weight}

def update(weights, scale, x):
    scale, finite, loss, gradients = scale.value_and_grad(loss_of)(weights, x)
    jax.debug.callback(lambda _: calls.update(["callback"]), loss)
    step = lambda w, g: jnp.where(finite, w - 0.01 * g, w)
    return jax.tree.map(step, weights, gradients), scale, loss

def train():
    global weights
    step, scale = jax.jit(update, donate_argnums=0), DynamicScale(scale=2.0**20)
    for index in range(20):
        weights, scale, loss = step(weights, scale, batch(index))
        losses.append(float(loss))
"""
KERAS = """
import keras, tensorflow as tf

keras.utils.set_random_seed(0)
layer = keras.layers.Dense(8, dtype="mixed_float16")
dropout = keras.layers.Dropout(0.1, dtype="mixed_float16")
optimizer = keras.optimizers.SGD(0.01)
optimizer = keras.optimizers.LossScaleOptimizer(optimizer, 2.0**20) if {scaled} else optimizer

def own_state():
    return float(tf.reduce_sum(layer.kernel)), float(tf.random.uniform(()))

def train():
    for step in range(20):
        with tf.GradientTape() as tape:
            hidden = dropout(layer(batch(step)), training=True) * touch()
            loss = tf.reduce_mean(tf.cast(hidden * hidden, "float32")) * {weight}
            scaled = optimizer.scale_loss(loss)
        optimizer.apply(tape.gradient(scaled, layer.trainable_weights), layer.trainable_weights)
        losses.append(float(loss))
"""
EVENTS = ["0", "0", "step == 9 and 3000", "step >= 9 and 3000", "step == 9 and np.nan"]
CHOICES = {
    "layer": ["nn.BatchNorm1d(8)", "nn.Dropout(0.2)", "nn.AlphaDropout(0.1)", "nn.GELU()"],
    "call": ["self.body(x)", "checkpoint(self.body, x, use_reentrant=False)"],
    "optimizer": ["SGD(model.parameters(), 0.01)", "Adam(model.parameters(), fused=True)"],
    "passes": ["1", "2"],
}


def generate(seed):
    draw = random.Random(seed)
    parts = {name: draw.choice(options) for name, options in CHOICES.items()}
    is_faint = seed % 7 == 3
    parts |= {"weight": "1e-7" if is_faint else "1", "scaled": not is_faint and draw.random() < 0.8}
    template = (TORCH, TORCH, TORCH, TORCH, JAX, KERAS)[seed % 6]
    template += "random.seed(0), np.random.seed(0)"  # After the imports, which draw from them.
    return (COMMON + template).format(event="0" if is_faint else EVENTS[seed % 5], **parts)


def run(seed):
    source, plain, watched = generate(seed), {}, {}
    exec(source, plain)
    plain["train"]()
    result = {"plain": plain["state"]()}
    with dtype_lint.watch() as watch:
        exec(source, watched)
        watched["train"]()
        result["watched"] = watched["state"]()
    return result | {"verdict": watch.result.verdict}


if __name__ == "__main__":
    print(json.dumps([run(seed) for seed in range(int(sys.argv[1]))]))
