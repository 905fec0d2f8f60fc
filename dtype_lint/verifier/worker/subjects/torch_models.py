"""Run a torch module cast to half precision, or under CUDA's autocast."""

import contextlib
import functools
import gc
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from dtype_lint.runtime import engines
from dtype_lint.runtime.arrays import Array
from dtype_lint.runtime.cuda_autocast import follow_cuda_policy
from dtype_lint.runtime.jobs import Variant
from dtype_lint.verifier.worker.results import Gradient, float_tensors
from dtype_lint.verifier.worker.subjects.base import (
    DRAWS_ALIKE,
    FLOAT32,
    FORWARD,
    GRADIENTS,
    TRAINING,
    Check,
)
from dtype_lint.verifier.worker.subjects.guessing import BATCH, Hints
from dtype_lint.verifier.worker.subjects.models import ModelRunner
from dtype_lint.verifier.worker.subjects.values import (
    cotangent,
    in_place_of_zeros,
    in_precision,
    map_arrays,
)

CHECKS = (FORWARD, GRADIENTS, TRAINING)
_HAS_CACHE = "has a cache"


def as_tensors(
    inputs: Mapping[str, Any], variant: Variant, device: Any, sources: dict[str, Any] | None = None
) -> dict[str, Any]:
    """With `sources`, the float inputs take gradients, and are put there."""
    stored = "float32" if variant.mode == "autocast" else variant.dtype

    def convert(array: Array) -> Any:
        if array.dtype.kind != "f":
            return torch.tensor(array, device=device)
        array, dtype = in_precision(array, stored)
        tensor = torch.tensor(array, device=device).to(getattr(torch, dtype))
        if sources is None:
            return tensor
        sources[f"input {len(sources) + 1}"] = tensor.requires_grad_()
        return tensor.clone()  # It may be changed in place.

    return dict(map_arrays(convert, dict(inputs)))


@contextlib.contextmanager
def autocast(variant: Variant, on_gpu: bool) -> Iterator[None]:
    if variant.mode != "autocast":
        yield
        return
    if not on_gpu:
        follow_cuda_policy()
    with torch.autocast("cuda", getattr(torch, variant.dtype)):
        yield


def run_check(
    model: Any,
    check: Check,
    variant: Variant,
    loss_scale: float,
    inputs: Mapping[str, Any],
    call: Callable[[dict[str, Any]], Any],
    on_gpu: bool,
) -> Mapping[str, Any]:
    """Run a model that is already in its precision and on its device."""
    model.train(check.training)
    for layer in model.modules() if check.gradients and not check.training else ():
        if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass in eval mode.
            layer.training, layer.dropout = True, 0.0
    sources: dict[str, Any] = {}
    before = {name: (each, each.clone()) for name, each in _buffers(model) if check.training}
    torch.manual_seed(0)
    with torch.set_grad_enabled(check.gradients):
        device = "cuda" if on_gpu else "cpu"
        tensors = as_tensors(inputs, variant, device, sources if check.gradients else None)
        with autocast(variant, on_gpu):
            output = call(tensors)
        result = {"the output": output}
        if check.gradients:
            result |= _gradients(output, dict(model.named_parameters()) | sources, loss_scale)
    return result | _moved_buffers(model, before) if check.training else result


def _buffers(model: Any) -> list[tuple[str, Any]]:
    dense = (pair for pair in model.named_buffers() if pair[1].layout == torch.strided)
    return [(name, each) for name, each in dense if each.is_floating_point()]


def _moved_buffers(model: Any, before: Mapping[str, tuple[Any, Any]]) -> dict[str, Any]:
    """Return the running state that training changed, and put it back for the next run."""
    moved = {}
    for name, buffer in _buffers(model):
        original, values = before.get(name, (buffer, buffer))
        if not torch.equal(buffer.float().nan_to_num(-1), values.float().nan_to_num(-1)):
            moved[f"the buffer {name}"] = buffer.detach()
            original.data = values
    return moved


