"""Spell each intent as a maintainer would. A use that the project shows swaps one expression."""

import ast
import math
import re

from dtype_lint.fixers import expressions, imports
from dtype_lint.fixers.text import SourceText
from dtype_lint.frameworks.arrays import JAX, KERAS, TF, TORCH, Framework
from dtype_lint.model import uses
from dtype_lint.model.edits import (
    AddKeyword,
    Define,
    Edit,
    InsertAfter,
    InsertBefore,
    Lift,
    Prefer,
    Replace,
    Span,
    Wrap,
)
from dtype_lint.model.halves import BFLOAT16, BFLOAT16_MAX, BOTH, FLOAT16, FLOAT16_MAX, Half, Halves
from dtype_lint.model.intents import (
    FLOAT32,
    Bound,
    CastLike,
    Clamp,
    Dialect,
    Fix,
    InFloat32,
    Intent,
    Like,
    MakeLike,
)

_FRAMEWORKS: dict[str, Framework] = {each: each for each in (TORCH, TF, KERAS, JAX)}
_LITERAL = re.compile(r"-?[\d._e+-]+|-?float\(.-?inf.\)")
_FLOAT16_RANGE, _FITS_BFLOAT16 = "-65504.0, 65504.0", "1e38"
_ROUNDS_UP = "5e-8"  # To the least float16 above 0, which is itself a little larger.


def edits_of(fix: Fix, tree: ast.Module, text: SourceText) -> tuple[Edit, ...]:
    edits: list[Edit] = []
    for change in fix.changes:
        if isinstance(change, Intent):
            speller = _Speller(_FRAMEWORKS[change.framework], fix.dialect, text)
            edits.append(speller.spell(change))
            edits += [imports.new_import(e, tree, change.span.line) for e in speller.missing]
        else:
            edits.append(change)
    needed = dict.fromkeys(each for each in edits if isinstance(each, Define))
    return (*(each for each in edits if not isinstance(each, Define)), *needed)


