"""A model class: build it, find inputs that it accepts, and hand it to its framework's runner."""

import importlib
import inspect
import itertools
import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dtype_lint.model.phrases import shown
from dtype_lint.runtime import engines, importing
from dtype_lint.runtime.failures import CannotRun, describe, is_out_of_memory, spoils_cuda
from dtype_lint.runtime.jobs import Job, Variant
from dtype_lint.verifier.worker.comparison import has_nan
from dtype_lint.verifier.worker.devices import choose_device
from dtype_lint.verifier.worker.results import collect
from dtype_lint.verifier.worker.subjects import guessing, values
from dtype_lint.verifier.worker.subjects.base import (
    FLOAT32,
    Check,
    Saved,
    StartAgain,
    Subject,
)
from dtype_lint.verifier.worker.subjects.guessing import Hints
from dtype_lint.verifier.worker.subjects.models import TRAINING_FLAGS, ModelRunner, NoModel

# Keras comes first: on its torch backend, a layer is a torch module too.
_RUNNERS = {
    "keras.": ("keras_models", "KerasRunner"),
    "tf_keras.": ("keras_models", "KerasRunner"),
    "flax.nnx.": ("flax_models", "NnxRunner"),
    "flax.linen.": ("flax_models", "LinenRunner"),
    "equinox.": ("jax_models", "EquinoxRunner"),
    "haiku.": ("jax_models", "HaikuRunner"),
    "torch.nn.": ("torch_models", "TorchRunner"),
}
_BUILDERS = {"tensorflow.": "keras.", **{each: each for each in _RUNNERS}, "torch.": "torch.nn."}
_MOST_CONSTRUCTIONS, _MOST_CALLS = 8, 250


def load_model(
    factory: Any, namespace: Mapping[str, Any], job: Job, saved: Saved | None
) -> "ModelClass":
    """`factory` is a class, a function that builds a model, or a Haiku function."""
    prefix = _package_of(factory)
    module, name = _RUNNERS[prefix]
    runner = getattr(importlib.import_module(f"{__package__}.{module}"), name)
    engines = [prefix, *(each.module for each in importing.framework_imports)]
    device = choose_device(job.options.device, engines[:1] if inspect.isclass(factory) else engines)
    return ModelClass(runner(factory, device != "cpu"), dict(namespace), job, saved)


def _package_of(factory: Any) -> str:
    if inspect.isclass(factory):
        for prefix in _RUNNERS:
            if any(base.__module__.startswith(prefix) for base in factory.__mro__):
                return prefix
        raise CannotRun(
            f"{factory.__name__} is not a model of torch, Keras, Flax, Equinox or Haiku; "
            "write a probe, a function run(dtype), that calls it"
        )
    if type(factory).__module__.startswith("haiku."):
        return "haiku."
    imported = [each.module for each in importing.framework_imports]
    for modules in (list(_modules_named_by(factory)), imported):
        for start, prefix in _BUILDERS.items():
            if any(f"{each}.".startswith(start) for each in modules):
                return prefix
    raise NoModel


def _modules_named_by(function: Any) -> Iterator[str]:
    """A file may import several frameworks. The names in a function show which one it uses."""
    for name in function.__code__.co_names if inspect.isfunction(function) else ():
        value = function.__globals__.get(name)
        if inspect.ismodule(value):
            yield value.__name__
        elif inspect.isclass(value):
            yield from (base.__module__ for base in value.__mro__)


