"""`repair -- COMMAND` and `--fix --verify -- COMMAND`."""

import json
import sys

MODEL = """\
import torch
from torch import nn


class Norm(nn.Module):
    def forward(self, x):
        variance = x.pow(2).mean(-1, keepdim=True)
        return x * torch.rsqrt(variance + 1e-5)
"""
SERVE = """

if __name__ == "__main__":
    torch.manual_seed(0)
    print(Norm()((300 * torch.randn(2, 8)).half()).tolist())
"""
MASKS = "import torch\n\n\ndef mask(x, m):\n    return x.masked_fill(m, -1e9).softmax(-1)\n"
USES_MASKS = """\
import torch
from masks import mask
print(mask(torch.arange(8.0).half(), torch.arange(8) > 5).tolist())
"""


def test_a_script_is_repaired_with_itself_as_the_judge(project):
    project.write("serve.py", MODEL + SERVE)
    command = ["--", sys.executable, "serve.py"]
    done = project.run("repair", "--in", "serve.py", "--output-format=json", *command)
    report = json.loads(done.stdout)
    assert (done.returncode, report["written"]) == (0, True), done.stdout + done.stderr
    assert [report[each][0]["verdict"] for each in ("before", "after")] == ["inaccurate", "pass"]
    assert report["float32"] in ("identical", "rounding")
    assert project.read("serve.py").endswith(SERVE)
    values = json.loads(project.succeed(sys.executable, "serve.py"))
    assert all(abs(sum(x * x for x in row) / len(row) - 1) < 0.01 for row in values)


def test_a_fix_that_cures_the_command_stays_and_one_that_breaks_it_is_undone(project):
    project.write("masks.py", MASKS)
    project.write("use.py", USES_MASKS)
    done = project.run("--fix", "--verify", "masks.py", "--", sys.executable, "use.py")
    assert "before the fixes, raises at masks.py:5" in done.stderr, done.stderr
    assert done.returncode == 0 and "finfo" in project.read("masks.py")

    project.write("masks.py", MASKS)
    project.write("use.py", "assert '-1e9' in open('masks.py').read()\n")
    done = project.run("--fix", "--verify", "masks.py", "--", sys.executable, "use.py")
    assert "undid the fixes in masks.py: with them, the command exited with 1" in done.stderr
    assert done.returncode == 1 and project.read("masks.py") == MASKS


def test_the_time_budget_ends_a_command_and_a_model(project):
    project.write("masks.py", MASKS)
    project.write("slow.py", "import time\ntime.sleep(600)\n")
    done = project.run("--fix", "--verify", "--timeout=1", ".", "--", sys.executable, "slow.py")
    assert done.returncode == 1 and "did not end within the time budget" in done.stderr

    project.write("masks.py", MASKS)
    project.write("probe.py", "import time\n\n\ndef run(dtype):\n    time.sleep(600)\n")
    project.configure('verify = { targets = ["probe.py"], timeout = 2 }')
    done = project.run("--fix", "--verify", "masks.py")
    assert done.returncode == 1 and "too long for the time budget" in done.stderr
    assert "finfo" in project.read("masks.py")
