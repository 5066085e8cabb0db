"""Running a command in another process.

Importing torch and Lightning takes longer than most runs of the tests. So `fork_command` starts
from a server that has imported them, and `start_command` is for tests of a fresh interpreter.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

FORK_SERVER = multiprocessing.get_context("forkserver")
FORK_SERVER.set_forkserver_preload(["byop_lightning.sweeps.preloaded"])


def take_shortcuts(patch, start_method):
    """Spare a run the report's t-SNE and pictures, waits for the disk, and its ranks' imports."""
    from byop_lightning.project.report import figures, page
    from byop_lightning.runner import ranks

    patch(figures, "embed_in_plane", lambda features: features[:, [0, -1]])
    patch(page, "_as_images", lambda titled: dict.fromkeys(titled, ""))
    patch(os, "fsync", lambda descriptor: None)
    patch(ranks, "LaunchConfig", partial(ranks.LaunchConfig, start_method=start_method))


def start_command(*arguments, module="byop_lightning", stdout=subprocess.PIPE, **options):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, stdout=stdout, stderr=subprocess.STDOUT, text=True, **options)


class Forked:
    """A command in a process group of its own, with the parts of `Popen` that the tests use."""

    def __init__(self, module, arguments, cwd, env):
        self._output = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._process = FORK_SERVER.Process(
            target=_run_module, args=(module, arguments, cwd, env, self._output.name)
        )
        self._process.start()
        self.pid = self._process.pid

    @property
    def returncode(self):
        return self._process.exitcode

    def communicate(self, timeout=240):
        self._process.join(timeout)
        assert self.returncode is not None
        return self._output.read().decode(), None


def fork_command(*arguments, module="byop_lightning", cwd=".", env=os.environ):
    return Forked(module, list(map(str, arguments)), Path(cwd).absolute(), dict(env))


def _run_module(module, arguments, cwd, env, output):
    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.path.insert(0, str(cwd))
    sys.argv[1:] = arguments
    take_shortcuts(setattr, start_method="fork")
    runpy.run_module(module, run_name="__main__", alter_sys=True)


def wait_for(condition, process, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.returncode is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.02)
