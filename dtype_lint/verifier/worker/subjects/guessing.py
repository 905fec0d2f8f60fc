"""Guess a model's constructor arguments and inputs from names, annotations and its first layer."""

import dataclasses
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from dtype_lint.verifier.worker.subjects.values import Shape, spell

BATCH, STEPS, WIDTH, HEADS = 2, 8, 16, 2

_WIDTH_NAME = (
    r"(.*_)?(dims?|width|size|features|channels|chans|units|filters|planes|hidden|embd|model|ff)"
    r"|d|d_.*|.*dim|in_?ch|out_?ch|c_?(in|out)|n_?(in|out|f|x)"
)
# The first pattern that matches a name gives the values to try.
_INIT_VALUES = (
    (r".*(eps|epsilon)", ("1e-5",)),
    (r".*(drop|prob|rate|momentum|alpha|beta|decay).*|p", ("0.1",)),
    (r".*(scale|temperature|gain|factor|ratio|mult|multiplier)", ("1", "2.0")),
    (r"(use|is|has|with|add)_.*|bias|causal|affine|.*_first", ("True",)),
    (r".*(head_?dim|head_size|dim_head|d_k|d_kv|d_head)", ("8", "16")),
    (r".*(heads?|groups?|experts|layers?|blocks?|depth|stages|top_?k)|k", ("2", "16")),
    (r".*(kernel|window|patch).*", ("3", "4")),
    (r".*(strides?|dilation)", ("1",)),
    (r".*(padding|index|idx|layer_id|offset)", ("0",)),
    (r"axis", ("-1",)),
    (r".*(vocab|tokens|embeddings|max_|len|positions|steps|img_size|image_size).*", ("32",)),
    (r".*(classes|labels|actions|outputs)", ("8",)),
    (r".*(activation|act|act_fn)", ("'relu'",)),
    (r".*shape", ("(8, 16)", "(16,)", "(32, 32, 3)")),
    (r"name", ("'model'",)),
    (r"device", ("None",)),
    (_WIDTH_NAME, ("16", "(16, 16)")),
)
_BY_ANNOTATION = {"int": "16", "float": "0.5", "bool": "False", "Optional": "None"}
_SMALL_CONFIG = (
    (r".*(heads?|layers?|blocks)", 2),
    (r".*(head_dim|d_kv|head_size)", 16),
    (r"(.*_)?(hidden|embedding|embed|intermediate|ffn)_(size|dim)|d_model|d_ff|n_embd|dim", 32),
)

_PADDING = r"(is_|key_)?pad(ded|ding)?(_mask)?|.*_padding_mask|illegal|done|.*is_pad.*"
_KEEP = r".*(mask|keep|valid|seen|visible|allowed|present).*|is_.*"
_IDS = r"(.*_)?(ids?|idx|indices|index)"
_MAYBE_IDS = r"tokens?|src|tgt|words?|text|inputs?|x"
_SCALAR_INPUTS = (
    (r"_|cache|past.*|carry", "None"),
    (r"(output|return|use|need)_.*", "False"),
    (r"axis|dim", "-1"),
    (r".*(scale|temperature|alpha|beta)", "1.0"),
    (r"(seq_?)?len(gth)?|steps|size", str(STEPS)),
    (r"h|w|height|width", "4"),
)


class Hints(NamedTuple):
    """What a built model shows of its input."""

    width: int | None = None
    shapes: tuple[Shape, ...] = ()
    takes_ids: bool = False
    declared: str = ""  # The source of the first input, where the model says what that is.


def _matches(pattern: str, name: str) -> bool:
    return re.fullmatch(pattern, name.lower()) is not None


def _annotation(parameter: Parameter) -> str:
    written = parameter.annotation
    if written is Parameter.empty:
        return ""
    return written.__name__ if inspect.isclass(written) else str(written).replace("typing.", "")


def is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty


def init_values(parameter: Parameter, model: type, namespace: dict[str, Any]) -> tuple[str, ...]:
    """Return sources to try for an argument. Any class that they name joins `namespace`."""
    annotation = _annotation(parameter)
    if config := _config_class(parameter, model, namespace):
        namespace[config.__name__] = config
        return _config_sources(config, namespace)
    values = next((v for pattern, v in _INIT_VALUES if _matches(pattern, parameter.name)), ())
    if re.match(r"(?i)(list|tuple|sequence)", annotation):
        return (f"[{(*values, '16')[0]}, {(*values, '16')[0]}]",)
    if annotation == "bool":
        return ("False",)
    typed = _BY_ANNOTATION.get(annotation.partition("[")[0])
    return values or ((typed,) if typed else ("None",) if "None" in annotation else ())


def _config_class(parameter: Parameter, model: type, namespace: Mapping[str, Any]) -> type | None:
    is_config = _matches(r".*(config|cfg|args|hparams|settings|options)", parameter.name)
    annotated = parameter.annotation
    annotated = namespace.get(annotated) if isinstance(annotated, str) else annotated
    if inspect.isclass(annotated) and annotated is not Parameter.empty:
        is_record = dataclasses.is_dataclass(annotated) and not hasattr(annotated, "apply")
        is_record = is_record or hasattr(annotated, "_fields")
        if (is_config or is_record) and annotated.__module__ not in ("builtins", "typing"):
            return annotated
        return None
    if not is_config:
        return None
    if inspect.isclass(declared := getattr(model, "config_class", None)):
        return declared
    found = [v for k, v in namespace.items() if k.endswith("Config") and inspect.isclass(v)]
    return max(found, key=lambda each: _shared_start(each.__name__, model.__name__), default=None)


def _shared_start(first: str, second: str) -> int:
    """Count the letters of `first` that open a word of `second`."""
    return max(size for size in range(len(first) + 1) if first[:size] in second)


def _config_sources(config: type, namespace: dict[str, Any]) -> tuple[str, ...]:
    """A default configuration is often a full-size model, so its sizes are made small."""
    arguments = []
    for parameter in inspect.signature(config).parameters.values():
        small = next((n for pattern, n in _SMALL_CONFIG if _matches(pattern, parameter.name)), None)
        if parameter.kind in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL):
            continue
        if is_required(parameter):
            values = next((v for p, v in _INIT_VALUES if _matches(p, parameter.name)), ("16",))
            arguments.append(f"{parameter.name}={values[0]}")
        elif small is not None and type(parameter.default) is int and parameter.default > small:
            arguments.append(f"{parameter.name}={small}")
    return (f"{config.__name__}({', '.join(arguments)})",)


def width_among(values: Mapping[str, Any]) -> int | None:
    """Return the likeliest width of the input among constructor arguments."""
    for name, value in values.items():
        if type(value) is int and value > 1 and _matches(_WIDTH_NAME, name):
            return value
        for attribute in ("hidden_size", "d_model", "n_embd", "dim"):
            if type(width := getattr(value, attribute, None)) is int:
                return width
    return None


def _layouts(hints: Hints) -> list[Shape]:
    width = hints.width or WIDTH
    common = [(BATCH, STEPS, width), (BATCH, width), (BATCH, 16, 16, width), (BATCH, width, 16, 16)]
    rare: list[Shape] = [(BATCH, 32, 32, 3), (BATCH, 3, 32, 32), (BATCH, HEADS, STEPS, width)]
    rare += [(BATCH, STEPS, STEPS), (BATCH, width, STEPS), (BATCH, STEPS), (BATCH, STEPS, WIDTH)]
    return list(dict.fromkeys([*hints.shapes, *common, *rare]))