class _Speller:
    def __init__(self, framework: Framework, dialect: Dialect, text: SourceText) -> None:
        self._framework, self._dialect, self._text = framework, dialect, text
        self.missing: list[imports.Spelling] = []

    def spell(self, intent: Intent) -> Edit:
        match intent:
            case MakeLike():
                return self._make_like(intent)
            case CastLike():
                return self._cast_like(intent)
            case InFloat32():
                return self._in_float32(intent)
            case Bound():
                return self._bound(intent)
            case Clamp():
                return self._clamp(intent)

    def _make_like(self, intent: MakeLike) -> Edit:
        span, _, like, at = intent
        if at == "zero":
            return Replace(span, f"{self._function('zeros_like')}({like.text})")
        if at == "new":
            return Replace(span, expressions.as_new(self._text.source(span), like.text))
        if at == "call":
            return AddKeyword(span, "dtype", self._dtype(like))
        return Replace(span, f"to({self._dtype(like)})" if at == "method" else self._dtype(like))

    def _cast_like(self, intent: CastLike) -> Edit:
        span, _, like, what, variable = intent
        if variable:
            return self._rebinding(span, variable, self._dtype(like))
        if like == FLOAT32 and self._framework == TORCH and what == "tensor":
            return Wrap(span, "", ".float()")
        dtype = self._dtype(like)
        prefix, suffix = self._cast(dtype)
        if what == "parts":
            return Wrap(span, f"[{prefix}part{suffix} for part in ", "]")
        if what == "mask":
            return Wrap(span, f"{self._function('saturate_cast')}(", f", {dtype})")
        if what == "tensor" or self._framework == KERAS:
            return Wrap(span, prefix, suffix)
        if self._framework == TF:  # `tf.cast` would round a number to float32 on the way.
            maker = (
                "constant" if _LITERAL.fullmatch(self._text.source(span)) else "convert_to_tensor"
            )
            return Wrap(span, f"{self._function(maker)}(", f", {dtype})")
        maker = "tensor" if self._framework == TORCH else "asarray"
        return Wrap(span, f"{self._function(maker)}(", f", dtype={dtype})")

    def _in_float32(self, intent: InFloat32) -> Edit:
        span, _, like, at, halves, name = intent
        dtype, float32 = self._dtype(like._replace(may_be_integer=False)), self._named("float32")
        is_plain = halves == BOTH and dtype != "self.dtype"  # That may be None, in Flax.
        if is_plain and self._framework.promotes:
            wide = f"{self._function('promote_types')}({dtype}, {float32})"
        elif is_plain and self._framework == KERAS and self._dialect.has_keras_ops:
            wide = f"{self._name('keras.backend.result_type')}({dtype}, {float32})"
        else:
            wide = f"{float32} if {self._is_among(dtype, halves)} else {dtype}"
        if at == "name":
            return InsertBefore(span, f"{name} = {wide}")
        if at == "variable":
            return self._rebinding(span, like.text, wide)
        if at == "type_as":
            return Replace(span, f"to({like.text}.device, {wide})")
        return Replace(span, wide) if at == "dtype" else Wrap(span, *self._cast(wide))

    def _rebinding(self, statement: Span, name: str, dtype: str) -> Edit:
        prefix, suffix = self._cast(dtype)
        return InsertBefore(statement, f"{name} = {prefix}{name}{suffix}")

    def _bound(self, intent: Bound) -> Edit:
        span, _, like, number, halved, at, _ = intent
        if at == "limit":
            return Wrap(span, "", " / 2")
        if at in ("floor", "eps"):
            least = f"{_ROUNDS_UP} if {self._is_among(self._dtype(like), FLOAT16)} else "
            return (
                Prefer(span, least) if at == "floor" else AddKeyword(span, at, f"{least}{number}")
            )
        lacks_finfo = self._framework == TORCH and self._dialect.uses & {uses.TORCHSCRIPT, uses.FX}
        if (
            lacks_finfo
            or self._framework == KERAS
            or (like.may_be_integer and self._framework != JAX)
        ):
            return self._bound_by_test(intent._replace(like=like._replace(may_be_integer=False)))
        limit = self._limit(like, "min" if number < 0 else "max") + " / 2" * halved
        if at == "literal":
            return Replace(span, limit)
        choose = "max" if number < 0 else "min"
        if at == "traced":
            return Wrap(span, f"{self._function(f'{choose}imum')}(", f", {limit})")
        # NumPy would compare its scalar with the constant in float16.
        limit = limit if self._framework == TORCH else f"float({limit})"
        if at == "infinity":
            return Replace(span, f"{choose}({'-' * (number < 0)}{_FITS_BFLOAT16}, {limit})")
        return Wrap(span, f"{choose}(", f", {limit})")

    def _bound_by_test(self, intent: Bound) -> Edit:
        span, _, like, number, halved, at, is_integer = intent
        dtype, sign, old = self._dtype(like), "-" * (number < 0), self._text.source(span)
        is_float16 = self._is_among(dtype, FLOAT16)
        # TorchScript wants one type from both arms.
        small = f"{sign}{FLOAT16_MAX / (1 + halved):.{int(not is_integer)}f}"
        large = sign + _FITS_BFLOAT16
        if at in ("number", "traced") and not _LITERAL.fullmatch(old):
            small, large = (f"{'max' if sign else 'min'}({old}, {each})" for each in (small, large))
        if math.isinf(number):
            return Replace(span, f"{small} if {is_float16} else {large}")
        if abs(number) > BFLOAT16_MAX:
            is_bfloat16 = self._is_among(dtype, BFLOAT16)
            return Prefer(span, f"{small} if {is_float16} else {large} if {is_bfloat16} else ")
        return Prefer(span, f"{small} if {is_float16} else ")

    def _clamp(self, intent: Clamp) -> Edit:
        span, _, name, statement, in_place, floor, like = intent
        if like is not None:
            return Wrap(span, *self._saturate(like))
        prefix, suffix = self._at_least(floor) if floor else self._between(_FLOAT16_RANGE)
        change = (
            f"{name}{suffix.replace('(', '_(')}" if in_place else f"{name} = {prefix}{name}{suffix}"
        )
        lines = f"if {self._is_among(f'{name}.dtype', FLOAT16)}:\n\t{change}"
        return Lift(span, statement, name, f"\n{lines}") if statement else InsertAfter(span, lines)

    def _saturate(self, like: Like) -> tuple[str, str]:
        """Bring an infinity back to the largest number, in an expression."""
        if self._framework == TF:
            return self._between(f"{self._limit(like, 'min')}, {self._limit(like, 'max')}")
        nan = self._name("torch.nan") if self._framework == TORCH else 'float("nan")'
        return f"{self._function('nan_to_num')}(", f", nan={nan})"

    def _between(self, bounds: str) -> tuple[str, str]:
        if self._framework == TORCH:
            return "", f".clamp({bounds})"
        return (
            f"{self._function('clip_by_value' if self._framework == TF else 'clip')}(",
            f", {bounds})",
        )

    def _at_least(self, floor: str) -> tuple[str, str]:
        if self._framework == TORCH:
            return "", f".clamp(min={floor})"
        return f"{self._function('maximum')}(", f", {floor})"

    def _cast(self, dtype: str) -> tuple[str, str]:
        if self._framework.promotes:
            return "", f".{'to' if self._framework == TORCH else 'astype'}({dtype})"
        return f"{self._function('cast')}(", f", {dtype})"

    def _limit(self, like: Like, end: str) -> str:
        dtype = self._dtype(like)
        if self._framework != TF:
            return f"{self._function('finfo')}({dtype}).{end}"
        is_own = like == FLOAT32 or not (like.is_dtype or like.may_be_numpy)
        return f"{dtype}.{end}" if is_own else f"{self._function('as_dtype')}({dtype}).{end}"

    def _dtype(self, like: Like) -> str:
        if like.is_dtype:
            return self._named("float32") if like == FLOAT32 else like.text
        if self._framework == JAX and (like.others or like.may_be_integer):
            given = [like.text, *like.others, *["1.0"] * like.may_be_integer]
            return f"{self._function('result_type')}({', '.join(given)})"
        may_be_integer = like.may_be_integer and self._framework == TORCH
        dtype = f"({like.text} * 1.0).dtype" if may_be_integer else f"{like.text}.dtype"
        for other in like.others:
            dtype = f"{self._function('promote_types')}({dtype}, {other}.dtype)"
        return dtype

    def _is_among(self, dtype: str, halves: Halves) -> str:
        is_a_name = dtype.endswith("compute_dtype")
        names = [self._named(each.value, is_a_name) for each in Half if each in halves]
        if self._framework == KERAS and self._dialect.has_keras_ops and not is_a_name:
            dtype = (
                f"{self._name('keras.backend.standardize_dtype')}({dtype})"  # It may be torch's.
            )
        if names[1:]:
            return f"{dtype} in ({', '.join(names)})"
        # For `==`, torch.fx would have to branch on a proxy.
        is_traced = self._framework == TORCH and uses.FX in self._dialect.uses
        return f"{dtype} {'is' if is_traced else '=='} {names[0]}"

    def _named(self, dtype: str, as_text: bool = False) -> str:
        namespace = self._framework.namespace
        return self._name(f"{namespace}.{dtype}") if namespace and not as_text else f'"{dtype}"'

    def _function(self, name: str) -> str:
        """Spell a function that every framework has under one name, as Keras 2's backend does."""
        if self._framework != KERAS:
            return self._name(f"{self._framework.namespace}.{name}")
        if self._dialect.has_keras_ops:
            return self._name(f"keras.ops.{name}")
        keras = self._name("keras")
        return f'getattr({keras}, "ops", {keras}.backend).{name}'

    def _name(self, dotted: str) -> str:
        spelling = imports.spell(dotted, dict(self._dialect.imports))
        self.missing += [spelling] * bool(spelling.package)
        return spelling.text
