"""Generate the source of small models: hazards and harmless code, in varied layouts.

The models are only linted, never run. `$name` in a template stands for an imported module.
"""

import textwrap
from string import Template
from typing import NamedTuple

from hypothesis import strategies as st


class Dialect(NamedTuple):
    imports: dict[str, str]  # usual alias -> module
    header: str  # a class, up to the body of a method of `x` and the boolean `mask`
    statements: tuple[str, ...]  # each takes `x` and leaves `x`


TORCH = Dialect(
    {"torch": "torch", "nn": "torch.nn", "F": "torch.nn.functional"},
    """\
class Block($nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = $nn.LayerNorm(8)
        self.proj = $nn.Linear(8, 8)

    def forward(self, x, mask):
""",
    (
        "x = self.proj(x * mask.float())",
        "x = self.proj($torch.cat([x, $torch.zeros(2, 8)]))",
        "x = self.proj(x * $torch.where(mask, 1.0, 0.0))",
        "w = $F.softmax(x, dim=-1, dtype=$torch.float32)\nx = $torch.matmul(w, x)",
        "x = x.masked_fill(mask, -1e9).softmax(-1)",
        "x = x.masked_fill(\n    mask,  # padding\n    BLOCKED,\n)\nx = $F.softmax(x, dim=-1)",
        "x = $F.softmax(x.masked_fill(mask, float('-inf')), dim=-1)",
        "bias = mask.to(x.dtype) * $torch.finfo(x.dtype).min\nx = (x + bias).softmax(-1)",
        "x = x + self.proj(self.norm(x))",
        "x += self.proj(self.norm(x))",
        "x = x * $torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-12)",
        "x = $torch.log(1 + $torch.exp(x))",
        "x = $F.normalize(x, dim=-1)",
        "x = $torch.linalg.inv(x)",
        "x = $torch.tanh(x) * 0.5",
        "x = self.proj($torch.where(mask, 0.0, x))",
        "x = $F.softmax(x.float(), dim=-1).type_as(x)",
    ),
)
TENSORFLOW = Dialect(
    {"tf": "tensorflow", "keras": "tf_keras"},
    """\
class Block($keras.layers.Layer):
    def __init__(self):
        super().__init__()
        self.norm = $keras.layers.LayerNormalization()
        self.proj = $keras.layers.Dense(8)

    def call(self, x, mask):
""",
    (
        "x = x * $tf.cast(mask, $tf.float32)",
        "keep = $tf.cast(mask, self.dtype)\nx *= keep",
        "x = x + $tf.random.normal($tf.shape(x))",
        "x = $tf.concat([x, $tf.zeros((2, 8))], axis=0)",
        "x = $tf.where(mask, 0.0, x)",
        "x = $tf.where(\n    mask,  # padding\n    x=float('-inf'),\n    y=x,\n)\n"
        "x = $tf.nn.softmax(x)",
        "x = $tf.maximum(0.0, x)",
        "x = $tf.nn.softmax(x + $tf.cast(mask, x.dtype) * BLOCKED)",
        "x = $tf.nn.softmax(x + $tf.cast(mask, x.dtype) * x.dtype.min)",
        "x = x + self.proj(self.norm(x))",
        "x = x * $tf.math.rsqrt($tf.reduce_mean($tf.square(x), -1, keepdims=True) + 1e-12)",
        "x = $tf.math.log(1 + $tf.exp(x))",
        "x = $tf.math.l2_normalize(x, axis=-1)",
        "x = $tf.tanh(x) * 0.5",
        "x = $tf.where(mask, x, 0.0)",
        "x = $tf.cast($tf.nn.softmax($tf.cast(x, $tf.float32)), x.dtype)",
    ),
)
KERAS = Dialect(
    {"ops": "keras.ops", "layers": "keras.layers"},
    """\
class Block($layers.Layer):
    def __init__(self):
        super().__init__()
        self.norm = $layers.LayerNormalization()
        self.proj = $layers.Dense(8)

    def call(self, x, mask):
""",
    (
        "x = x * $ops.cast(mask, 'float32')",
        "x = x + $ops.ones((2, 8))",
        "x = $ops.softmax($ops.where(mask, BLOCKED, x))",
        "x = $ops.softmax($ops.where(mask, float('-inf'), x))",
        "x = x + self.proj(self.norm(x))",
        "x = x * $ops.rsqrt($ops.mean($ops.square(x), axis=-1, keepdims=True) + 1e-12)",
        "x = $ops.log1p($ops.exp(x))",
        "x = $ops.tanh(x) * 0.5",
        "x = $ops.where(mask, 0.0, x)",
    ),
)
FLAX = Dialect(
    {"jax": "jax", "jnp": "jax.numpy", "lax": "jax.lax", "nn": "flax.linen"},
    """\
class Block($nn.Module):
    dtype: $jnp.dtype = $jnp.float32

    def setup(self):
        self.norm = $nn.LayerNorm(dtype=self.dtype)
        self.proj = $nn.Dense(8, dtype=self.dtype)

    def __call__(self, x, mask):
""",
    (
        "x = $lax.select(mask, $jnp.zeros(x.shape), x)",
        "cache = $jnp.zeros((4, 8), $jnp.float32)\nx = $lax.dynamic_update_slice(cache, x, (0, 0))",
        "x = $jax.nn.softmax($jnp.where(mask, -1e9, x))",
        "x = $jnp.where(\n    mask,  # padding\n    BLOCKED,\n    x,\n)\nx = $nn.softmax(x)",
        "x = $jax.nn.softmax($jnp.where(mask, -$jnp.inf, x))",
        "x = $nn.softmax(x + mask.astype(x.dtype) * $jnp.finfo(x.dtype).min)",
        "x = x + self.proj(self.norm(x))",
        "x = x * $lax.rsqrt($jnp.mean(x**2, axis=-1, keepdims=True) + 1e-12)",
        "x = $jnp.log(1 + $jnp.exp(x))",
        "x = $jnp.linalg.inv(x)",
        "x = $jnp.tanh(x) * 0.5",
        "x = $jnp.where(mask, 0.0, x)",
    ),
)

