"""`verify -- COMMAND`: any program is judged by float32 twins, and never notices them."""

import json
import re
import shutil
import sys
import textwrap

import pytest
from gpus import on_gpu
from scratch import ROOT

SUITES = ROOT / "fixtures" / "commands"
PYTEST = [sys.executable, "-m", "pytest", "-q", "-s", "--tb=line", "-p", "no:cacheprovider"]
OVERFLOWS = """\
import torch
x = torch.full((4, 4), 300.0, dtype=torch.{dtype})
squares = x * x
print(squares.softmax(-1).tolist())
"""


def verified(project, *command, flags=(), **options):
    report = ["--output-format=json", "--output-file=report.json"]
    done = project.run("verify", *report, *flags, "--", *command, **options)
    return done, json.loads(project.read("report.json"))["results"]


def script(project, text, flags=()):
    project.write("script.py", textwrap.dedent(text))
    return verified(project, sys.executable, "script.py", flags=flags)


@pytest.mark.parametrize(
    ("framework", "device"),
    [
        *((name, "cpu") for name in ("torch", "jax", "tensorflow")),
        on_gpu("torch", "torch"),
        on_gpu("jax", "jax"),
        on_gpu("tf", "tensorflow"),
    ],
)
def test_each_fault_gets_its_line_and_its_test(project, framework, device):
    source = (SUITES / f"with_{framework}.py").read_text()
    project.write("test_it.py", source)
    env = {"DEVICE": device} | ({"CUDA_VISIBLE_DEVICES": "-1"} if device == "cpu" else {})
    plain = project.execute(*PYTEST, env=env)
    done, results = verified(project, *PYTEST, env=env)

    marks = (re.search(r"# (test_\w+)$", line) for line in source.splitlines())
    wanted = {(mark[1], number) for number, mark in enumerate(marks, 1) if mark}
    got = {(t.rpartition("::")[2], e["origin"]["line"]) for e in results for t in e["tests"]}
    assert got == wanted and len(results) == len(wanted), json.dumps(results, indent=1)
    assert results[0]["verdict"] == "raises" and results[0]["device"].startswith(device)
    assert results[0]["surfaced"]["line"] > results[0]["origin"]["line"]
    assert done.returncode == 1
    assert done.stdout.splitlines()[:-1] == plain.stdout.splitlines()[:-1]  # The last has a time.
    assert ("tf.function" in results[0]["untwinned"]) == (framework == "tensorflow")


def test_the_report_follows_the_output_and_offers_a_patch(project):
    project.write("serve.py", OVERFLOWS.format(dtype="float16"))
    done = project.run("verify", "--", sys.executable, "serve.py")
    assert (
        done.returncode == 1 and done.stdout.startswith("[[nan") and "serve.py" not in done.stdout
    )
    for text in ("mul overflows float16", "--> serve.py:3", "came out at serve.py:4"):
        assert text in done.stderr
    assert "patch: dtype-lint repair --in serve.py -- " in done.stderr


def test_a_forecast_says_what_float16_would_do(project):
    text = OVERFLOWS.format(dtype="bfloat16")
    text += "print(x.masked_fill(x > 0, torch.finfo(x.dtype).min).softmax(-1).tolist())\n"
    text += "x.masked_fill(x > 0, -1e9)\n"
    done, results = script(project, text, ["--dtype=float16"])
    found = [(each["verdict"], each["dtype"], each["origin"]["line"]) for each in results]
    assert found == [("raises", "float16", 6), ("non-finite", "float16", 3)]
    assert "nan" not in done.stdout


def test_a_run_with_nothing_in_half_is_not_run_and_keeps_its_exit_code(project):
    done, [result] = script(project, OVERFLOWS.format(dtype="float32"))
    assert (done.returncode, result["verdict"]) == (0, "not-run")
    done, [result] = verified(project, sys.executable, "-c", "raise SystemExit(7)")
    assert (done.returncode, result["verdict"]) == (7, "not-run")


