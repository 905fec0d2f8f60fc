"""What each training library does with its settings, wherever they are written."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from dtype_lint.model import setups
from dtype_lint.model.setups import Precision

ACCELERATE, TRAINER, TRL, LIGHTNING, FABRIC = "accelerate", "Trainer", "TRL", "Lightning", "Fabric"
DEEPSPEED, FSDP = "DeepSpeed", "FSDP"
OPEN = "?"  # A value that is known only at run time.
FLOAT32 = "float32"

Options = Mapping[str, Sequence[str]]  # The words that each setting may be, in lower case.

# Whose settings files and flags each library obeys.
OBEYS = {
    ACCELERATE: (ACCELERATE,),
    TRAINER: (TRAINER, ACCELERATE),
    TRL: (TRAINER, ACCELERATE),
    LIGHTNING: (LIGHTNING,),
    FABRIC: (LIGHTNING,),
    DEEPSPEED: (DEEPSPEED,),
    FSDP: (),
}
_TYPE = re.compile(
    r"(?:torch\.|jnp\.|mixed_|transformer-engine-)?"
    r"(?:(bfloat16|bf16)|(float16|fp16|half|16)|(?:float|fp)?(?:32|64)|float|double|no)"
    r"(?:-mixed|-true)?"
)
_OFF = ("false", "none", "null", "no", "0", "", "[]", "{}")
_ENGINE_KEYS = {
    DEEPSPEED: ("deepspeed", "deepspeed_plugin", "deepspeed_plugins", "use_deepspeed"),
    FSDP: ("fsdp", "fsdp_plugin", "use_fsdp"),
}


class Request(NamedTuple):
    """One way in which a library may be told to run."""

    library: str
    dtype: str = ""  # A half type, `FLOAT32`, `OPEN`, or "" if nothing says.
    is_pure: bool = False  # As with Lightning's `-true`.
    engine: str = ""

    def precision(self, has_half_weights: bool) -> Precision:
        if self.engine == DEEPSPEED or self.library == FSDP:
            return setups.CAST
        if self.is_pure:
            return setups.HALF_BY_DEFAULT
        is_lent_half_weights = has_half_weights or self.engine == FSDP
        return setups.CAST_UNDER_AUTOCAST if is_lent_half_weights else setups.AUTOCAST

    @property
    def keeps_master_copy(self) -> bool:
        return self.engine == DEEPSPEED or (self.engine == FSDP and not self.is_pure)

    @property
    def may_scale(self) -> bool:
        """Tell whether the user's own code may see gradients that carry a loss scale."""
        is_mixed = not self.is_pure and self.engine != DEEPSPEED
        return is_mixed and self.dtype in ("float16", OPEN, "")


def dtype_named(word: str) -> str:
    """Return the half type that a setting's word names, `FLOAT32`, or "" for any other word."""
    found = _TYPE.fullmatch(word)
    return "" if not found else "bfloat16" if found[1] else "float16" if found[2] else FLOAT32


def requests(library: str, options: Options) -> list[Request]:
    own = library if library in (DEEPSPEED, FSDP) else ""
    is_autocast = library == DEEPSPEED and _is_on(options, "torch_autocast.enabled")
    engines = [""] if is_autocast else [own] if own else list(_engines(options))
    words = list(_precisions(library, options)) or [""]
    return [
        Request(library, word and (dtype_named(word) or OPEN), word.endswith("-true"), engine)
        for word in dict.fromkeys(words)
        for engine in dict.fromkeys(engines)
    ]


def _is_on(options: Options, key: str) -> bool:
    return any(word not in _OFF for word in options.get(key, ()))


def _precisions(library: str, options: Options) -> Iterator[str]:
    if library == ACCELERATE:
        yield from (word for word in options.get("mixed_precision", ()) if word != "none")
    elif library in (LIGHTNING, FABRIC):
        yield from (word for word in options.get("precision", ()) if word != "none")
    elif library == FSDP:
        yield from (word for word in options.get("param_dtype", ()) if word != "none")
    elif library == DEEPSPEED:
        for name in ("fp16", "bf16", "bfloat16"):
            for word in options.get(f"{name}.enabled", ()):
                yield from () if word in _OFF else [OPEN if word in ("auto", OPEN) else name]
        if _is_on(options, "torch_autocast.enabled"):
            yield from options.get("torch_autocast.dtype", [OPEN])
    else:
        yield from (name for name in ("fp16", "bf16") if _is_on(options, name))
        is_default = "bf16" not in options and options.get("fp16") != ["true"]
        if library == TRL and is_default:
            yield "bf16"


def _engines(options: Options) -> Iterator[str]:
    chosen = [*options.get("strategy", ()), *options.get("distributed_type", ())]
    for word in chosen:
        yield DEEPSPEED if "deepspeed" in word else FSDP if "fsdp" in word else ""
    is_sure = bool(chosen)
    for engine, keys in _ENGINE_KEYS.items():
        for key in (each for each in keys if _is_on(options, each)):
            is_sure |= OPEN not in options[key]
            yield engine
    if not is_sure:
        yield ""
