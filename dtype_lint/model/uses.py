"""Ways of using a model that a plain fix would break. The setting `uses` names the public ones."""

TORCHSCRIPT, FX, TRACE = "torchscript", "fx", "trace"
QUANTIZATION, NESTED, OVERFLOW_CHECKS = "quantization", "nested-tensors", "overflow-checks"
USES = (TORCHSCRIPT, FX, TRACE, QUANTIZATION, NESTED, OVERFLOW_CHECKS)

LOSS_SCALER = "loss-scaler"
# Each of these is followed by a name.
SCRIPTED, CAST_APART, INSPECTED = "scripted:", "cast-apart:", "inspected:"
