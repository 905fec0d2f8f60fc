"""Run each library on a CPU, and compare what a layer sees with the set-up that is read."""

import json
import sys

import pytest
from scratch import Project

PROBE = """\
import json, os, torch, lightning, transformers

class Seen(Exception):
    pass

def look(layer):
    name = lambda dtype: str(dtype).removeprefix("torch.")
    autocast = torch.is_autocast_enabled("cpu")
    own = torch.get_autocast_dtype("cpu") if autocast else layer.head.weight.dtype
    half = lambda dtype: "float32" if dtype == torch.float32 else "half"
    kept = layer.kept.weight.dtype != layer.head.weight.dtype
    raise Seen({
        "weights": half(layer.head.weight.dtype), "autocast": autocast,
        "default_dtype": half(torch.get_default_dtype()), "half_types": [name(own)],
        "parts": {"kept": "float32"} if kept else {},
    })

class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.head, self.kept = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    def forward(self, x=None):
        look(self)
    def training_step(self, batch):
        look(self)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

class Hub(transformers.PreTrainedModel):
    config_class = transformers.PretrainedConfig
    _keep_in_fp32_modules = ["kept"]
    def __init__(self, config):
        super().__init__(config)
        self.head, self.kept = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    def forward(self, x=None):
        look(self)
"""
HEAD = """\
import accelerate, torch, transformers
import lightning as L
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from probe import Hub, Net
x = torch.ones(2)
"""
QUIET = "logger=False, enable_checkpointing=False, enable_progress_bar=False"
SAVED = 'Hub(transformers.PretrainedConfig()).save_pretrained("saved")\n'
ARGUMENTS = 'transformers.TrainingArguments("out", bf16=True, use_cpu=True, report_to=[])'
SCRIPTS = {
    "accelerate": 'accelerate.Accelerator(mixed_precision="bf16").prepare(Net())(x)',
    "accelerate with half weights": (
        'accelerate.Accelerator(mixed_precision="bf16").prepare(Net().bfloat16())(x)'
    ),
    "Lightning mixed": f'L.Trainer(precision="bf16-mixed", {QUIET}).fit(Net(), [x])',
    "Lightning's alias": f'L.Trainer(precision="bf16", {QUIET}).fit(Net(), [x])',
    "Lightning true": f'L.Trainer(precision="16-true", {QUIET}).fit(Net(), [x])',
    "Fabric mixed": 'L.Fabric(precision="bf16-mixed").setup(Net())(x)',
    "Fabric true": 'L.Fabric(precision="bf16-true").setup(Net())(x)',
    "Trainer": f'transformers.Trainer(Net(), {ARGUMENTS}, train_dataset=[{{"x": x}}]).train()',
    "loading in float16": SAVED + 'Hub.from_pretrained("saved", torch_dtype=torch.float16)(x)',
    "a cast after loading": SAVED + 'Hub.from_pretrained("saved").half()(x)',
    "the default dtype": "torch.set_default_dtype(torch.bfloat16)\nNet()(x)",
    "FSDP 2": """\
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (1,))
model = Net()
fully_shard(model, mesh=mesh, mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))
model(x)""",
}
# Each script gets a process of its own, since the libraries keep their settings in globals.
RUN_EACH = f"""\
import json, os, runpy, sys, traceback
sys.path.insert(0, "0")
{HEAD}
from transformers import Trainer
from probe import Seen
for index in range({len(SCRIPTS)}):
    if not os.fork():
        try:
            os.chdir(str(index))
            runpy.run_path("run.py")
        except Seen as seen:
            open("seen", "w").write(json.dumps(seen.args[0]))
        except BaseException:
            open("seen", "w").write(json.dumps(traceback.format_exc()))
        os._exit(0)
    os.wait()
"""


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("trainers"))
    for index, script in enumerate(SCRIPTS.values()):
        project.configure("", str(index))
        project.write(f"{index}/probe.py", PROBE)
        project.write(f"{index}/run.py", f"{HEAD}{script}\n")
    alone = {"CUDA_VISIBLE_DEVICES": "", "USE_TF": "0", "USE_FLAX": "0", "OMP_NUM_THREADS": "1"}
    project.succeed(sys.executable, "-c", RUN_EACH, env=alone)
    return project


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_setup_is_read_as_the_library_runs_it(runs, name):
    folder = str(list(SCRIPTS).index(name))
    seen = json.loads(runs.read(f"{folder}/seen"))
    assert isinstance(seen, dict), seen
    [found] = json.loads(runs.run("setups", "--output-format", "json", cwd=folder).stdout)
    assert {key: found[key] for key in seen} == seen
