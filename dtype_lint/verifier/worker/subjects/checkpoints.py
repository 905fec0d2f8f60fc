"""A transformers checkpoint with its real weights, run in torch on a padded batch."""

import inspect
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dtype_lint.model.targets import CHECKS
from dtype_lint.runtime import engines
from dtype_lint.runtime.failures import CannotRun
from dtype_lint.runtime.jobs import Job, Variant
from dtype_lint.verifier.worker.comparison import Comparison
from dtype_lint.verifier.worker.devices import choose_device
from dtype_lint.verifier.worker.results import Arrays
from dtype_lint.verifier.worker.subjects import generation, pretrained, values
from dtype_lint.verifier.worker.subjects.base import (
    DRAWS_ALIKE,
    FLOAT32,
    FORWARD,
    GENERATE,
    GRADIENTS,
    TRAINING,
    Check,
    Subject,
)

_TEXTS = (
    "Translate to French: The train leaves at nine, and the tickets are on the kitchen table.",
    "What do bees make?",
)
_REPLIES = ("Le train part à neuf heures, et les billets sont sur la table.", "Bees make honey.")
_BY_PRODUCTS = re.compile(r"past|cache|mems|attentions|hidden_states|^encoder_")


class Checkpoint(Subject):
    """A process holds one copy of the weights, in the precision that it runs."""

    modes = ("loaded", "cast", "autocast")
    should_return_half = False  # Many heads give float32 logits on purpose.

    def __init__(self, job: Job) -> None:
        super().__init__()
        options, source = job.options, job.target.source
        transformers = pretrained.import_transformers()
        self._on_gpu = choose_device(options.device, ["torch"]) != "cpu"
        self.learnt[DRAWS_ALIKE] = not self._on_gpu
        self.weights = f"those of {source}"
        self._source, self._warnings = source, []
        if options.init or options.weights:
            self._warnings.append("--init and --weights do not apply to a checkpoint")
        loader = pretrained.Loader(transformers, source, options, self._on_gpu)
        outline = loader.outline()
        self.is_spread = loader.is_spread(outline)
        self.checks = (FORWARD, GENERATE) if outline.can_generate() else (FORWARD,)
        if not self.is_spread:
            self.checks += (GRADIENTS, TRAINING)
        self._accepted = inspect.signature(outline.forward).parameters
        self._tokenizer = _optional(transformers.AutoTokenizer, source)
        sources = values.assignments(options.inputs, ["text"], "--input")
        self.inputs = tuple(f"{name}={source}" for name, source in sources.items())
        engines.seed()
        self._values = self._batch(transformers, outline, values.evaluate_inputs(sources))
        engines.seed()  # For the weights that the checkpoint lacks.
        self.model = loader.load(job.variant or FLOAT32, self.is_spread)
        if self.is_spread and {"backward", "training"} & {*(options.checks or CHECKS)}:
            on_disk = "disk" in getattr(self.model, "hf_device_map", {}).values()
            where = "partly on disk" if on_disk else "placed by a device_map"
            self._warnings.append(f"backward and training were not checked, as it is {where}")
        if missing := loader.missing:
            self._warnings.append(f"{len(missing)} weights are random, such as {missing[0]}")
        exec(job.after_loading, {"model": self.model})  # The lines that `repair` wrote.

    def _batch(self, transformers: Any, model: Any, given: dict[str, Any]) -> dict[str, Any]:
        config, main = model.config, model.main_input_name
        texts = _as_texts(given.pop("text", _TEXTS))
        replies = _as_texts(given.pop("text_target", [_REPLIES[n % 2] for n in range(len(texts))]))
        batch: dict[str, Any] = {}
        if main not in given and "input_ids" in self._accepted:
            batch |= self._tokens(texts)
        if main not in given:
            batch |= self._signals(transformers, config, main, len(texts))
        if not batch and not given:
            raise CannotRun(f"its input cannot be inferred; add --input '{main}=float[2,8,16]'")
        batch |= given
        if config.is_encoder_decoder and "decoder_input_ids" in self._accepted:
            rows = len(next(iter(batch.values())))
            ids = self._tokens([replies[n % len(replies)] for n in range(rows)])
            start = getattr(config, "decoder_start_token_id", None) or 0
            shifted = np.pad(ids["input_ids"][:, :-1], ((0, 0), (1, 0)), constant_values=start)
            batch.setdefault("decoder_input_ids", shifted)
        if "use_cache" in self._accepted:
            batch.setdefault("use_cache", False)
        return batch

    def _has_vocabulary(self) -> bool:
        tokenizer = self._tokenizer
        return tokenizer is not None and len(tokenizer) > len(tokenizer.all_special_ids) + 2

    def _tokens(self, texts: list[str]) -> dict[str, Any]:
        tokenizer = self._tokenizer
        if self._has_vocabulary():
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token or tokenizer.unk_token
            tokens = dict(tokenizer(texts, padding=True, return_tensors="np"))
        else:
            self._warnings.append("the checkpoint has no tokenizer, so its ids are random")
            shape = f"[{len(texts)},12]"
            sources = {"input_ids": f"int{shape}", "attention_mask": f"mask{shape}"}
            tokens = values.evaluate_inputs(sources)
        return {k: v for k, v in tokens.items() if k in self._accepted or k == "input_ids"}

    def _signals(self, transformers: Any, config: Any, main: str, rows: int) -> dict[str, Any]:
        """Make the images or the sound that a model takes."""
        rng = np.random.default_rng(0)
        vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
        if main == "pixel_values" or (hasattr(config, "vision_config") and _needs_images(config)):
            size = getattr(vision, "image_size", 224)
            sides = (size, size) if isinstance(size, int) else tuple(size)
            shape = (rows, getattr(vision, "num_channels", 3), *sides)
            return {"pixel_values": rng.normal(size=shape).astype(np.float32)}
        if main not in ("input_values", "input_features"):
            return {}
        extractor = _optional(transformers.AutoFeatureExtractor, self._source)
        if extractor is None:
            return {}
        rate = extractor.sampling_rate
        sound = [(0.1 * rng.normal(size=rate)).astype(np.float32) for _ in range(rows)]
        return {main: np.asarray(extractor(sound, sampling_rate=rate)[main], np.float32)}

    def run(self, check: Check, variant: Variant, loss_scale: float) -> Mapping[str, Any]:
        from dtype_lint.verifier.worker.subjects.torch_models import run_check

        def call(tensors: dict[str, Any]) -> Any:
            output = self.model(**tensors)
            if not isinstance(output, Mapping):
                return output
            return {name: each for name, each in output.items() if not _BY_PRODUCTS.search(name)}

        if check == GENERATE:
            return self._generate(variant)
        return run_check(self.model, check, variant, loss_scale, self._values, call, self._on_gpu)

    def _generate(self, variant: Variant) -> Mapping[str, Any]:
        from dtype_lint.verifier.worker.subjects.torch_models import as_tensors, autocast

        result = {}
        for number, prompt in enumerate(generation.prompts(self._values), 1):
            name = f"the scores of prompt {number}"
            tensors = as_tensors(prompt, variant, "cuda" if self._on_gpu else "cpu")
            with autocast(variant, self._on_gpu):
                result[name] = generation.scores(self.model.eval(), tensors, self.learnt.get(name))
            self.learnt.setdefault(name, result[name].argmax(-1).tolist())
        return result

    def compare(
        self, check: Check, output: Arrays, reference: Arrays, tolerance: float
    ) -> Comparison:
        if check == GENERATE:
            return generation.judge(output, reference, tolerance, self._decode)
        return super().compare(check, output, reference, tolerance)

    def _decode(self, ids: Any) -> str:
        if self._has_vocabulary():
            return str(self._tokenizer.decode(ids.tolist()))
        return " ".join(map(str, ids))

    def warnings(self, variant: Variant) -> Iterable[str]:
        yield from dict.fromkeys(self._warnings)
        if variant.mode != "autocast":
            yield from values.input_warnings(self._values, variant.dtype)


def _needs_images(config: Any) -> bool:
    """A dual encoder does. A language model that has an image token runs without them."""
    return not any(hasattr(config, name) for name in ("image_token_index", "image_token_id"))


def _as_texts(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else [str(each) for each in value]


def _optional(loader: Any, source: str) -> Any:
    try:
        return loader.from_pretrained(source, trust_remote_code=False)
    except Exception:  # Each version has its own error for a checkpoint that has none.
        return None