class ModelClass(Subject):
    runs_to_set_up = True

    def __init__(
        self, runner: ModelRunner, namespace: dict[str, Any], job: Job, saved: Saved | None
    ) -> None:
        super().__init__()
        self._runner, self._namespace = runner, namespace
        self._options, self._setup = job.options, job.setup
        self.modes = ("cast", "autocast") if runner.has_modes else ()
        self.weights = shown(job.options.weights) if job.options.weights else "random"
        self._values: dict[str, Any] = {}
        runner.learnt = self.learnt
        for parameter in filter(guessing.is_required, runner.init_parameters):
            guessing.init_values(parameter, runner.factory, namespace)  # It finds config classes.
        if saved is None:
            self._infer()
            self._load_weights()
            self.checks = runner.checks
        else:
            self.init, self.inputs = saved.init, saved.inputs
            self._values, weights = saved.state
            self._use_arguments(values.assignments(saved.init, (), "--init"))
            runner.restore(weights)

    def _load_weights(self) -> None:
        path = self._options.weights
        try:
            if path is not None:
                self._runner.load_weights(path)
        except Exception as error:
            made = ", ".join((*self.init, *self.inputs))
            raise CannotRun(
                f"{path} does not load into the model made for {made}: "
                f"{describe(error)}; --init and --input set its sizes"
            ) from None

    def state(self) -> Any:
        return self._values, self._runner.state()

    def run(self, check: Check, variant: Variant, loss_scale: float) -> Mapping[str, Any]:
        result = self._runner.run(check, variant, loss_scale, self._values)
        self.should_return_half = not self._runner.has_float32_layers
        return result

    def warnings(self, variant: Variant) -> Iterable[str]:
        if not self.modes and self._options.modes not in (None, ("cast",)):
            yield "--mode applies only to torch"
        if variant.mode != "autocast":
            yield from values.input_warnings(self._values, variant.dtype)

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
            each.name: guessing.init_values(each, runner.factory, self._namespace)
            for each in missing
        }
        # A name that says nothing is most often a size.
        options = [found or ("16", "None") for found in guesses.values()]
        self._doubtful = [name for name, found in guesses.items() if not found] or list(guesses)
        self._unknown = [name for name, found in guesses.items() if not found]
        for total in range(sum(map(len, options)) + 1):
            for chosen in guessing.combinations(options, total):
                yield dict(zip(guesses, chosen, strict=True)) | given

    def _use_arguments(self, sources: Mapping[str, str]) -> None:
        self._runner.arguments = lambda: values.evaluate_init(sources, self._namespace)

    def _build(self, sources: Mapping[str, str]) -> Hints:
        self._use_arguments(sources)
        engines.seed()
        try:
            hints = self._runner.build()
        except (CannotRun, ModuleNotFoundError):
            raise
        except Exception as error:
            call = f"{self._runner.factory.__name__}({', '.join(self.init)})"
            advice = _advice("--init", dict.fromkeys(self._doubtful, "VALUE"))
            raise CannotRun(f"{call} fails: {describe(error)}{advice}") from error
        defaults = {each.name: each.default for each in self._runner.init_parameters}
        given = defaults | self._runner.arguments()
        return hints._replace(width=hints.width or guessing.width_among(given))

    def _find_inputs(self, hints: Hints) -> None:
        supplied = (*TRAINING_FLAGS, *self._runner.supplied_inputs)
        parameters = [p for p in self._runner.call_parameters if p.name not in supplied]
        given = values.assignments(self._options.inputs, (p.name for p in parameters), "--input")
        needed, masks = guessing.inputs_to_fill(parameters)
        if given or hints.declared:
            needed, masks = [p for p in needed if guessing.is_required(p) or not given], []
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
                if is_out_of_memory(error):
                    raise
                first = first or (guess, error)
        if not_finite is not None:
            self._accepts(not_finite | given)
            return
        assert first is not None
        guess, cause = first
        tried = ", ".join(f"{name}={source}" for name, source in (guess | given).items())
        unset = self._left_as_none() if "NoneType" in describe(cause) else []
        advice = _advice("--init", dict.fromkeys([*self._unknown, *unset], "VALUE"))
        if needed and not unset:
            advice += _advice("--input", {each.name: "KIND[SHAPE]" for each in needed})
        raise CannotRun(f"it fails in float32 on {tried}: {describe(cause)}{advice}") from cause

    def _left_as_none(self) -> list[str]:
        given = {*self._runner.arguments(), *self._runner.supplied, "name"}
        unset = (each.name for each in self._runner.init_parameters if each.default is None)
        return [name for name in unset if name not in given]

    def _accepts(self, sources: Mapping[str, str]) -> bool:
        """Run float32 on these inputs, and tell whether the result is free of NaN."""
        self.inputs = tuple(f"{name}={source}" for name, source in sources.items())
        if self.inputs in self._setup.spoiling:
            raise RuntimeError("it failed on the GPU, as it does when an index is out of range")
        self._values = values.evaluate_inputs(sources)
        engines.seed()
        try:
            self._runner.initialise(self._values)
            result = collect(self.run(self._runner.checks[0], FLOAT32, 1.0))
        except Exception as error:
            if spoils_cuda(error):
                spoiling = (*self._setup.spoiling, self.inputs)
                raise StartAgain(replace(self._setup, spoiling=spoiling)) from None
            raise
        return not any(map(has_nan, result.arrays.values()))


def _advice(flag: str, sources: Mapping[str, str]) -> str:
    flags = [f"{flag} {shlex.quote(f'{name}={source}')}" for name, source in sources.items()]
    return f"; add {' '.join(flags)}" if flags else ""
