"""The objects of training libraries: how they are made, and what is handed to them."""

import ast
import re

from dtype_lint.analysis import heuristics
from dtype_lint.analysis.domain.objects import Arguments, External, Model, Trainer
from dtype_lint.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    UNKNOWN,
    Choice,
    Dtype,
    DtypeObject,
    Items,
    Text,
    Value,
)
from dtype_lint.analysis.interpreter import models, training
from dtype_lint.analysis.interpreter.state import ActiveFrame
from dtype_lint.frameworks.training import Act
from dtype_lint.model import trainers
from dtype_lint.model.trainers import OPEN, Options, Request

PACKAGES = (
    "accelerate", "lightning", "pytorch_lightning", "transformers", "trl", "deepspeed", "peft",
    "vllm", "torch.distributed",
)  # fmt: skip
# By the package, and the last part of the name.
_MAKERS = {
    r"accelerate\S*\.Accelerator": trainers.ACCELERATE,
    r"(pytorch_)?lightning\S*\.(Trainer|LightningCLI)": trainers.LIGHTNING,
    r"lightning\S*\.Fabric": trainers.FABRIC,
    r"transformers\S*\.(Seq2Seq)?(TrainingArguments|Trainer)": trainers.TRAINER,
    r"trl\S*\.(?!Model)\w+(Config|Trainer)": trainers.TRL,
    r"deepspeed\.initialize": trainers.DEEPSPEED,
    r"torch\.distributed\S*\.MixedPrecision(Policy)?": trainers.FSDP,
}
_ENGINE = re.compile(r"\.(DeepSpeed|FSDP|FullySharded)\w*(Strategy|Plugin)$")
_SHARDS = (".FullyShardedDataParallel", ".fully_shard")
_LOADERS = ("transformers.pipeline", "vllm.LLM")
STEPS = {
    **dict.fromkeys(("prepare", "prepare_model", "setup", "setup_module"), Act.PREPARE),
    **dict.fromkeys(("fit", "validate", "test", "predict"), Act.HAND_TO_TRAINER),
    **dict.fromkeys(("clip_grad_norm_", "clip_grad_value_", "clip_gradients"), Act.TRAINERS_CLIP),
    "backward": Act.TRAINERS_BACKWARD,
    "unscale_gradients": Act.UNSCALE,
}


def library_of(name: str) -> str:
    return next((each for pattern, each in _MAKERS.items() if re.fullmatch(pattern, name)), "")


def function(
    callee: External, arguments: Arguments, node: ast.expr, frame: ActiveFrame
) -> Value | None:
    name = callee.name
    if library := library_of(name):
        return make(library, name, arguments, node, frame)
    if engine := _ENGINE.search(name):
        return Text("deepspeed" if engine[1] == "DeepSpeed" else "fsdp")
    if name in _LOADERS:
        return models.load(callee, arguments, node, frame)
    model = arguments.get(0, "model") or UNKNOWN
    if name.endswith(_SHARDS):
        for policy in (each for each in arguments.all() if isinstance(each, Trainer)):
            _hand_over(policy, model, node, frame)
    elif not name.endswith(".get_peft_model"):
        return None
    if (
        isinstance(model, Model) and model.cast
    ):  # Adapters are widened, unless they are told not to.
        model.cast.is_intact &= arguments.keyword("autocast_adapter_dtype") is FALSE
    return model


