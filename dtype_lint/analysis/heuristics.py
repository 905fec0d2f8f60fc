"""Every guess that is made from a name. Settings can add to each, and take from it."""

import ast
import os
import re
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TYPE_CHECKING

from dtype_lint.model.names import Names
from dtype_lint.model.quick_enums import quick

if TYPE_CHECKING:
    from dtype_lint.analysis.domain.values import Value


@lru_cache(maxsize=8192)
def words(name: str) -> tuple[str, ...]:
    """Split `snake_case` or `CamelCase`, and leave out digits."""
    found = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)
    return tuple(word.lower() for word in found) or ("",)


_DATA = "data"  # As a package. Many a project lives in a plain folder of that name.
GUESSES: dict[str, "Guess"] = {}


class Guess:
    """A name fits if its first word, its last or any is listed, and none of `unless` is in it."""

    def __init__(
        self, key: str, meaning: str, *, first: str = "", last: str = "", anywhere: str = "",
        unless: str = "",
    ) -> None:  # fmt: skip
        self.key, self.meaning = key, meaning
        self.first, self.last = frozenset(first.split()), frozenset(last.split())
        self.anywhere, self.unless = frozenset(anywhere.split()), frozenset(unless.split())
        self._fits_name = lru_cache(4096)(lambda name: self.fits_words(words(name)))
        GUESSES[key] = self

    def fits(self, name: str, names: Names) -> bool:
        if names and (said := self.as_said(name, names)) is not None:
            return said
        return self._fits_name(name)

    def fits_words(self, parts: tuple[str, ...]) -> bool:
        listed = parts[0] in self.first or parts[-1] in self.last
        return (listed or not self.anywhere.isdisjoint(parts)) and self.unless.isdisjoint(parts)

    def as_said(self, name: str, names: Names) -> bool | None:
        """Return what the last pattern of the settings that matches says, if any does."""
        for key, pattern in reversed(names):
            if key == self.key and fnmatchcase(name, pattern.removeprefix("!")):
                return not pattern.startswith("!")
        return None

    def fits_callee(self, call: "Value") -> bool:
        name = callee_name(call.node)  # An autograd function is called through `apply`.
        return self.fits(spelt_name(call.node) if name == "apply" else name, call.site.frame.names)

    def fits_parameter(self, value: "Value") -> bool:
        return isinstance(value.node, ast.arg) and self.fits(value.node.arg, value.site.frame.names)

    def reason(self, name: str) -> str:
        return f"`{name}` is taken for {self.meaning} (setting: names.{self.key})"


