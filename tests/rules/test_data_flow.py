"""Small programs whose findings are marked inline. Every unmarked line is a negative test."""

import ast
import re
from textwrap import dedent

import pytest

from dtype_lint.lint.checker import Checker
from dtype_lint.model.catalogue import RULES

TORCH = "import math\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn\n"
TF = "import tensorflow as tf\nimport tf_keras as keras\n"
JAX = "import flax.linen as nn\nimport jax\nimport jax.numpy as jnp\n"
HALVES = ["float16", "bfloat16"]


def check(path, halves=HALVES):
    text = path.read_text()
    return Checker().check(str(path), text, ast.parse(text), RULES, halves)


def reported(path, halves=HALVES):
    return {(f.line, f.code) for f in check(path, halves).findings if f.level != "note"}


def marked(path):
    lines = enumerate(path.read_text().splitlines(), 1)
    return {(number, code) for number, line in lines for code in re.findall(r"# (MXP\d+)", line)}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


PROGRAMS = {
    "a leaky activation has either sign": TORCH
    + dedent("""
        def leaky_weights(scores):
            weights = torch.exp(-F.leaky_relu(scores))  # MXP303
            return weights / weights.sum(-1, keepdim=True)
        def weights(scores):
            weights = torch.exp(-F.relu(scores))
            return weights / weights.sum(-1, keepdim=True)
    """),
    "Keras squares its epsilon": dedent("""
        import keras
        def unit(x):
            return keras.ops.normalize(x, epsilon=1e-6)  # MXP302 # MXP401
        def coarse_unit(x):
            return keras.ops.normalize(x, epsilon=1e-2)  # MXP302
    """),
    "a mask of keys covers no row": TORCH
    + dedent("""
        def by_key(scores, keep):
            bias = (1.0 - keep.unsqueeze(1).unsqueeze(2)) * torch.finfo(scores.dtype).min
            return (scores + bias.to(scores.dtype)).softmax(-1)
        def by_query(scores, keep):
            bias = (1.0 - keep[:, None, :, None]) * torch.finfo(scores.dtype).min
            return (scores + bias.to(scores.dtype)).softmax(-1)  # MXP203
    """),
    "guards of what stays positive": TORCH
    + dedent("""
        def route(logits):
            best = logits.softmax(-1).topk(2).values
            return best / (best.sum(-1, keepdim=True) + 1e-20)
        def share(x):
            active = x.relu()
            return active / (active.sum(-1, keepdim=True) + 1e-20)  # MXP401
    """),
    "layers that are listed as staying float32": TORCH
    + dedent("""
        class Model(nn.Module):
            _keep_in_fp32_modules = ["clock"]
            def __init__(self):
                super().__init__()
                self.clock, self.other = nn.Linear(4, 4), nn.Linear(4, 4)
            def forward(self, x):
                ticks = self.clock(torch.randn(4))
                return self.other(torch.randn(4))  # MXP102
    """),
    "an upcast for the one device that needs it": TORCH
    + dedent("""
        def resize(x):
            if x.device.type == "cpu":
                x = x.float()
            return F.interpolate(x, size=4, mode="bilinear", antialias=True)
    """),
    "each function that makes float32 is blamed": TORCH
    + dedent("""
        def ratio(mask):
            return mask.sum(1).float() / 8  # MXP101
        def grid(n):
            return torch.linspace(0, 1, n)  # MXP102
        class Head(nn.Module):
            def __init__(self):
                super().__init__()
                self.dense = nn.Linear(4, 4)
            def forward(self, mask):
                return self.dense(grid(4) * ratio(mask))
    """),
    "a draw in the dtype of a weight": TORCH
    + dedent("""
        def reset(layer):
            layer.rate.copy_(torch.empty_like(layer.rate).uniform_(0, 16).log_())  # MXP401
            layer.step.copy_(torch.empty_like(layer.step).uniform_(1, 16).log_())
    """),
    "values that may be integers, or another library's": TORCH
    + dedent("""
        def kind(x):
            return str(type(x))
        def to_array(obj):
            return obj.numpy() if kind(obj) else obj
        def restore(x):
            return torch.fft.ifft(x)
        def pack(color):
            return color[0] + 256 * color[1] + 256 * 256 * color[2]
    """),
    "a mask over part of a row": TORCH
    + dedent("""
        def with_sink(scores, sink, padding):
            scores = scores.masked_fill(padding, -math.inf)
            return torch.cat([scores, sink], -1).softmax(-1)
    """),
    "a Keras weight is half only during a call": TF
    + dedent("""
        class Average(keras.layers.Layer):
            def build(self, shape):
                self.mean = self.add_weight(shape=(4,))
            def update(self, x):
                return self.mean * 0.9 + tf.cast(x, tf.float32)
            def call(self, x):
                return self.mean * 0.9 + tf.cast(x, tf.float32)  # MXP101
    """),
    "a table from NumPy, and probabilities": TORCH
    + dedent("""
        class Model(nn.Module):
            def __init__(self, load):
                super().__init__()
                self.dense = nn.Linear(4, 4)
                self.table = torch.from_numpy(load().astype("float32"))  # MXP102
            def forward(self, x):
                return self.dense(x + self.table)
        def entropy(p):
            return -(p * torch.log(p + 1e-10)).sum(-1)  # MXP401
        def thin(x, p):
            return x / (p + 1e-10)
    """),
    "a Keras weight's dtype is not taken for float32": TF
    + dedent("""
        class Project(keras.layers.Layer):
            def build(self, shape):
                self.kernel = self.add_weight(shape=(4, 4))
            def call(self, x):
                return tf.matmul(tf.cast(x, self.kernel.dtype), self.kernel)
    """),
    "shadowed alias": TF
    + dedent("""
        def pad(tf, x, keep):
            return tf.where(keep, 0.0, x)
        def clear(x, keep):
            return tf.where(keep, 0.0, x)  # MXP103
    """),
    "import inside a function": dedent("""
        def hide(scores, mask):
            import torch as th
            return th.masked_fill(scores, mask, -1e9)  # MXP202
    """),
    "caller explains a parameter": TORCH
    + dedent("""
        def attend(scores, mask):
            return hide(scores.float(), mask).softmax(-1).to(scores.dtype)
        def hide(scores, mask):
            return scores.masked_fill(mask, -1e9)
    """),
    "constant through a constructor": TORCH
    + dedent("""
        class Pool(nn.Module):
            def __init__(self, fill=-1e4):
                super().__init__()
                self.fill = fill
            def forward(self, x, mask):
                return x.masked_fill(mask, self.fill)  # MXP202
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.pool = Pool(fill=-2 ** 32 + 1)
            def forward(self, x, mask):
                return self.pool(x, mask)
    """),
    "guarded by an early return": TORCH
    + dedent("""
        def hide(scores, mask):
            if scores.dtype == torch.float16:
                return scores.masked_fill(mask, -1e4)
            return scores.masked_fill(mask, -1e9)
    """),
    "limit chosen by a helper": TORCH
    + dedent("""
        def lowest(dtype):
            return -6e4 if dtype is torch.float16 else -1e20
        def hide(scores, mask):
            return scores.masked_fill(mask, lowest(scores.dtype))
    """),
    "upcast and cast back under one flag": TORCH
    + dedent("""
        class Attention(nn.Module):
            def forward(self, scores, value):
                dtype = scores.dtype
                if self.upcast:
                    scores = scores.float()
                weights = scores.softmax(-1)
                if self.upcast:
                    weights = weights.to(dtype)
                return weights @ value
    """),
    "float32 only on the other path": TF
    + dedent("""
        class Block(keras.layers.Layer):
            def build(self, shape):
                self.dense = keras.layers.Dense(4)
            def call(self, x):
                if self.wide:
                    x = tf.cast(x, tf.float32)
                if not self.wide:
                    return x + self.dense(x)
                return x
    """),
    "widened at the end of a loop": TORCH
    + dedent("""
        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
            def forward(self, x):
                for layer in self.layers:
                    x = layer(x) + torch.randn(x.shape)  # MXP102
                return x
    """),
    "sum that starts from a scalar tensor": TORCH
    + dedent("""
        class Mix(nn.Module):
            def __init__(self):
                super().__init__()
                self.inner, self.outer = nn.Linear(4, 4), nn.Linear(4, 4)
            def forward(self, x):
                total = torch.tensor(0.0)
                for part in x.split(1):
                    total = total + self.inner(part)
                return self.outer(total.t())
    """),
    "mixing is allowed under autocast": TORCH
    + dedent("""
        def attend(scores, value):
            with torch.autocast("cuda"):
                return scores.float().softmax(-1) @ value
    """),
    "buffer against plain attribute": TORCH
    + dedent("""
        class Project(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("cast", torch.randn(4, 4))
                self.kept = torch.randn(4, 4)  # MXP102
            def forward(self, x):
                return x @ self.cast @ self.kept
    """),
    "norm with no weights": TORCH
    + dedent("""
        class Norm(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm = nn.LayerNorm(4, elementwise_affine=False)
            def forward(self, x):
                return self.norm(x.float()).type_as(x)
    """),
    "Keras 2 casts the first argument only": TF
    + dedent("""
        class Add(keras.layers.Layer):
            def call(self, x, bias):
                return x + bias
        class Model(keras.Model):
            def __init__(self):
                super().__init__()
                self.add = Add()
            def call(self, x):
                x = self.add(tf.ones([4]), x)
                return self.add(x, tf.ones([4]))  # MXP102
    """),
    "Keras 3 casts every argument": dedent("""
        import keras
        class Add(keras.Layer):
            def call(self, x, bias):
                return x + bias
        class Model(keras.Model):
            def __init__(self):
                super().__init__()
                self.add = Add()
            def call(self, x):
                return self.add(x, keras.ops.ones([4]))
    """),
    "traced branches": TF
    + dedent("""
        class Fit(keras.layers.Layer):
            def call(self, x):
                if tf.shape(x)[1] != 8:
                    x = tf.image.resize(x, (8, 8))  # MXP102
                return x
    """),
    "causal and padding masks": TORCH
    + dedent("""
        def causal(scores):
            future = torch.ones_like(scores).triu(1).bool()
            return scores.masked_fill(future, -math.inf).softmax(-1)
        def padded(scores, lengths):
            future = torch.ones_like(scores).triu(1).bool()
            beyond = torch.arange(8) >= lengths[:, None, None]
            return scores.masked_fill(future | beyond, -math.inf).softmax(-1)  # MXP201
        def diagonal_kept(scores, keep):
            keep = keep | torch.eye(8, dtype=torch.bool)
            return scores.masked_fill(~keep, -math.inf).softmax(-1)
        def overwritten(scores, keep):
            weights = scores.masked_fill(~keep, -math.inf).softmax(-1)
            return weights.masked_fill(~keep, 0.0)
    """),
    "Flax attention is a plain softmax": JAX
    + dedent("""
        def weights(q, k, keep):
            bias = jnp.where(keep, 0.0, -jnp.inf)  # MXP201
            return nn.dot_product_attention_weights(q, k, bias=bias)
    """),
    "residual added in a sublayer": TORCH
    + dedent("""
        class Output(nn.Module):
            def __init__(self):
                super().__init__()
                self.dense = nn.Linear(4, 4)
            def forward(self, hidden, stream):
                return self.dense(hidden) + stream  # MXP301
        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm, self.output = nn.LayerNorm(4), Output()
            def forward(self, x):
                return self.output(self.norm(x), x)
    """),
    "post-norm in a loop": TORCH
    + dedent("""
        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.norm, self.dense = nn.LayerNorm(4), nn.Linear(4, 4)
            def forward(self, x):
                for _ in range(4):
                    x = self.norm(x + self.dense(x))
                return x
    """),
    "recursion": TORCH
    + dedent("""
        def even(x, n):
            return odd(x, n - 1) if n else x.masked_fill(x < 0, -1e9)  # MXP202
        def odd(x, n):
            return even(x, n - 1)
    """),
    "example inputs of a script": TORCH
    + dedent("""
        class Head(nn.Module):
            def __init__(self):
                super().__init__()
                self.dense = nn.Linear(4, 4)
            def forward(self, x):
                return self.dense(x)
        def main():
            print(Head()(torch.randn(2, 4)), nn.Linear(4, 4)(torch.ones(4)))
        if __name__ == "__main__":
            Head()(torch.randn(2, 4))
    """),
    "float32 data into a Keras model": TF
    + dedent("""
        class Scale(keras.layers.Layer):
            def call(self, x):
                return 2 * x
        def train_step(model, x, y):
            logits = tf.cast(model(x), tf.float32)
            return tf.reduce_mean(logits * tf.cast(y, tf.float32))
    """),
    "Flax module that is only ever float32": JAX
    + dedent("""
        class Block(nn.Module):
            @nn.compact
            def __call__(self, x, keep):
                x = x + nn.Dense(4)(nn.LayerNorm()(x))
                return jnp.where(keep, x, -1e9)
    """),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name, tmp_path):
    write(tmp_path, {"model.py": PROGRAMS[name]})
    assert reported(tmp_path / "model.py") == marked(tmp_path / "model.py")