@pytest.mark.parametrize("device", ["cpu", on_gpu("torch")])
def test_what_has_no_twin_is_named_and_runs_as_it_would(project, device):
    done, [result] = script(
        project,
        f"""
        import torch
        calls = []

        @torch.library.custom_op("own::double", mutates_args=["x"])
        def double(x: torch.Tensor) -> None:
            calls.append(x.dtype)
            x.mul_(2)

        def backend(graph, inputs):
            calls.append("compiled")
            return graph

        layer = torch.nn.Linear(1024, 1024).to("{device}", torch.float16)
        x = layer(torch.randn(2, 1024).to(layer.weight))
        double(x)
        x = torch.compile(lambda x: x.add_(1), backend=backend)(x * 3)
        layer(x).tolist()
        print(calls)
        """,
    )
    assert done.stdout == "[torch.float16, 'compiled']\n", done.stderr
    assert (result["verdict"], result["half_share"]) == ("pass", 1)
    assert result["untwinned"] == {"double": 1, "torch.compile": 1}


@pytest.mark.skipif(not shutil.which("torchrun"), reason="torchrun is not on the path")
def test_ranks_share_one_report(project):
    project.write(
        "ranks.py",
        "import os, torch\n"
        "x = torch.full((8,), 300.0 * int(os.environ['RANK'])).half()\n"
        "x.square().tolist()\n"
        "(x * 0 + 300).square().tolist()\n",
    )
    _, results = verified(project, "torchrun", "--standalone", "--nproc-per-node=2", "ranks.py")
    assert {each["origin"]["line"]: each["ranks"] for each in results} == {3: [1], 4: [0, 1]}


def test_a_block_is_verified_and_then_left_alone(project):
    project.write(
        "cell.py",
        "import dtype_lint, torch\n"
        "before = torch.Tensor.tolist\n"
        "with dtype_lint.verifying() as block:\n"
        "    torch.full((8,), 300.0).half().square().tolist()\n"
        "[result] = block.report.results\n"
        "depth = torch._C._len_torch_dispatch_stack()\n"
        "print(result.verdict, result.origin.line, torch.Tensor.tolist is before, depth)\n",
    )
    done = project.execute(sys.executable, "cell.py")
    assert done.stdout == "non-finite 4 True 0\n" and "--> cell.py:4" in done.stderr


def test_the_shortcuts_of_a_twin_agree_with_the_operation_itself(project):
    code = """if True:
        import torch
        from dtype_lint.runtime.twins.pytorch import special
        rows, weight = torch.randn(3, 700), torch.randn(700, 900).half()
        for each in (weight, weight.t().contiguous().t()):
            got = special.product_in_blocks(rows, each)
            torch.testing.assert_close(got, rows @ each.float(), atol=1e-3, rtol=1e-4)
        query, key = torch.randn(1, 4, 5, 8), torch.randn(1, 2, 5, 8)
        got = special.plain_attention(dict(query=query, key=key, value=key, is_causal=True))
        key = key.repeat_interleave(2, 1)
        flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
        wanted = flash(query, key, key, 0, True)
        torch.testing.assert_close(got, wanted[0])
    """
    project.succeed(sys.executable, "-c", code)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--"], "no command follows"),
        (["--", "no-such-program"], "cannot run 'no-such-program'"),
        (["--mode=cast", "--", "true"], "--mode is for a TARGET"),
        (["--dtype=float16,bfloat16", "--", "true"], "the one half type"),
        (["model.py", "--", "true"], "not both"),
        (["--output-file=model.py", "--", "python", "model.py"], "would replace model.py"),
    ],
)
def test_a_wrong_use_is_refused(project, arguments, message):
    project.write("model.py")
    assert message in project.usage_error("verify", *arguments)


def test_torch_works_as_ever_in_its_rarer_corners(project):
    project.write("test_it.py", (SUITES / "corners_of_torch.py").read_text())
    plain = project.execute(*PYTEST, "-Wignore")
    done, [result] = verified(project, *PYTEST, "-Wignore")
    assert (plain.returncode, result["verdict"]) == (0, "pass"), plain.stdout + done.stdout
    assert done.stdout.splitlines()[:-1] == plain.stdout.splitlines()[:-1]


def test_a_command_that_has_no_numpy_runs_as_ever_and_is_not_judged(project):
    script = (
        "import sys; sys.modules['numpy'] = None; import torch; print(torch.ones(1).half().item())"
    )
    done = project.run("verify", "--", sys.executable, "-c", script)
    assert (done.returncode, done.stdout) == (0, "1.0\n")
    assert "not-run" in done.stderr and "cannot be followed: import of numpy" in done.stderr