DTYPE = Guess("dtypes", "the model's dtype", last="dtype")
MASK = Guess(
    "masks",
    "a mask",
    first="is has",
    last="mask masks padding pad keep valid visible allowed done illegal seen",
)
COUNT = Guess(
    "integers",
    "a tensor of integers",
    last="id ids idx index indices indexes label labels lengths lens position positions pos "
    "timestep timesteps t steps counts offsets segments classes thw actions",
    anywhere="seqlens",
)
TOKENS = Guess("ids", "ids, which are integers in any precision", last="ids")
NUMBER = Guess(
    "numbers",
    "a Python number or a setting",
    first="training train deterministic use output return do num n max min",
    last="size sizes shape shapes dim dims axis axes len length width height depth num heads rank "
    "step scale scaling eps epsilon rate prob p ratio alpha beta gamma temperature factor "
    "threshold stride config cfg device name seed n i j layer dropout momentum margin base theta "
    "start end offset std sigma sigmas tau power exponent lr decay limit args kwargs ctx rng "
    "generator",
)
ACTIVATION = Guess(
    "activations",
    "a half-precision tensor",
    first="hidden query key attn",
    last="x h q k v hidden states state features feats feature embeds embeddings embedding emb "
    "logits scores query key value queries keys values residual latents activations probs attn "
    "kernel",
)
NEVER_A_NUMBER = Guess(
    "arrays",
    "an array, and never a Python number",
    last="hidden states features feats embeds embeddings logits scores queries keys query latents "
    "activations probs inputs images",
)
NEVER_INTEGERS = Guess(
    "floats",
    "a tensor of real numbers, and never of integers",
    first="hidden",
    last="hidden embeds embeddings logits latents activations probs",
)
FLOAT32_CODE = Guess(
    "float32-code",
    "code that runs in float32",
    anywhere="loss losses criterion matcher metric metrics accuracy iou eval evaluate evaluation "
    "evaluator preprocess preprocessing postprocess postprocessing postprocessor processing "
    "process augment "
    "augmentation augmentations dataset datasets dataloader dataloaders loader parse parser "
    "collate collator tokenization tokenizer extraction optim optimizer optimizers optimization "
    "schedule schedules convert conversion test tests testing plot visualize visualization "
    "anchor anchors serving export quantize quantization quantizers exporter box bbox nms",
)
MODEL_PART = Guess(
    "model-parts",
    "part of a model, whatever else its name says",
    last="attention attn block layer encoder decoder mlp norm embedding embeddings head net "
    "network transformer pooling predictor",
    unless="test tests convert export quantize plot visualize",
)
POSITIONS = Guess(
    "positions",
    "places in a sequence",
    last="idx index indices indexes lengths lens pos timestep timesteps t steps offsets thw",
    anywhere="position positions positional",
)
LENGTHS = Guess(
    "lengths",
    "where sequences end, so that a mask made from it can cover a row",
    last="idx index indices indexes lengths lens pos timestep timesteps t steps offsets thw",
)
OPEN_MASK = Guess(
    "causal-masks",
    "a mask that leaves every row open",
    anywhere="causal future subsequent tril triu ahead band diag",
)
MASK_MAKER = Guess(
    "mask-makers", "a function that combines masks", anywhere="mask masks", unless="causal"
)
LAYER_OUTPUT = Guess("layer-outputs", "a tensor that is never all zeros", anywhere="hidden embeds")
NORM = Guess(
    "norms",
    "a layer norm or one like it",
    anywhere="norm ln layernorm rmsnorm normalization groupnorm",
    unless="batch",
)
HEAD = Guess(
    "heads",
    "a layer that may be float32 on purpose",
    anywhere="head logits classifier router gate final pooler",
)
SOFTMAX = Guess("softmaxes", "a softmax", anywhere="softmax")
WEIGHT = Guess("weights", "a layer's weight", last="weight bias kernel embeddings embedding")
STORAGE_DTYPE = Guess(
    "storage-dtypes", "the dtype in which weights are stored", anywhere="param params weight"
)
DEVICE = Guess("devices", "a device", anywhere="device cpu")
CHECKPOINTER = Guess(
    "checkpointers",
    "a method that calls its first argument",
    anywhere="checkpoint checkpointing checkpointed",
)
AUTOCAST = Guess("autocasts", "a block or decorator of autocast", anywhere="autocast")
MODEL = Guess(
    "models",
    "a model",
    last="model net network module unet vae encoder decoder backbone transformer denoiser policy "
    "teacher student generator discriminator critic classifier pipe pipeline ema llm lm",
)
MODEL_METHOD = Guess(
    "model-methods",
    "a method that runs a model",
    first="forward encode decode apply",
    last="features",
)
LOGITS = Guess("logits", "a model's output, even in a loss", last="logit logits")
LOG_PROBS = Guess(
    "log-probs", "a model's log-probabilities, even in a loss", anywhere="logp logps logprobs"
)
BOXES = Guess("boxes", "a detector's boxes", anywhere="box boxes bbox bboxes anchors")
SCALER = Guess("scalers", "a gradient scaler", last="scaler")
OPTIMIZER = Guess("optimizers", "an optimizer", anywhere="optimizer optimiser optim opt tx")
SETTINGS = Guess("settings", "a run's settings", last="args config cfg opt opts options hparams")
RUN_DTYPE = Guess(
    "run-dtypes",
    "the setting that chooses half precision",
    first="dtype torch weight amp compute load eval model",
)
SCHEDULE = Guess("schedules", "a noise schedule", anywhere="cumprod alphas betas", unless="sqrt")
SIDE_CODE = Guess(
    "side-code",
    "a test, an example or a tool, which does not decide how the project runs",
    anywhere="test tests testing conftest example examples benchmark benchmarks bench doc docs "
    "demo demos tutorial tutorials notebooks convert conversion export github",
)
VENDORED = Guess(
    "vendored",
    "a copy of another project",
    anywhere="vendor vendored party thirdparty external extern submodules",
)
FACTORY = Guess(
    "factories",
    "a function that builds a model which is chosen at run time",
    first="instantiate build create",
    anywhere="registry",
)
SWITCH_OFF = Guess("autocasts-off", "one that turns autocast off", first="disable no")