def test_a_scale_that_is_float32_on_one_path_is_only_a_warning(tmp_path):
    program = dedent("""
        class Embed(keras.layers.Layer):
            def __init__(self, scaled):
                self.scale = tf.math.sqrt(8.0) if scaled else 1.0
            def call(self, x):
                return x * self.scale
    """)
    write(tmp_path, {"model.py": TF + program})
    assert [f.level for f in check(tmp_path / "model.py").findings] == ["warning"]


TABLE = "import torch\ndef table(n):\n    return torch.randn(n, 4)\n"
USER = dedent("""
    class Model(Base):
        def forward(self, x):
            return self.dense(x + table(2))  # MXP102
""")
BASE = TORCH + dedent("""
    class Base(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(4, 4)
""")


@pytest.mark.parametrize(
    "imports",
    [
        "from .tables import table\nfrom .base import Base\n",
        "from pkg.tables import *\nfrom pkg.base import Base\n",
        "from . import table, base\nBase = base.Base\n",
        "import pkg.tables as t, pkg.base\ntable, Base = t.table, pkg.base.Base\n",
    ],
)
def test_flow_through_imports_and_base_classes(imports, tmp_path):
    files = {
        "pkg/__init__.py": "from .model import Model\nfrom .tables import table\n",
        "pkg/tables.py": TABLE,
        "pkg/base.py": BASE,
        "pkg/model.py": imports + USER,
    }
    write(tmp_path, files)
    model, tables = tmp_path / "pkg/model.py", tmp_path / "pkg/tables.py"
    assert reported(model) == marked(model)
    checked = check(model)
    assert str(tables) in checked.dependencies
    assert (str(tables), 3) in {(end.path, end.line) for end in checked.findings[0].related}
    assert reported(tables) == set()


