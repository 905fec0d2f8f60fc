"""Spell a repair's edits so that they act on the half types that fail, and on nothing else."""

from dtype_lint.analysis.proofs.points import is_plain
from dtype_lint.analysis.proofs.terms import Fact
from dtype_lint.fixers import imports
from dtype_lint.fixers.spelling import Around, Speller, needs_brackets
from dtype_lint.frameworks.arrays import JAX, KERAS, TF, TORCH, Framework
from dtype_lint.model.edits import Edit, Prefer, Replace, Wrap
from dtype_lint.model.halves import Halves
from dtype_lint.repair.syntax import Expression


class Dialect:
    """Use one for each step: it collects the imports that the step needs."""

    def __init__(self, at: Expression, framework: Framework, halves: Halves) -> None:
        self._at, self._module, self.halves = at, at.file.module, halves
        self.imports: list[Edit] = []
        imported = self._module.imported_names
        roots = {name.partition(".")[0] for name in imported}
        # Keras 3 code must stay independent of the backend that happened to run it.
        self.framework = KERAS if KERAS in roots and not roots & {TF, TORCH, JAX} else framework
        has_ops = imports.uses_keras_3(imported, self._module.spells)
        self.speller = Speller(self.framework, self.name, has_ops)

    def name(self, dotted: str) -> str:
        """Spell a dotted name through the file's imports, adding one if there is none."""
        spelling = imports.spell(dotted, self._module.imported_names, {})
        if spelling.package:
            self.imports.append(imports.new_import(spelling, self._module.tree, self._at.span.line))
        return spelling.text

    def is_half(self, dtype: str) -> str:
        """Test what gave the half dtype in the run. In another it may be None, or a number."""
        tensor = dtype.removesuffix(".dtype")
        if tensor in (dtype, "self"):
            return self.speller.dtype_is(dtype, self.halves)
        is_array = self._at.proves(tensor, Fact.ARRAY)
        return self.speller.tensor_is(tensor, self.halves, surely_array=is_array)

    def prefer(self, value: Expression, text: str, test: str) -> Prefer:
        is_operand = needs_brackets(value.node, value.statement.node)
        return Prefer(value.span, f"{text} if {test} else ", is_operand)

    def narrow(self, value: Expression, dtype: str, change: Around) -> Edit:
        if self._at.shows_floating(dtype):
            return Wrap(value.span, *change)
        if is_plain(value.node):
            return self.prefer(value, change(value.text), self.is_half(dtype))
        if self.framework == TORCH and dtype.endswith(".weight.dtype"):
            weight = dtype.removesuffix(".dtype")  # Quantization replaces it.
            test = f"{self.speller.is_tensor(weight)} and {weight}.is_floating_point()"
            chosen = f"{dtype} if {test} else {self.speller.dtype('float32')}"
            return Wrap(value.span, change.prefix, change.suffix.replace(dtype, chosen))
        tensor = dtype.removesuffix(".dtype")
        if tensor not in (dtype, "self") and self.framework in (TORCH, JAX):
            # Another caller may pass integers there, and must still get a fraction back.
            chosen = f"({tensor} * 1.0).dtype"
            return Wrap(value.span, change.prefix, change.suffix.replace(dtype, chosen))
        return Wrap(value.span, *change)

    def widen(self, value: Expression, dtype: str | None) -> Edit | None:
        """`dtype` gives the half dtype there, for a value that cannot be written twice."""
        if is_plain(value.node):
            wide = self.speller.to_float32()(value.text)
            return self.prefer(value, wide, self.is_half(f"{value.text}.dtype"))
        if dtype is None:
            return None
        return Wrap(value.span, *self.speller.cast(self.at_least_float32(dtype)))

    def at_least_float32(self, dtype: str) -> str:
        if self.speller.can_promote and dtype != "self.dtype":  # That may be None, in Flax.
            return self.speller.at_least_float32(dtype)
        return f"{self.speller.dtype('float32')} if {self.is_half(dtype)} else {dtype}"

    def float32_for(self, dtype_argument: Expression) -> Edit:
        float32 = self.speller.dtype("float32")
        if "float16" in dtype_argument.text or dtype_argument.text.endswith(".half"):
            return Replace(dtype_argument.span, float32)
        return self.prefer(dtype_argument, float32, self.is_half(dtype_argument.text))