def make(
    library: str, name: str, arguments: Arguments, node: ast.expr, frame: ActiveFrame
) -> Value:
    is_for_settings = library in (trainers.TRAINER, trainers.TRL)
    takes_model = library == trainers.DEEPSPEED or (
        name.endswith("Trainer") if is_for_settings else name.endswith("CLI")
    )
    made = next((each for each in arguments.all() if isinstance(each, Trainer)), None)
    if made is None or not takes_model:
        is_told = not (is_for_settings and takes_model)
        made = Trainer(_requests(library, name, arguments, is_told), arguments, frame.site)
        made.node = node
        training.note(Act.MAKE_TRAINER, node, frame, made, arguments)
    if not takes_model:
        return made
    model = arguments.get(int(library == trainers.DEEPSPEED), "model") or UNKNOWN
    if isinstance(model, Text) or (library == trainers.TRL and models.asked_to_load(made.options)):
        hub = External("transformers")
        model = models.load(hub, made.options, made.node, frame) or UNKNOWN
    if isinstance(model, Model) and model.cast and "peft_config" in arguments.keywords:
        model.cast.is_intact = False
    _hand_over(made, model, node, frame)
    return Items([model], UNKNOWN) if library == trainers.DEEPSPEED else made


def _requests(library: str, name: str, arguments: Arguments, is_told: bool) -> list[Request]:
    """`is_told` is false if the settings are an object that is out of sight."""
    if not is_told:
        has_defaults = library == trainers.TRL and arguments.get(1, "args") is None
        return trainers.requests(library, {}) if has_defaults else [Request(library)]
    options = dict(_options(arguments))
    if library == trainers.ACCELERATE and arguments.get(2):
        options["mixed_precision"] = _words(arguments.values[2], arguments.nodes[2])
    if library == trainers.ACCELERATE and arguments.starred:
        options.setdefault("mixed_precision", [OPEN])
    is_plain = library in (trainers.LIGHTNING, trainers.FABRIC) and not name.endswith("CLI")
    if is_plain and not (arguments.starred or "plugins" in options):
        options.setdefault("precision", ["32"])
    return trainers.requests(library, options)


def _options(arguments: Arguments) -> Options:
    options = {key: _words(*given) for key, given in arguments.keywords.items()}
    config = arguments.keyword("config") or arguments.keyword("config_params")
    for section, values in _named(config):
        options |= {f"{section}.{key}": _words(each, None) for key, each in _named(values)}
    return options


def _named(value: Value | None) -> list[tuple[str, Value]]:
    return list(zip(value.names, value.items, strict=False)) if isinstance(value, Items) else []


def _words(value: Value, written: ast.expr | None) -> list[str]:
    """A flag that is false by default may well be set."""
    if isinstance(value, Choice):
        return [word for each in value.options for word in _words(each, written)]
    if isinstance(value, DtypeObject):
        is_wide = value.kind is Dtype.WIDE
        return sorted(half.value for half in value.named) or ["float32" if is_wide else OPEN]
    if isinstance(value, Text):
        return [value.text.lower()]
    if value is TRUE or (isinstance(value, Items) and value.items):
        return ["true"]
    if value in (FALSE, NONE) and (written is None or isinstance(written, ast.Constant)):
        return ["none"]
    if isinstance(written, ast.Constant):
        return [str(written.value).lower()]
    return [OPEN if value.const is None else f"{value.const:.0f}"]


def _hand_over(trainer: Value, model: Value, node: ast.expr, frame: ActiveFrame) -> None:
    training.note(Act.HAND_TO_TRAINER, node, frame, trainer, Arguments([model], [node], {}))


def is_named_as_one(call: ast.Call) -> bool:
    """Recognise an accelerator that was made out of sight."""
    receiver = getattr(call.func, "value", call)
    return heuristics.spelt_name(receiver).endswith(("accelerator", "fabric"))


def method(
    trainer: Value, name: str, arguments: Arguments, node: ast.Call, frame: ActiveFrame
) -> Value:
    first = arguments.get(0, "model") or UNKNOWN
    act = STEPS.get(name)
    if act is Act.HAND_TO_TRAINER:
        _hand_over(trainer, first, node, frame)
    elif act is not None:
        training.note(act, node, frame, trainer, arguments)
    if act is Act.PREPARE and len(arguments.values) > 1:
        return Items(arguments.values)
    return first if act is Act.PREPARE or name == "unwrap_model" else UNKNOWN
