"""Generate straight-line tensor programs that can fail only through a mix of dtypes.

A program is a function `f(a, b)` of two half-precision 4x4 matrices. Its grammar has four sorts:
`<F>` a floating-point matrix, `<I>` an integer one, `<B>` a boolean one, and `<S>` a scalar.
Every statement feeds the result, so an operation that raises is never dead code.
"""

import re
from typing import NamedTuple

from hypothesis import strategies as st


class Grammar(NamedTuple):
    imports: str
    leaves: dict[str, list[str]]
    operations: dict[str, list[str]]


PARAMETERS = ["a", "b"] * 6  # As likely as all the factories together.
SCALARS = ["2.0", "0.5", "3", "math.sqrt(2)"]
OPERATORS = [
    *("<F> + <F>", "<F> - <F>", "<F> * <F>", "<F> / <F>", "<F> @ <F>"),
    *("<F> * <S>", "<S> * <F>", "<F> + <S>", "<S> - <F>", "<F> / <S>"),
    *("-<F>", "<F> ** 2", "<F>[:, :]"),
]
MASKS = ["<F> > 0", "<F> <= 0.5", "<I> > 1", "~<B>", "<B> & <B>"]

GRAMMARS = {
    "torch": Grammar(
        "import math\nimport torch\nimport torch.nn.functional as F",
        {
            "F": [
                *PARAMETERS,
                *("torch.zeros(4, 4)", "torch.ones((4, 4))", "torch.eye(4)", "torch.randn(4, 4)"),
                *("torch.full((4, 4), 0.5)", "torch.ones(4, 4, dtype=torch.float32)"),
                *("torch.zeros(4, 4, dtype=a.dtype)", "b.new_ones(4, 4)"),
            ],
            "I": ["torch.arange(16).reshape(4, 4)", "torch.ones(4, 4, dtype=torch.long)"],
            "B": ["a > 0", "torch.ones(4, 4, dtype=torch.bool)"],
            "S": [*SCALARS, "torch.tensor(2.0)", "torch.sqrt(torch.tensor(2.0))"],
        },
        {
            "F": [
                *OPERATORS,
                *("<F> * <I>", "<F> * <B>", "<B> * 0.5", "<I> / 2", "<I> * 0.5"),
                *("<F>.float()", "<B>.float()", "<I>.to(torch.float32)", "<B>.to(a.dtype)"),
                *("<F>.to(b.dtype)", "<F>.type_as(<F>)", "<F>.to(<F>)", "torch.zeros_like(<F>)"),
                *("torch.tanh(<F>)", "<F>.exp()", "F.relu(<F>)", "<F>.clamp(min=0.0)"),
                *("<F>.softmax(-1)", "F.softmax(<F>, dim=-1, dtype=torch.float32)"),
                *("<F>.transpose(0, 1)", "<F>.T", "<F>.reshape(4, 4)", "<F>.cumsum(0)"),
                *("<F>.sum(-1, keepdim=True).expand(4, 4)", "<F>.clone().add_(<F>)"),
                *("torch.matmul(<F>, <F>)", "F.linear(<F>, <F>)", "torch.maximum(<F>, <F>)"),
                *("torch.cat([<F>, <F>])[:4]", "torch.stack([<F>, <F>]).mean(0)"),
                *("torch.where(<B>, <F>, <F>)", "torch.where(<B>, 0.0, <F>)"),
                *("torch.where(<B>, 1.0, 0.0)", "<F>.masked_fill(<B>, 0.0)"),
            ],
            "I": ["<I> + 1", "<I> * <I>", "<B>.long()", "<F>.argsort(-1)"],
            "B": [*MASKS, "torch.isnan(<F>)", "<I>.bool()"],
        },
    ),
    "tensorflow": Grammar(
        "import math\nimport numpy as np\nimport tensorflow as tf",
        {
            "F": [
                *PARAMETERS,
                *("tf.zeros((4, 4))", "tf.eye(4)", "tf.fill((4, 4), 0.5)"),
                *("tf.random.uniform((4, 4))", "tf.one_hot(tf.range(4), 4)"),
                *("tf.ones((4, 4), tf.float32)", "tf.zeros((4, 4), dtype=a.dtype)"),
            ],
            "I": ["tf.reshape(tf.range(16), (4, 4))", "tf.ones((4, 4), tf.int32)"],
            "B": ["a > 0", "tf.ones((4, 4), tf.bool)"],
            "S": [*SCALARS, "tf.constant(2.0)", "tf.sqrt(2.0)", "tf.cast(2.0, a.dtype)"],
        },
        {
            "F": [
                *OPERATORS,
                *("<F> * np.sqrt(2.0)", "tf.cast(<F>, tf.float32)", "tf.cast(<B>, 'float32')"),
                *("tf.cast(<F>, a.dtype)", "tf.cast(<I>, <F>.dtype)", "tf.zeros_like(<F>)"),
                *("tf.tanh(<F>)", "tf.exp(<F>)", "tf.nn.relu(<F>)", "tf.nn.softmax(<F>)"),
                *("tf.clip_by_value(<F>, 0.0, 1.0)", "tf.transpose(<F>)", "tf.cumsum(<F>)"),
                *("tf.matmul(<F>, <F>)", "tf.add(<F>, <F>)", "tf.multiply(2.0, <F>)"),
                *("tf.maximum(<F>, 0.0)", "tf.maximum(0.0, <F>)", "tf.subtract(1.0, <F>)"),
                *("tf.concat([<F>, <F>], 0)[:4]", "tf.reduce_mean(tf.stack([<F>, <F>]), 0)"),
                *("tf.where(<B>, <F>, <F>)", "tf.where(<B>, <F>, 0.0)"),
                *("tf.where(<B>, 0.0, <F>)", "tf.where(<B>, 1.0, 0.0)"),
            ],
            "I": ["<I> + 1", "<I> * <I>", "tf.cast(<B>, tf.int32)", "tf.argsort(<F>)"],
            "B": [*MASKS, "tf.math.is_nan(<F>)", "tf.cast(<I>, tf.bool)"],
        },
    ),
    "jax": Grammar(
        "import math\nimport jax\nimport jax.numpy as jnp\nimport numpy as np\nfrom jax import lax",
        {
            "F": [
                *PARAMETERS,
                *("jnp.zeros((4, 4))", "jnp.eye(4)", "jnp.full((4, 4), 0.5)"),
                *("jax.random.normal(jax.random.key(0), (4, 4))", "jnp.ones((4, 4), jnp.float32)"),
                *("jax.nn.one_hot(jnp.arange(4), 4)", "jnp.zeros((4, 4), dtype=a.dtype)"),
            ],
            "I": ["jnp.arange(16).reshape(4, 4)", "jnp.ones((4, 4), jnp.int32)"],
            "B": ["a > 0", "jnp.ones((4, 4), dtype=bool)"],
            "S": [*SCALARS, "jnp.sqrt(2.0)", "jnp.array(2.0)", "jnp.float32(2)", "np.sqrt(2.0)"],
        },
        {
            "F": [
                *OPERATORS,
                *("<F> * <I>", "<F> * <B>", "<I> / 2"),
                *("<F>.astype(jnp.float32)", "<B>.astype('float32')", "<F>.astype(a.dtype)"),
                *("<I>.astype(b.dtype)", "jnp.asarray(<F>, dtype=a.dtype)", "jnp.zeros_like(<F>)"),
                *("jnp.tanh(<F>)", "jnp.exp(<F>)", "jax.nn.relu(<F>)", "jax.nn.softmax(<F>)"),
                *("jnp.clip(<F>, 0.0, 1.0)", "<F>.T", "jnp.cumsum(<F>, axis=0)"),
                *("jnp.matmul(<F>, <F>)", "jnp.dot(<F>, <F>, preferred_element_type=jnp.float32)"),
                *("jnp.maximum(0.0, <F>)", "jnp.maximum(<F>, <F>)", "<F>.at[0].set(1.0)"),
                *("jnp.concatenate([<F>, <F>])[:4]", "jnp.stack([<F>, <F>]).mean(0)"),
                *("jnp.where(<B>, <F>, <F>)", "jnp.where(<B>, 0.0, <F>)"),
                *("jnp.where(<B>, 1.0, 0.0)", "lax.select(<B>, <F>, <F>)"),
                *("lax.add(<F>, <F>)", "lax.dynamic_update_slice(<F>, <F>, (0, 0))"),
            ],
            "I": ["<I> + 1", "<I> * <I>", "<B>.astype(jnp.int32)", "jnp.argsort(<F>)"],
            "B": [*MASKS, "jnp.isnan(<F>)", "<I>.astype(bool)"],
        },
    ),
}


@st.composite
def programs(draw: st.DrawFn, framework: str) -> str:
    grammar = GRAMMARS[framework]
    statements: list[str] = []

    def value(sort: str, depth: int) -> str:
        """Emit the statements that compute a value of this sort, and return its name."""
        choices = grammar.operations.get(sort) if depth else None
        expression = re.sub(
            r"<(\w)>",
            lambda slot: value(slot[1], depth - draw(st.integers(1, depth))),
            draw(st.sampled_from(choices or grammar.leaves[sort])),
        )
        if expression.isidentifier():
            return expression
        statements.append(f"    v{len(statements)} = {expression}\n")
        return f"v{len(statements) - 1}"

    result = value(draw(st.sampled_from("FFFFFFFFIB")), depth=4)
    return f"{grammar.imports}\n\n\ndef f(a, b):\n{''.join(statements)}    return {result}\n"
