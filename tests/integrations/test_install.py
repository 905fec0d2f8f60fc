"""Installed outside the checkout, in an empty environment, it lints and fixes."""

import sys
import zipfile

import pytest
from scratch import HAZARD


def test_the_wheel_holds_one_package(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.partition("/")[0] for name in names if ".dist-info/" not in name} == {"dtype_lint"}
    assert "dtype_lint/py.typed" in names


OVERFLOW = "import torch\n\nx = torch.full((4,), 300.0).half()\nx = x * x\nprint(x)\n"


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_a_fresh_install_lints_and_fixes(project, tmp_path, request, published, origin):
    environment = tmp_path / "environment"
    project.succeed(sys.executable, "-m", "venv", "--without-pip", environment)
    url = f"git+{published.folder.as_uri()}"
    requirement = request.getfixturevalue("wheel") if origin == "wheel" else url
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin" / "python"]
    project.succeed(*pip, "install", "--no-compile", requirement)
    installed = project.succeed(*pip, "freeze").lower()
    assert not any(name in installed for name in ("torch", "tensorflow", "jax", "numpy"))

    command = environment / "bin" / "dtype-lint"
    project.write("model.py")
    found = project.execute(command)
    assert found.returncode == 1 and found.stdout.startswith("model.py:5:26: MXP202")
    project.succeed(command, "--fix")
    assert project.read("model.py") != HAZARD
    assert "MXP202" in project.succeed(command, "rule", "MXP202")

    project.write("probe.py", "import torch\n\n\ndef run(dtype):\n    return torch.ones(1)\n")
    unable = project.execute(command, "verify", "probe.py")
    assert unable.returncode == 2 and "is not installed" in unable.stdout

    # As when it is installed with pipx, the command's frameworks are in another environment.
    project.write("big.py", OVERFLOW)
    verified = project.execute(command, "verify", "--", sys.executable, "big.py")
    assert verified.returncode == 1 and "big.py:4" in verified.stderr
