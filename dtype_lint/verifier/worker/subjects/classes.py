"""A model class: build it, find inputs that it accepts, and hand it to its framework's runner."""

import importlib
import itertools
import math
import shlex
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dtype_lint.model.phrases import shown
from dtype_lint.model.targets import Options
from dtype_lint.runtime import tracers
from dtype_lint.runtime.failures import CannotRun, describe
from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.worker.comparison import collect
from dtype_lint.verifier.worker.subjects import guessing, values
from dtype_lint.verifier.worker.subjects.base import FLOAT32, Check, Subject, choose_device
from dtype_lint.verifier.worker.subjects.guessing import Hints
from dtype_lint.verifier.worker.subjects.models import TRAINING_FLAGS, ModelRunner

# Keras comes first: on its torch backend, a layer is a torch module too.
_RUNNERS = (
    ("keras.", "keras_models", "KerasRunner"),
    ("tf_keras.", "keras_models", "KerasRunner"),
    ("flax.nnx.", "flax_models", "NnxRunner"),
    ("flax.linen.", "flax_models", "LinenRunner"),
    ("torch.nn.", "torch_models", "TorchRunner"),
)
_MOST_CONSTRUCTIONS, _MOST_CALLS = 8, 250


def load_class(model: type, namespace: Mapping[str, Any], options: Options) -> "ModelClass":
    for prefix, module, name in _RUNNERS:
        if any(base.__module__.startswith(prefix) for base in model.__mro__):
            device = choose_device(options.device, [prefix])
            runner = getattr(importlib.import_module(f"{__package__}.{module}"), name)
            return ModelClass(runner(model, device != "cpu"), dict(namespace), options, device)
    raise CannotRun(
        f"{model.__name__} is not a torch module, a Keras layer or a Flax module; "
        "write a probe, a function run(dtype), that calls it"
    )


class ModelClass(Subject):
    def __init__(
        self, runner: ModelRunner, namespace: dict[str, Any], options: Options, device: str
    ) -> None:
        self._runner, self._namespace, self._options = runner, namespace, options
        self.device, self.checks = device, runner.checks
        self.has_modes = runner.package == "torch"
        self._values: dict[str, Any] = {}
        self._infer()
        self.weights = "random"
        if options.weights is not None:
            try:
                runner.load_weights(options.weights)
            except Exception as error:
                made = ", ".join((*self.init, *self.inputs))
                raise CannotRun(
                    f"{options.weights} does not load into the model made for {made}: "
                    f"{describe(error)}; --init and --input set its sizes"
                ) from None
            self.weights = shown(options.weights)

    def run(self, check: Check, variant: Variant, loss_scale: float) -> Mapping[str, Any]:
        return self._runner.run(check, variant, loss_scale, self._values)

    def warnings(self, variant: Variant) -> Iterable[str]:
        if not self.has_modes and self._options.modes != ("cast",):
            yield "--mode applies only to torch"

    def _infer(self) -> None:
        """Settle on the first arguments and inputs with which float32 runs."""
        failure: CannotRun | None = None
        for sources in itertools.islice(self._constructions(), _MOST_CONSTRUCTIONS):
            self.init = tuple(f"{name}={source}" for name, source in sources.items())
            try:
                self._find_inputs(self._build(sources))
                return
            except CannotRun as error:
                failure = failure or error
        assert failure is not None
        raise failure

    def _constructions(self) -> Iterator[dict[str, str]]:
        runner = self._runner
        parameters = [p for p in runner.init_parameters if p.name not in runner.supplied]
        given = values.assignments(self._options.init, (p.name for p in parameters), "--init")
        missing = [p for p in parameters if guessing.is_required(p) and p.name not in given]
        guesses = {
            each.name: guessing.init_values(each, runner.model_class, self._namespace)
            for each in missing
        }
        # A name that says nothing is most often a size.
        options = [found or ("16", "None") for found in guesses.values()]
        self._doubtful = [name for name, found in guesses.items() if not found] or list(guesses)
        self._unknown = [name for name, found in guesses.items() if not found]
        for total in range(sum(map(len, options)) + 1):
            for chosen in guessing.combinations(options, total):
                yield dict(zip(guesses, chosen, strict=True)) | given

    def _build(self, sources: Mapping[str, str]) -> Hints:
        def arguments() -> dict[str, Any]:
            return values.evaluate_init(sources, self._namespace)

        tracers.seed()
        try:
            hints = self._runner.build(arguments)
        except (CannotRun, ModuleNotFoundError):
            raise
        except Exception as error:
            call = f"{self._runner.model_class.__name__}({', '.join(self.init)})"
            advice = _advice("--init", dict.fromkeys(self._doubtful, "VALUE"))
            raise CannotRun(f"{call} fails: {describe(error)}{advice}") from error
        defaults = {each.name: each.default for each in self._runner.init_parameters}
        return hints._replace(width=hints.width or guessing.width_among(defaults | arguments()))

    def _find_inputs(self, hints: Hints) -> None:
        parameters = [p for p in self._runner.call_parameters if p.name not in TRAINING_FLAGS]
        given = values.assignments(self._options.inputs, (p.name for p in parameters), "--input")
        needed, masks = guessing.inputs_to_fill(parameters)
        if given:
            needed, masks = [p for p in needed if guessing.is_required(p)], []
        needed = [each for each in needed if each.name not in given]
        first_name = parameters[0].name if parameters else ""
        guesses = guessing.input_guesses(needed, masks, hints, first_name)
        first: tuple[dict[str, str], Exception] | None = None
        not_finite: dict[str, str] | None = None
        patience = _MOST_CALLS
        for number, guess in enumerate(guesses):
            if number >= patience:
                break
            try:
                if self._accepts(guess | given):
                    return
                if not_finite is None:  # It may only need positive inputs: look a little further.
                    not_finite, patience = guess, min(patience, number + 12)
            except (CannotRun, ModuleNotFoundError):
                raise
            except Exception as error:
                first = first or (guess, error)
        if not_finite is not None:
            self._accepts(not_finite | given)
            return
        assert first is not None
        guess, cause = first
        tried = ", ".join(f"{name}={source}" for name, source in (guess | given).items())
        advice = _advice("--init", dict.fromkeys(self._unknown, "VALUE"))
        advice += _advice("--input", {p.name: guess[p.name] for p in needed})
        advice += ", with the right kinds and shapes" if needed else ""
        raise CannotRun(f"it fails in float32 on {tried}: {describe(cause)}{advice}") from cause

    def _accepts(self, sources: Mapping[str, str]) -> bool:
        """Run float32 on these inputs, and tell whether the result is free of NaN."""
        self.inputs = tuple(f"{name}={source}" for name, source in sources.items())
        self._values = values.evaluate_inputs(sources)
        tracers.seed()
        self._runner.initialise(self._values)
        result = collect(self.run(self.checks[0], FLOAT32, 1.0))
        return not any(math.isnan(np.sum(np.abs(each))) for each in result.values())


def _advice(flag: str, sources: Mapping[str, str]) -> str:
    flags = [f"{flag} {shlex.quote(f'{name}={source}')}" for name, source in sources.items()]
    return f"; add {' '.join(flags)}" if flags else ""
