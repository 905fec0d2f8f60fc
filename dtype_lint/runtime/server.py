"""Import the frameworks once, then fork a fresh process for each job named on standard input."""

import contextlib
import faulthandler
import gc
import importlib
import os
import pickle
import select
import signal
import sys
import tempfile
import threading
import traceback
import warnings
from pathlib import Path
from typing import NoReturn

from dtype_lint.model.verdicts import Result
from dtype_lint.runtime import importing
from dtype_lint.runtime.jobs import (
    EVENTS_FILE,
    FAULT_FILE,
    JOB_FILE,
    LOG_FILE,
    Finished,
    Import,
    Job,
    Refused,
)


def main(encoded_imports: str) -> None:
    # The user's code gets other streams, so that it can neither read nor spoil our messages.
    requests, replies = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.argv[1:] = []
    gc.disable()  # Collecting slows a framework's import, and frees next to nothing.
    _preload(pickle.loads(bytes.fromhex(encoded_imports)))
    gc.freeze()
    gc.enable()

    def reply(number: int) -> None:
        os.write(replies, b"\ndtype-lint %d\n" % number)

    for line in open(requests, "rb", buffering=0):  # noqa: SIM115
        folder = Path(os.fsdecode(line.rstrip(b"\n")))
        if sys.platform != "linux":
            reply(os.getpid())
            threading.Thread(target=_end_with_parent, args=(requests,), daemon=True).start()
            _work(folder)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Only idle threads of the imports exist here.
            worker = os.fork()
        if worker == 0:
            os.setpgid(0, 0)
            os.close(requests)
            os.close(replies)
            _work(folder)
        with contextlib.suppress(OSError):
            os.setpgid(worker, worker)  # Whichever of us is first.
        reply(worker)
        reply(_wait(worker, requests))


def _preload(imports: tuple[Import, ...]) -> None:
    for module, environment in imports:
        before = {name: os.environ.get(name) for name, _ in environment}
        os.environ.update(environment)
        with contextlib.suppress(Exception):  # The target will meet the error, and report it.
            importlib.import_module(module)
            importing.framework_imports.append(Import(module, environment))
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _wait(worker: int, requests: int) -> int:
    while True:
        done, status = os.waitpid(worker, os.WNOHANG)
        if done:
            return os.waitstatus_to_exitcode(status)
        if select.select([requests], [], [], 0.02)[0]:  # The command itself was killed.
            os.killpg(worker, signal.SIGKILL)
            os._exit(1)


def _end_with_parent(requests: int) -> None:
    os.read(requests, 1)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)
    os._exit(1)


def _work(folder: Path) -> NoReturn:
    status = 1
    try:
        log = os.open(folder / LOG_FILE, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        os.dup2(log, 1)
        os.dup2(log, 2)
        fault = os.open(folder / FAULT_FILE, os.O_WRONLY | os.O_CREAT)
        faulthandler.enable(fault, all_threads=False)
        if sys.platform != "win32":
            faulthandler.register(signal.SIGUSR1, fault, all_threads=False)
        tempfile.tempdir = str(folder)  # AutoGraph's files go when the job does.
        _perform(pickle.loads((folder / JOB_FILE).read_bytes()), folder)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)  # The target's threads and exit handlers must not hold us up.


def _perform(job: Job, folder: Path) -> None:
    owner = os.getpid()

    def send(event: object) -> None:
        if os.getpid() == owner:
            data = pickle.dumps(event)
            with open(folder / EVENTS_FILE, "ab") as events:
                events.write(len(data).to_bytes(8, "big") + data)

    importing.watch_frameworks()
    module, _, name = job.task.partition(":")
    try:
        task = getattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        reason = importing.missing_module_advice(error)
        send(Refused(Result(job.target.text, "", None, "not-run", reason)))
        send(Finished())
    else:
        send(Finished(task(job, send)))