def test_an_imported_function_is_not_run_on_arguments_that_it_would_refuse(tmp_path):
    program = dedent("""
        from helper import project
        def wrong(x):
            return project(torch.randn(4))
        def right(x):
            return project(torch.randn(4), x)  # MXP102
    """)
    helper = "import torch\ndef project(noise, x):\n    return noise @ x\n"
    write(tmp_path, {"model.py": TORCH + program, "helper.py": helper})
    assert reported(tmp_path / "model.py") == marked(tmp_path / "model.py")


def test_import_cycle_ends(tmp_path):
    hazard = "import torch\ndef hide(x, m):\n    return x.masked_fill(m, -1e9) * A  # MXP202\n"
    write(tmp_path, {"a.py": "from b import A\n" + hazard, "b.py": "from a import A\n"})
    assert reported(tmp_path / "a.py") == marked(tmp_path / "a.py")


def test_bfloat16_project_hears_nothing_of_float16s_range(tmp_path):
    text = TORCH + dedent("""
        def hide(scores, mask):
            scores = scores.masked_fill(mask, -1e9)
            return scores.masked_fill(mask, torch.finfo(torch.float32).min)  # MXP202
    """)
    write(tmp_path, {"model.py": text})
    assert reported(tmp_path / "model.py", ["bfloat16"]) == marked(tmp_path / "model.py")
    assert len(reported(tmp_path / "model.py", ["float16"])) == 2


def test_a_scale_that_does_not_fit_is_reported_and_keeps_its_value(tmp_path):
    program = dedent("""
        import tensorflow as tf
        class Layer(tf.keras.layers.Layer):
            def call(self, x, mask):
                penalty = 1e6 * tf.cast(mask > 0, x.dtype)
                return tf.tanh(x) * 1e6, x - penalty
    """)
    write(tmp_path, {"model.py": program})
    found = check(tmp_path / "model.py").findings
    assert [(f.code, f.fix is not None) for f in found] == [("MXP202", True), ("MXP202", False)]