@quick
class Named(Enum):
    """What a parameter or an attribute is named as."""

    DTYPE = auto()
    MASK = auto()
    COUNT = auto()
    NUMBER = auto()
    ACTIVATION = auto()
    NOTHING_KNOWN = auto()


FLOATING = (Named.ACTIVATION, Named.NOTHING_KNOWN)
_IN_ORDER = {
    Named.DTYPE: DTYPE, Named.MASK: MASK, Named.COUNT: COUNT, Named.NUMBER: NUMBER,
    Named.ACTIVATION: ACTIVATION,
}  # fmt: skip


@lru_cache(maxsize=8192)
def named_as(name: str, names: Names) -> Named:
    said = {kind: guess.as_said(name, names) for kind, guess in _IN_ORDER.items()}
    if chosen := next((kind for kind in said if said[kind]), None):
        return chosen
    guessed = _named_by_words(words(name))
    return Named.NOTHING_KNOWN if said.get(guessed) is False else guessed


def _named_by_words(parts: tuple[str, ...]) -> Named:
    if len(parts) > 1 and parts[-1] in ("next", "prev"):
        parts = parts[:-1]
    kind = next((k for k, guess in _IN_ORDER.items() if guess.fits_words(parts)), None)
    if kind in (Named.DTYPE, Named.MASK, Named.COUNT) or parts[-1] in NUMBER.last:
        return kind or Named.NUMBER
    if parts[-1] in ("value", "key") and parts[0] not in ACTIVATION.last:  # `fill_value`, `rng_key`
        return Named.NOTHING_KNOWN if parts[0] == "past" else Named.NUMBER
    if parts[-1] in ACTIVATION.last:  # `output_states`
        return Named.ACTIVATION
    return kind or (Named.MASK if "mask" in parts else Named.NOTHING_KNOWN)


@lru_cache(maxsize=8192)
def is_float32_code(name: str, names: Names, is_layer: bool = False) -> bool:
    """A layer is what its last word says: a `BoxHead` is a head, and a `BoxLoss` a loss."""
    if (said := FLOAT32_CODE.as_said(name, names)) is not None:
        return said
    parts = words(name)[-1:] if is_layer else words(name)
    return FLOAT32_CODE.fits_words(parts) and not MODEL_PART.fits(name, names)


def float32_file_name(path: str, names: Names) -> str:
    """Return the name, of a file or of its folder, that marks it as float32 code."""
    folder, name = os.path.split(os.path.splitext(path)[0])
    if is_float32_code(name, names):
        return name
    parent = os.path.basename(folder)
    is_listed = parent in FLOAT32_CODE.anywhere and not parent.startswith("test")
    said = FLOAT32_CODE.as_said(parent, names)
    if is_listed if said is None else said:
        return parent
    packages = (each for each in (folder, os.path.dirname(folder)) if each.endswith(os.sep + _DATA))
    is_data = any(os.path.isfile(os.path.join(each, "__init__.py")) for each in packages)
    return _DATA if is_data and FLOAT32_CODE.as_said(_DATA, names) is not False else ""


def spelt_name(node: ast.AST) -> str:
    """Return `net` for `self.net`, and for `self.net.eval().cuda()`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node = node.func.value
    name: str = getattr(node, "attr", None) or getattr(node, "id", "")
    return name


def callee_name(call: ast.AST) -> str:
    function = getattr(call, "func", None)
    while isinstance(function, ast.Subscript | ast.Call):
        function = function.value if isinstance(function, ast.Subscript) else function.func
    name: str = getattr(function, "attr", None) or getattr(function, "id", "")
    return name
