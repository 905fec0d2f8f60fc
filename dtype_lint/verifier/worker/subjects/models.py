"""What the runners of torch, Keras and Flax classes share."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from typing import Any

from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.worker.subjects.base import Check
from dtype_lint.verifier.worker.subjects.guessing import Hints

# The arguments that switch a model to training, and the value that does so.
TRAINING_FLAGS = {"training": True, "train": True, "is_training": True, "deterministic": False}
MakeArguments = Callable[[], dict[str, Any]]  # Made afresh for each model, which may change them.


class ModelRunner:
    """Builds a class in each precision with the same weights, and calls it."""

    package = ""
    checks: tuple[Check, ...] = ()
    supplied: tuple[str, ...] = ()  # The constructor arguments that the runner passes itself.

    def __init__(self, model_class: Any, method: Any, on_gpu: bool) -> None:
        self.model_class, self.on_gpu = model_class, on_gpu
        self.init_parameters = named_parameters(model_class.__init__)
        self.call_parameters = named_parameters(method)
        kinds = {each.kind for each in inspect.signature(method).parameters.values()}
        if not self.call_parameters and Parameter.VAR_POSITIONAL in kinds:
            self.call_parameters = [Parameter("x", Parameter.POSITIONAL_ONLY)]

    def build(self, arguments: MakeArguments) -> Hints:
        """Make the float32 model, as far as that can be done without inputs."""
        raise NotImplementedError

    def initialise(self, inputs: Mapping[str, Any]) -> None:
        """Create the weights that depend on the inputs."""

    def load_weights(self, path: str) -> None:
        raise NotImplementedError

    def run(
        self, check: Check, variant: Variant, loss_scale: float, inputs: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        raise NotImplementedError

    def call_arguments(
        self, inputs: Mapping[str, Any], training: bool
    ) -> tuple[list[Any], dict[str, Any]]:
        """Pass the leading inputs by position, as Keras requires, and the others by name."""
        kwargs = training_flags(self.call_parameters, training) | dict(inputs)
        args: list[Any] = []
        for parameter in self.call_parameters:
            by_name = parameter.kind is Parameter.KEYWORD_ONLY or parameter.name not in inputs
            if by_name or (args and parameter.default is not Parameter.empty):
                break
            args.append(kwargs.pop(parameter.name))
        return args, kwargs


def named_parameters(method: Any) -> list[Parameter]:
    """Return a method's parameters, without `self`, `*args` and `**kwargs`."""
    variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return [each for each in parameters if each.kind not in variadic]


def training_flags(parameters: Iterable[Parameter], training: bool) -> dict[str, Any]:
    names = [each.name for each in parameters if each.name in TRAINING_FLAGS]
    return {name: TRAINING_FLAGS[name] == training for name in names}
