"""A transformers checkpoint with its real weights, run in torch on a padded batch."""

import inspect
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dtype_lint.model.targets import Options
from dtype_lint.runtime.failures import CannotRun, describe
from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.worker.subjects import values
from dtype_lint.verifier.worker.subjects.base import Check, Subject, choose_device

_TEXTS = (
    "Translate to French: The train leaves at nine, and the tickets are on the kitchen table.",
    "What do bees make?",
)
_REPLIES = ("Le train part à neuf heures, et les billets sont sur la table.", "Bees make honey.")
_BY_PRODUCTS = re.compile(r"past|cache|mems|attentions|hidden_states|^encoder_")


class Checkpoint(Subject):
    has_modes = True

    def __init__(self, source: str, options: Options) -> None:
        # Otherwise transformers 4 imports every framework that is installed.
        os.environ.update(USE_TORCH="1", USE_TF="0", USE_FLAX="0", TRANSFORMERS_VERBOSITY="error")
        # Otherwise transformers 5 downloads kernels and runs them in place of its own source.
        os.environ.setdefault("USE_HUB_KERNELS", "0")
        import torch  # noqa: F401
        import transformers

        from dtype_lint.verifier.worker.subjects.torch_models import CHECKS, Precisions

        self.device = choose_device(options.device, ["torch"])
        self.checks, self.weights = CHECKS, f"those of {source}"
        self._source, self._warnings = source, []
        if options.init or options.weights:
            self._warnings.append("--init and --weights do not apply to a checkpoint")
        model = self._load(transformers)
        self._precisions = Precisions(model, self.device != "cpu", lambda: self._load(transformers))
        self._accepted = inspect.signature(model.forward).parameters
        sources = values.assignments(options.inputs, ["text"], "--input")
        self.inputs = tuple(f"{name}={source}" for name, source in sources.items())
        self._values = self._batch(transformers, model, values.evaluate_inputs(sources))

    def _load(self, transformers: Any) -> Any:
        try:
            config = transformers.AutoConfig.from_pretrained(self._source, trust_remote_code=False)
            named = [getattr(transformers, name, None) for name in config.architectures or ()]
            model_class = next(filter(None, named), transformers.AutoModel)
            model, loading = model_class.from_pretrained(self._source, output_loading_info=True)
        except (OSError, ValueError) as error:
            raise CannotRun(f"the checkpoint cannot be loaded: {describe(error)}") from None
        if missing := sorted(loading["missing_keys"]):
            self._warnings.append(f"{len(missing)} weights are random, such as {missing[0]}")
        return model.float()

    def _batch(self, transformers: Any, model: Any, given: dict[str, Any]) -> dict[str, Any]:
        config, main = model.config, model.main_input_name
        texts = _as_texts(given.pop("text", _TEXTS))
        replies = _as_texts(given.pop("text_target", [_REPLIES[n % 2] for n in range(len(texts))]))
        tokenizer = _optional(transformers.AutoTokenizer, self._source)
        batch: dict[str, Any] = {}
        if main not in given and "input_ids" in self._accepted:
            batch |= self._tokens(tokenizer, texts)
        if main not in given:
            batch |= self._signals(transformers, config, main, len(texts))
        if not batch and not given:
            raise CannotRun(f"its input cannot be inferred; add --input '{main}=float[2,8,16]'")
        batch |= given
        if config.is_encoder_decoder and "decoder_input_ids" in self._accepted:
            rows = len(next(iter(batch.values())))
            ids = self._tokens(tokenizer, [replies[n % len(replies)] for n in range(rows)])
            start = getattr(config, "decoder_start_token_id", None) or 0
            shifted = np.pad(ids["input_ids"][:, :-1], ((0, 0), (1, 0)), constant_values=start)
            batch.setdefault("decoder_input_ids", shifted)
        if "use_cache" in self._accepted:
            batch.setdefault("use_cache", False)
        return batch

    def _tokens(self, tokenizer: Any, texts: list[str]) -> dict[str, Any]:
        if tokenizer is not None and len(tokenizer) > len(tokenizer.all_special_ids) + 2:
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
        def call(model: Any, tensors: dict[str, Any]) -> Any:
            output = model(**tensors)
            if not isinstance(output, Mapping):
                return output
            return {name: each for name, each in output.items() if not _BY_PRODUCTS.search(name)}

        return self._precisions.run(check, variant, loss_scale, self._values, call)

    def warnings(self, variant: Variant) -> Iterable[str]:
        return dict.fromkeys(self._warnings)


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
