"""Run a training script under the real command, and read its report."""

import json
import socket
import sys

from scratch import ROOT

SCRIPTS = ROOT / "fixtures" / "training"
ENV = {"OMP_NUM_THREADS": "1", "USE_TORCH": "1", "CUDA_VISIBLE_DEVICES": ""}
TRAIN = (sys.executable, "train.py")
SAVE = ("--save-to", "steps")
AS_JSON = ("--output-format", "json", "--output-file", "report.json")


def install(project, name):
    """Copy a script in as train.py, and return the number of its line at fault."""
    source = (SCRIPTS / name).read_text()
    project.write("train.py", source)
    return next((n for n, line in enumerate(source.splitlines(), 1) if "# hazard" in line), None)


def watch(project, *command, flags=(), env=None):
    done = project.run("watch", *AS_JSON, *flags, "--", *command, env=ENV | (env or {}))
    return done, json.loads(project.read("report.json"))


def place(report):
    origin = report["origin"] or {}
    return report["verdict"], report["step"], report["rank"], origin.get("line")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])
