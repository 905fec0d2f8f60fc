"""A repaired model still works in float64, and can still be scripted, traced and quantized."""

import importlib.metadata
import sys

import pytest

HEADER = """\
import torch
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.mix, self.up = nn.Linear(8, 64), nn.Linear(64, 64)
        self.down, self.norm = nn.Linear(64, 8), nn.LayerNorm(8)
        self.gain = nn.Conv1d(4, 4, 1)

    def forward(self, x):
"""
BODIES = {
    "a projection": ["h = self.up(self.mix(x)) * 3000", "y = self.down(h)", "y = self.norm(y)"],
    "a sublayer": ["y = self.gain(self.down(self.up(self.mix(x))).tanh() * 3e4)", "y = y / 3e4"],
    "a constant": ["y = self.norm(x).masked_fill(x > 1, -1e9).softmax(-1)"],
    "a statement": ["y = x / ((x * 400) * (x * 400)).sum(-1, keepdim=True).sqrt()"],
    "a clash": ["y = self.norm(x * (x > 0).float())"],
}
PROBE = """\
import torch
from model import Net


def make():
    torch.manual_seed(0)
    net = Net()
    net.down.weight.data *= 200
    net.gain.weight.data *= 8
    return net, torch.randn(2, 4, 8)


def run(dtype):
    net, x = make()
    return net.to(getattr(torch, dtype))(x.to(getattr(torch, dtype)))
"""
USES = """
import model, original, probe, torch

for probe.Net in (original.Net, model.Net):
    net, x = probe.make()
    quantized = torch.ao.quantization.quantize_dynamic(net)
    uses = [torch.jit.script(net), torch.fx.symbolic_trace(net), quantized, net]
    uses += [torch.jit.script(quantized), torch.compile(net, backend="eager", fullgraph=True)]
    outputs = [each(x) for each in uses] + [net.double()(x.double())]
    shape = net.to("meta")(x.double().to("meta")).shape
    print([(each.dtype, each.tolist()) for each in outputs], shape)
"""


@pytest.mark.parametrize("name", BODIES)
def test_every_other_use_gives_the_same_result(project, name):
    lines = [*BODIES[name], "return y"]
    project.write("model.py", HEADER + "".join(f"        {line}  # noqa\n" for line in lines))
    project.write("probe.py", PROBE)
    project.configure('uses = ["torchscript", "fx", "quantization"]')
    project.write("original.py", project.read("model.py"))

    done = project.run("repair", "probe.py", "--in", "model.py", "--device=cpu", "--tolerance=0.01")

    assert "Repaired 1 file" in done.stderr, done.stderr
    if "promote_types" in done.stdout and importlib.metadata.version("torch").startswith("2.3."):
        pytest.skip("this torch.fx cannot trace promote_types")
    before, after = project.succeed(sys.executable, "-c", USES).splitlines()
    assert after == before, done.stdout
