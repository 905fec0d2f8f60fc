"""Run a torch module cast to half precision, or under CUDA's autocast."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from dtype_lint.runtime.arrays import Array, float_leaves
from dtype_lint.runtime.jobs import Variant
from dtype_lint.runtime.tracers.cuda_autocast import follow_cuda_policy
from dtype_lint.verifier.worker.subjects.base import FORWARD, GRADIENTS, TRAINING, Check
from dtype_lint.verifier.worker.subjects.guessing import BATCH, Hints
from dtype_lint.verifier.worker.subjects.models import MakeArguments, ModelRunner
from dtype_lint.verifier.worker.subjects.values import cotangent, map_arrays

CHECKS = (FORWARD, GRADIENTS, TRAINING)


class Precisions:
    """One float32 model, run in any precision without being changed."""

    def __init__(self, model: Any, on_gpu: bool, rebuild: Callable[[], Any] | None = None) -> None:
        self._device = "cuda" if on_gpu else "cpu"
        self.model = model.to(self._device)
        self._rebuild = rebuild

    def run(
        self,
        check: Check,
        variant: Variant,
        loss_scale: float,
        inputs: Mapping[str, Any],
        call: Callable[[Any, dict[str, Any]], Any],
    ) -> Mapping[str, Any]:
        dtype = getattr(torch, variant.dtype)
        stored = dtype if variant.mode == "cast" else torch.float32
        model = self._copy(stored).train(check.training)
        sources: dict[str, Any] = {}

        def convert(array: Array) -> Any:
            tensor = torch.tensor(array, device=self._device)
            if not tensor.is_floating_point():
                return tensor
            source = sources[f"input {len(sources) + 1}"] = tensor.to(stored)
            return source.requires_grad_(check.gradients).clone()  # It may be changed in place.

        torch.manual_seed(0)
        with torch.set_grad_enabled(check.gradients):
            tensors = map_arrays(convert, dict(inputs))
            with self._autocast(dtype) if variant.mode == "autocast" else contextlib.nullcontext():
                output = call(model, tensors)
            result = {"the output": output}
            if check.gradients:
                result |= _gradients(output, dict(model.named_parameters()) | sources, loss_scale)
        return result

    def _copy(self, dtype: Any) -> Any:
        """Copy the model. Parameters that keep their dtype share their memory with it."""
        parameters = {
            id(each): nn.Parameter(each.detach().to(dtype), each.requires_grad)
            for each in self.model.parameters()
            if type(each) is nn.Parameter and each.is_floating_point()
        }
        try:
            model = copy.deepcopy(self.model, parameters)
        except Exception:  # Such as one with weight normalisation, or that holds a lock.
            if self._rebuild is None:
                raise
            model = self._rebuild().to(self._device)
            model.load_state_dict(self.model.state_dict())
        return model if dtype == torch.float32 else model.to(dtype)

    def _autocast(self, dtype: Any) -> Any:
        if self._device == "cpu":
            follow_cuda_policy()
        return torch.autocast(self._device, dtype)


def _gradients(output: Any, sources: Mapping[str, Any], loss_scale: float) -> dict[str, Any]:
    parts = [each.float() for each in float_leaves(output) if each.requires_grad]
    if not parts:
        return {}
    weights = [torch.tensor(cotangent(tuple(p.shape)), device=p.device) for p in parts]
    # An infinity in the output, such as a masked logit, is judged there and not here.
    losses = [(p.nan_to_num(0, 0, 0) * w).sum() for p, w in zip(parts, weights, strict=True)]
    (torch.stack(losses).sum() * loss_scale).backward()
    return {
        f"the gradient of {name}": source.grad.float() / loss_scale
        for name, source in sources.items()
        if source.grad is not None
    }


class TorchRunner(ModelRunner):
    package = "torch"
    checks = CHECKS

    def __init__(self, model_class: Any, on_gpu: bool) -> None:
        super().__init__(model_class, model_class.forward, on_gpu)

    def build(self, arguments: MakeArguments) -> Hints:
        def build() -> Any:
            return self.model_class(**arguments())

        self._precisions = Precisions(build(), self.on_gpu, build)
        return _hints(self._precisions.model)

    def initialise(self, inputs: Mapping[str, Any]) -> None:
        model = self._precisions.model
        if any(nn.parameter.is_lazy(each) for each in model.parameters()):
            device = "cuda" if self.on_gpu else "cpu"
            tensors = map_arrays(lambda array: torch.tensor(array, device=device), dict(inputs))
            args, kwargs = self.call_arguments(tensors, False)
            model.eval()(*args, **kwargs)

    def load_weights(self, path: str) -> None:
        if path.endswith(".safetensors"):
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        nested = [state[key] for key in ("state_dict", "model") if isinstance(state.get(key), dict)]
        self._precisions.model.load_state_dict(nested[0] if nested else state)

    def run(
        self, check: Check, variant: Variant, loss_scale: float, inputs: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        def call(model: Any, tensors: dict[str, Any]) -> Any:
            args, kwargs = self.call_arguments(tensors, check.training)
            return model(*args, **kwargs)

        return self._precisions.run(check, variant, loss_scale, inputs, call)


def _hints(model: Any) -> Hints:
    """Read the shape of the input off the first layer that fixes it."""
    for layer in model.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            return Hints(layer.embedding_dim, takes_ids=True)
        if isinstance(layer, nn.modules.conv._ConvNd) and layer.in_channels:
            axes = len(layer.kernel_size)
            sizes = {1: (64, 4000), 2: (32, 28, 64, 224), 3: (16,)}[axes]
            shapes = tuple((BATCH, layer.in_channels, *[size] * axes) for size in sizes)
            return Hints(layer.in_channels, shapes)
        for name in ("in_features", "embed_dim", "input_size", "num_features", "num_channels"):
            if type(width := getattr(layer, name, None)) is int and width:
                return Hints(width)
        if isinstance(shape := getattr(layer, "normalized_shape", None), tuple):
            return Hints(shape[-1])
    known = (each for each in model.parameters() if not nn.parameter.is_lazy(each) and each.ndim)
    return Hints(next((each.shape[-1] for each in known), None))