# Code that no fix has a reason to touch, written as no formatter would leave it.
BYSTANDERS = (
    "label   =  'größe 宽度 🙂'",
    "sizes = [ 1,2 ,\n  3 ,]",
    "count = 1 + \\\n      2",
    'note = """tf.float32\n  -1e9 """',
    "#a comment with trailing space  ",
    "width=( 0X10 ) ;",
)
PREFIX = "tag = 'é宽🙂' ;  "  # Puts byte and character columns apart on a hazard's own line.
COMMENT = "   #  why: 理由"
BLOCKS = ("", "", "if self.enabled:", "for _ in range(2):", "with self.scope():")
EPILOGUE = "def  unrelated( a,b = 1e-9 ) :\n\treturn ( a ,b )\n"


class Step(NamedTuple):
    statement: str
    block: str
    bystander: str
    prefixed: bool
    commented: bool


class Model(NamedTuple):
    dialect: Dialect
    steps: list[Step]
    indent: str
    newline: str
    final_newline: bool

    def source(self, aliases: dict[str, str] | None = None) -> str:
        names = {alias: alias for alias in self.dialect.imports} | (aliases or {})
        imports = "".join(
            f"import {module}\n"
            if module == names[alias]
            else f"import {module} as {names[alias]}\n"
            for alias, module in self.dialect.imports.items()
        )
        body = "".join(map(_render, self.steps)) + "return x\n"
        model = self.dialect.header + textwrap.indent(body, " " * 8)
        text = f"{imports}\nBLOCKED = -1e30\n\n\n{Template(model).substitute(names)}\n\n{EPILOGUE}"
        text = text if self.final_newline else text.rstrip("\n")
        return text.replace("    ", self.indent).replace("\n", self.newline)

    def untouchable(self) -> list[str]:
        """Return the pieces of the source that every fix must leave as they are, in order."""
        pieces = []
        for step in self.steps:
            pieces += [line.lstrip() for line in step.bystander.splitlines()]
            pieces += [PREFIX.rstrip()] * step.prefixed
            pieces += ["# padding"] * ("# padding" in step.statement)
            pieces += [COMMENT.lstrip()] * step.commented
        return pieces + EPILOGUE.splitlines()


def _render(step: Step) -> str:
    text = PREFIX * step.prefixed + step.statement + COMMENT * step.commented + "\n"
    if step.block:
        text = f"{step.block}\n{textwrap.indent(text, '    ')}"
    return f"{step.bystander}\n{text}"


@st.composite
def models(draw: st.DrawFn) -> Model:
    dialect = draw(st.sampled_from([TORCH, TENSORFLOW, KERAS, FLAX]))
    step = st.builds(
        Step,
        st.sampled_from(dialect.statements),
        st.sampled_from(BLOCKS),
        st.sampled_from(("", *BYSTANDERS)),
        st.booleans(),
        st.booleans(),
    )
    return Model(
        dialect,
        draw(st.lists(step, min_size=1, max_size=5)),
        draw(st.sampled_from(["    ", "  ", "\t"])),
        draw(st.sampled_from(["\n", "\r\n"])),
        draw(st.booleans()),
    )
