"""Turn what a repair intends into edits, in the words of the file that it changes."""

from dtype_lint.fixers import imports, spelling
from dtype_lint.fixers.text import SourceText
from dtype_lint.frameworks.arrays import JAX, KERAS, TF, TORCH, Framework
from dtype_lint.model.edits import Edit
from dtype_lint.model.halves import Halves
from dtype_lint.model.intents import FLOAT32, Dialect, Fix, InFloat32, Intent, Like, MakeLike
from dtype_lint.repair.syntax import Expression
from dtype_lint.rules.support.rewrite import is_plain


class Wording:
    """Use one for each step: it collects the imports that the step needs."""

    def __init__(self, at: Expression, framework: Framework, halves: Halves) -> None:
        self._at, self._module, self.halves = at, at.file.module, halves
        self._imports: list[Edit] = []
        roots = {name.partition(".")[0] for name in self._module.imported_names}
        # Keras 3 code must stay independent of the backend that happened to run it.
        self.framework = KERAS if KERAS in roots and not roots & {TF, TORCH, JAX} else framework

    def name(self, dotted: str) -> str:
        """Spell a dotted name through the file's imports, adding one if there is none."""
        spelt = imports.spell(dotted, self._module.imported_names)
        if spelt.package:
            self._imports.append(imports.new_import(spelt, self._module.tree, self._at.span.line))
        return spelt.text

    def edits(self, *changes: Intent | Edit) -> tuple[Edit, ...]:
        module, file = self._module, self._at.file
        if self.framework not in (TORCH, TF, KERAS, JAX):
            return ()
        has_ops = imports.uses_keras_3(module.imported_names, module.spells)
        dialect = Dialect((*module.imported_names.items(),), has_ops, file.uses)
        fix = Fix((*changes, *self._imports), False, "", dialect)
        return spelling.edits_of(fix, file.tree, SourceText(file.source.text))

    def like(self, dtype: str) -> Like:
        """`dtype` gave the half type in the run. Another caller may pass integers there."""
        tensor = dtype.removesuffix(".dtype")
        if tensor in (dtype, "self"):
            return Like(dtype, is_dtype=True)
        return Like(tensor, may_be_integer=not self._at.shows_floating(dtype))

    def widen(self, value: Expression, dtype: str | None) -> Intent | None:
        """`dtype` gives the half dtype there, for a value that cannot be written twice."""
        like = Like(value.written) if is_plain(value.node) else dtype and self.like(dtype)
        return InFloat32(value.span, self.framework, like, halves=self.halves) if like else None

    def float32_for(self, argument: Expression) -> Intent:
        if "float16" in argument.text or argument.text.endswith(".half"):
            return MakeLike(argument.span, self.framework, FLOAT32, "dtype")
        like = Like(argument.written, is_dtype=True)
        return InFloat32(argument.span, self.framework, like, "dtype", self.halves)
