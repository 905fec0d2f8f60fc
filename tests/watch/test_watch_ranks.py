"""Two real processes under each launcher. Only the second reads the batch that fails."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from watching import AS_JSON, ENV, SAVE, TRAIN, free_port, install, place, watch

TORCHRUN = (
    *(sys.executable, "-m", "torch.distributed.run", "--standalone"),
    *("--local-addr", "127.0.0.1", "--nproc-per-node", "2", "train.py"),
)


@pytest.mark.parametrize("flags", [(), ("--flat",)], ids=["fully_shard", "flat"])
def test_fsdp_names_the_rank_and_saves_the_whole_model(project, flags):
    line = install(project, "sharded.py")
    done, report = watch(project, *TORCHRUN, *flags, flags=SAVE)
    assert place(report) == ("non-finite", 12, 1, line), done.stderr
    assert done.returncode == 1
    verified = project.run("verify", report["saved"], env=ENV)
    assert f"train.py:{line}" in verified.stdout, verified.stdout + verified.stderr


def test_a_healthy_sharded_run_that_skips_steps_prints_the_same_losses(project):
    install(project, "sharded.py")
    done, report = watch(project, *TORCHRUN, "--flat", "--quiet")
    assert (done.returncode, report["verdict"], report["steps"]) == (0, "healthy", 20)
    assert report["skipped"] > 0
    assert done.stdout == project.succeed(*TORCHRUN, "--flat", "--quiet", env=ENV)


def test_accelerate_launch(project):
    line = install(project, "accelerate_two_ranks.py")
    launch = sys.executable, "-m", "accelerate.commands.launch", "--multi_gpu"
    address = "--main_process_ip", "127.0.0.1", "--main_process_port", free_port()
    done, report = watch(project, *launch, "--num_processes", "2", *address, "train.py")
    assert place(report) == ("non-finite", 11, 1, line), done.stderr


def test_lightning_starts_its_own_second_process(project):
    line = install(project, "lightning_two_ranks.py")
    done, report = watch(project, *TRAIN)
    assert place(report) == ("non-finite", 9, 1, line), done.stderr


def test_each_machine_has_its_own_watcher_and_they_share_a_folder(project):
    line = install(project, "torch_ddp_rank1.py")
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}

    def machine(rank):
        env = ENV | group | {"RANK": rank}
        flags = "--stop", "--records", "shared"
        return project.run("watch", *flags, "--", *TRAIN, env=env).returncode

    with ThreadPoolExecutor() as pool:
        assert list(pool.map(machine, "01")) == [1, 1]
    assert project.run("watch", *AS_JSON, "--records", "shared").returncode == 1
    report = json.loads(project.read("report.json"))
    assert (place(report), report["warnings"]) == (("non-finite", 70, 1, line), [])
