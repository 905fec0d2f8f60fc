"""How each framework spells a cast, a limit and a clamp, in a file's own import aliases."""

import ast

from dtype_lint.edits import Define, Edit, Span, Wrap
from dtype_lint.repair.syntax import File


class Dialect:
    """Use one for each step: it collects the imports that the step needs."""

    def __init__(self, file: File, framework: str) -> None:
        self._file = file
        self.imports: list[Edit] = []
        roots = {name.partition(".")[0] for name in file.imports}
        # Keras 3 code must stay independent of the backend that happened to run it.
        uses_ops = "keras" in roots and not roots & {"tensorflow", "torch", "jax"}
        self.framework = "keras" if uses_ops else framework

    def name(self, dotted: str) -> str:
        """Spell a dotted name through the file's imports, adding one if there is none."""
        parts = dotted.split(".")
        for size in range(len(parts), 0, -1):
            prefix = ".".join(parts[:size])
            if alias := self._file.imports.get(prefix) or self._file.imports.get(
                f"tensorflow.{prefix}"
            ):
                return ".".join([alias, *parts[size:]])
        usual = {"tensorflow": "tf", "jax.numpy": "jnp"}
        module = "jax.numpy" if dotted.startswith("jax.numpy") else parts[0]
        line = f"import {module} as {usual[module]}" if module in usual else f"import {module}"
        self.imports.append(Define(self._import_line(), f"{line}\n"))
        return usual.get(module, module) + dotted.removeprefix(module)

    def _import_line(self) -> int:
        def is_header(node: ast.stmt) -> bool:
            is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            return is_docstring or getattr(node, "module", None) == "__future__"

        first = next(node for node in self._file.tree.body if not is_header(node))
        return min(each.lineno for each in (first, *getattr(first, "decorator_list", ())))

    def float32(self) -> str:
        module = {"torch": "torch", "tensorflow": "tensorflow", "jax": "jax.numpy"}
        if self.framework in module:
            return self.name(f"{module[self.framework]}.float32")
        return '"float32"'

    def cast(self, span: Span, dtype: str) -> Wrap:
        if self.framework == "torch":
            return Wrap(span, "", f".to({dtype})")
        if self.framework == "jax":
            return Wrap(span, "", f".astype({dtype})")
        function = "keras.ops.cast" if self.framework == "keras" else "tensorflow.cast"
        return Wrap(span, f"{self.name(function)}(", f", {dtype})")

    def cast_text(self, name: str, dtype: str | None = None) -> str:
        """Spell a cast of a plain name, to float32 by default."""
        nowhere = Span(0, 0, 0, 0)
        wrap = self.widen(nowhere) if dtype is None else self.cast(nowhere, dtype)
        return f"{wrap.prefix}{name}{wrap.suffix}"

    def cast_number(self, span: Span, dtype: str) -> Wrap:
        if self.framework in ("tensorflow", "keras"):
            return self.cast(span, dtype)
        function = "torch.tensor" if self.framework == "torch" else "jax.numpy.asarray"
        return Wrap(span, f"{self.name(function)}(", f", dtype={dtype})")

    def widen(self, span: Span) -> Wrap:
        if self.framework == "torch":
            return Wrap(span, "", ".float()")
        return self.cast(span, self.float32())

    def limit(self, dtype: str, which: str) -> str:
        """Spell the `min` or the `max` of a dtype."""
        if self.framework == "tensorflow":
            is_object = dtype.endswith(".dtype")
            return (
                f"{dtype if is_object else self.name('tensorflow.as_dtype') + f'({dtype})'}.{which}"
            )
        if self.framework == "keras":
            if not dtype.endswith("compute_dtype"):
                dtype = f"{self.name('keras.backend.standardize_dtype')}({dtype})"
            return f"float({self.name('ml_dtypes.finfo')}({dtype}).{which})"
        finfo = "torch.finfo" if self.framework == "torch" else "jax.numpy.finfo"
        return f"{self.name(finfo)}({dtype}).{which}"

    def python_limit(self, dtype: str, which: str) -> str:
        """Spell a limit that can be compared with a Python number without rounding it."""
        limit = self.limit(dtype, which)
        return f"float({limit})" if self.framework in ("tensorflow", "jax") else limit

    def clamp(self, span: Span, dtype: str) -> Wrap:
        bounds = f"{self.limit(dtype, 'min')}, {self.limit(dtype, 'max')}"
        if self.framework == "torch":
            return Wrap(span, "", f".clamp({bounds})")
        function = {"tensorflow": "tensorflow.clip_by_value", "jax": "jax.numpy.clip"}
        name = self.name(function.get(self.framework, "keras.ops.clip"))
        return Wrap(span, f"{name}(", f", {bounds})")
