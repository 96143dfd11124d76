"""Driving the manager as a person would."""

import asyncio
import subprocess
import time
from contextlib import asynccontextmanager

from hpcnode.console.manager.app import Manager
from hpcnode.console.manager.widgets import CommandLine
from tests.support.live import PATIENCE


class Driver:
    def __init__(self, pilot):
        self.app, self.press, self.click = pilot.app, pilot.press, pilot.click
        self.pilot = pilot

    @property
    def text(self):
        """All that is on the screen."""
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def line(self):
        return self.app.screen.query_one(CommandLine).line

    async def until(self, condition, what="the condition"):
        deadline = time.monotonic() + PATIENCE / 3
        while not condition():
            assert time.monotonic() < deadline, f"gave up waiting for {what}:\n{self.text}"
            await asyncio.sleep(0.02)

    async def sees(self, *words, but_not=()):
        def is_so():
            text = self.text
            return all(w in text for w in words) and not any(w in text for w in but_not)

        await self.until(is_so, f"{words} without {but_not}")

    async def fill(self, **texts):
        """Put texts into boxes at once; typing each key would only be slower."""
        for name, text in texts.items():
            self.app.screen.query_one(f"#{name.replace('_', '-')}").value = text
        await self.pilot.pause()

    async def click_on(self, words, times=1):
        await self.sees(words)
        rows = self.text.split("\n")
        y = next(y for y, row in enumerate(rows) if words in row)
        await self.click(offset=(rows[y].index(words), y), times=times)

    async def agree(self):
        """Press the dialog's button, and give the line that it showed."""
        await self.until(lambda: self.app.screen.query("#yes") and self.line, "a command line")
        dialog, line = self.app.screen, self.line
        await self.pilot.pause()
        await self.click("#yes")
        await self.until(lambda: self.app.screen is not dialog, "the dialog to close")
        return line


@asynccontextmanager
async def managing(cluster, file=None, size=(120, 40)):
    app = Manager(cluster.socket, file)
    app.animation_level = "none"
    async with app.run_test(size=size) as pilot:
        yield Driver(pilot)


def in_shell(cluster, line):
    """Run a line that the manager showed. It must name the head itself."""
    env = {name: value for name, value in cluster.env.items() if name != "HPCNODE_SCHEDULER"}
    done = subprocess.run(
        ["bash", "-c", line], env=env, cwd=cluster.work, capture_output=True, text=True
    )
    assert done.returncode == 0, f"{line}: {done.stderr}"
    return done.stdout