def _input_values(parameter: Parameter, layout: Shape, hints: Hints, first: bool) -> list[str]:
    """Return sources to try for one input, the likeliest first."""
    if first and hints.declared:
        return [hints.declared, *_input_values(parameter, layout, hints, False)]
    name, annotation = parameter.name, _annotation(parameter)
    rows = layout[:-1] if len(layout) == 3 else (BATCH, STEPS)
    steps = rows[-1]
    masks = [rows, (BATCH, steps, steps), (BATCH, 1, 1, steps), (BATCH, 1, steps, steps), layout]
    masks += [(BATCH,), (steps, steps)]
    scalar = next((value for pattern, value in _SCALAR_INPUTS if _matches(pattern, name)), None)
    if annotation in ("int", "float", "bool"):
        return [scalar or {"int": "1", "float": "1.0", "bool": "False"}[annotation]]
    if _matches(_PADDING, name):
        return [spell("padding", shape) for shape in masks]
    if _matches(_KEEP, name):
        kinds = ("bool", "mask", "floatmask")
        found = [spell(kind, shape) for shape in masks for kind in kinds]
        # A sublayer's four-dimensional mask is added to the scores, and is already a float.
        return [each for each in found if each.count(",") < 3] + [spell("zeros", masks[3])]
    if _matches(r".*(lengths|lens)", name):
        return [f"[{steps}, {steps * 2 // 3}]"]
    if _matches(r"pos(itions?)?(_ids)?", name):
        return [spell("range", rows), spell("range", (steps,))]
    if _matches(r".*(labels?|targets?)|y(_true)?", name):
        labels = (layout[:-1], (BATCH,), layout)
        return [spell(kind, shape) for shape in labels for kind in ("binary", "uniform")]
    if _matches(r"t|time(steps?)?", name):
        return [spell("int", (BATCH,)), spell("uniform", (BATCH,))]
    ids = [spell("int", rows), spell("int", (BATCH,))]
    shapes = (layout, layout[:-1], (BATCH, layout[-1]), (BATCH, steps, steps), (BATCH,))
    floats = [spell("float", shape) for shape in shapes]
    floats.insert(1, spell("uniform", layout))
    if _matches(_IDS, name) or (hints.takes_ids and (first or _matches(_MAYBE_IDS, name))):
        return ids + floats[:1]
    if scalar:
        return [scalar, floats[0]]
    others = [spell("uniform", layout[:-1]), spell("padding", rows), ids[0], f"[{floats[0]}] * 2"]
    return [*dict.fromkeys(floats), *others]


def inputs_to_fill(parameters: Sequence[Parameter]) -> tuple[list[Parameter], list[Parameter]]:
    """Return the inputs that a call needs, and the optional masks that make a batch padded."""
    needed = [each for each in parameters if is_required(each)]
    if not needed:  # As in transformers, where every input is optional.
        needed = [*parameters[:1], *(p for p in parameters[1:] if p.name == "decoder_input_ids")]
    masks = r"(attention_|attn_|key_padding_|padding_|src_)?mask"
    return needed, [p for p in parameters if p not in needed and _matches(masks, p.name)][:1]


def input_guesses(
    needed: Sequence[Parameter], masks: Sequence[Parameter], hints: Hints, first_name: str
) -> Iterator[dict[str, str]]:
    """Yield sets of inputs, those that depart least from the likeliest values first."""
    seen: list[dict[str, str]] = []
    for departures in ((0, 1, 2), (3,), (4, 5), (6, 7, 8)):
        for layout, chosen in itertools.product(_layouts(hints), ([*needed, *masks], needed)):
            options = [_input_values(p, layout, hints, p.name == first_name) for p in chosen]
            for total in departures:
                for values in combinations(options, total):
                    guess = {p.name: value for p, value in zip(chosen, values, strict=True)}
                    if guess not in seen and not any("[]" in each for each in values):
                        seen.append(guess)
                        yield guess


def combinations(options: Sequence[Sequence[str]], total: int) -> Iterator[tuple[str, ...]]:
    """Yield one option from each list, such that their indices add up to `total`."""
    if not options:
        yield from [()] if total == 0 else []
        return
    for index, option in enumerate(options[0][: total + 1]):
        for rest in combinations(options[1:], total - index):
            yield option, *rest