def _gradients(output: Any, sources: Mapping[str, Any], loss_scale: float) -> dict[str, Any]:
    parts = [each.float() for each in float_tensors(output) if each.requires_grad]
    if not parts:
        return {}
    weights = [torch.tensor(cotangent(tuple(p.shape)), device=p.device) for p in parts]
    # An infinity in the output, such as a masked logit, is judged there and not here.
    losses = [(p.nan_to_num(0, 0, 0) * w).sum() for p, w in zip(parts, weights, strict=True)]
    found: dict[str, Any] = {}

    def take(name: str, source: Any) -> None:
        """Left on the device, the gradients would be a second copy of the model."""
        gradient, source.grad = source.grad, None
        if gradient is not None:
            found[name] = found[name] + gradient.cpu() if name in found else gradient.cpu()

    with contextlib.ExitStack() as hooks:
        for name, source in sources.items():
            if source.requires_grad:
                hook = functools.partial(take, name)
                hooks.enter_context(source.register_post_accumulate_grad_hook(hook))
        (torch.stack(losses).sum() * loss_scale).backward()
    return {f"the gradient of {n}": Gradient(found[n], loss_scale) for n in sources if n in found}


class TorchRunner(ModelRunner):
    """Each run builds its own model: in a copy, a closure would still use the original."""

    has_modes = True
    checks = CHECKS

    def _new_model(self) -> Any:
        engines.seed()
        model = self.construct((nn.Module,), "float32")
        self.describe_call(type(model).forward)
        return model

    def build(self) -> Hints:
        model = self._new_model()
        self._is_lazy = any(map(nn.parameter.is_lazy, model.parameters()))
        for weight in () if self._is_lazy else model.parameters():
            is_matrix = weight.requires_grad and weight.is_floating_point() and weight.ndim > 1
            if is_matrix and weight.numel() and not weight.is_meta and not weight.any():
                weight.data.copy_(torch.from_numpy(in_place_of_zeros(weight.shape)))
        self._weights = {} if self._is_lazy else _on_cpu(model)
        return _hints(model)

    def initialise(self, inputs: Mapping[str, Any]) -> None:
        if self._is_lazy:
            device = "cuda" if self.on_gpu else "cpu"
            model = self._new_model().to(device).eval()
            args, kwargs = self.call_arguments(as_tensors(inputs, FLOAT32, device), False)
            model(*args, **kwargs)
            self._weights = _on_cpu(model)

    def load_weights(self, path: str) -> None:
        if path.endswith(".safetensors"):
            from safetensors.torch import load_file

            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        nested = [state[key] for key in ("state_dict", "model") if isinstance(state.get(key), dict)]
        model = self._new_model()
        model.load_state_dict(nested[0] if nested else state)
        self._weights = _on_cpu(model)

    def state(self) -> Any:
        return self._weights

    def restore(self, state: Any) -> None:
        self._weights = state

    def run(
        self, check: Check, variant: Variant, loss_scale: float, inputs: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        if self.on_gpu:
            gc.collect()  # The last run's model leaves the device before this one arrives.
        model = self._new_model()
        model.load_state_dict(self._weights, strict=False)
        if variant.mode == "cast":
            model.to(getattr(torch, variant.dtype))
        model.to("cuda" if self.on_gpu else "cpu")
        self.learnt[DRAWS_ALIKE] = not self.on_gpu  # CUDA's dropout masks depend on the dtype.

        def call(tensors: dict[str, Any]) -> Any:
            args, kwargs = self.call_arguments(tensors, check.training)
            return model(*args, **kwargs)

        def once() -> Mapping[str, Any]:
            return run_check(model, check, variant, loss_scale, inputs, call, self.on_gpu)

        held, result = _held_tensors(model), once()
        if check != FORWARD:
            return result
        if variant != FLOAT32:
            return {**result, **_as_second(once())} if self.learnt.get(_HAS_CACHE) else result
        if _held_tensors(model).keys() - held.keys():  # It kept something for its next call.
            with contextlib.suppress(Exception):  # It need not accept the same batch again.
                result, self.learnt[_HAS_CACHE] = {**result, **_as_second(once())}, True
        return result


def _held_tensors(model: Any) -> dict[int, Any]:
    held = (tree_leaves(vars(layer)) for layer in model.modules())
    return {id(each): each for leaves in held for each in leaves if torch.is_tensor(each)}


def _as_second(result: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{name} of a second call": each for name, each in result.items()}


def _on_cpu(model: Any) -> Any:
    state = model.state_dict()  # It carries the modules' versions too.
    state.update({name: each.cpu() for name, each in state.items() if torch.is_tensor(each)})
    return state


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
