"""The real command line, in a process that is forked with its imports already made."""

import asyncio
import json
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

from sendonce import cli
from tests.world import Finished, environment

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["pytest", "sendonce.cli", "sendonce.service", "uvloop"])


class Shell:
    def __init__(self, world):
        self.world = world

    async def __call__(self, *arguments, **settings):
        with tempfile.TemporaryDirectory(dir=self.world.folder) as folder:
            out, err = Path(folder, "out"), Path(folder, "err")
            variables = environment(self.world.given(**settings))
            process = _forks.Process(target=_main, args=(arguments, variables, out, err))
            await asyncio.to_thread(process.start)
            await asyncio.to_thread(process.join)
            return Finished(process.exitcode, *(file.read_text("utf-8") for file in (out, err)))

    async def text(self, *arguments, **settings):
        finished = await self(*arguments, **settings)
        assert finished.code == 0, finished.err
        return finished.out

    async def json(self, *arguments, **settings):
        return json.loads(await self.text(*arguments, "--json", **settings))

    async def refusal(self, *arguments, **settings):
        """The one line that a command which fails may print."""
        finished = await self(*arguments, **settings)
        assert (finished.code in (1, 2), finished.out) == (True, ""), finished
        [line] = finished.err.splitlines()
        assert line.startswith("sendonce: ")
        return line


def _main(arguments, variables, out, err):
    os.environ.clear()
    os.environ.update(variables)
    for descriptor, file in enumerate((out, err), 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["sendonce", *map(str, arguments)]
    cli.main()
