"""What an attempt needs on disk before its command starts: its folders, script and streams."""

import os
from contextlib import suppress

from hpcnode.launcher import spawning
from hpcnode.launcher.files.output import OutputCapture
from hpcnode.launcher.loop import Loop
from hpcnode.launcher.protocol import LaunchRequest, LaunchTemplate
from hpcnode.launcher.run_as import RunAs
from hpcnode.launcher.spawning import CannotStart, FileAction, Spawner


def prepare_scratch(request: LaunchRequest, template: LaunchTemplate, run_as: RunAs) -> list[bytes]:
    """Gives the command, which may be a script in that folder."""
    script = template.script
    try:
        run_as.scratch.make(request.scratch)
        if run_as.kernel_limit:
            run_as.kernel_limit.set(0 if request.container else template.memory)
        if script is None or (template.is_companion and not template.starter):
            return request.argv
        spawning.write_file(request.scratch + b"/script", script)
        return spawning.script_command(request.scratch + b"/script", script) + request.argv
    except OSError as error:
        raise CannotStart(
            "node_fault",
            f"The scratch folder {spawning.show(request.scratch)} cannot be made on "
            f"{run_as.node}: {error.strerror}.",
            error,
        ) from None


def make_checkpoint_folder(request: LaunchRequest, spawner: Spawner) -> None:
    if folder := request.checkpoints:
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            raise spawner.failure("checkpoint folder", folder, error) from None


class MainStreams:
    """The standard streams of the main process. Output with no file is captured."""

    def __init__(self, spawner: Spawner, loop: Loop) -> None:
        self._spawner, self._loop = spawner, loop
        self._files: list[int] = []
        self.stdout: OutputCapture | None = None
        self.stderr: OutputCapture | None = None

    def open(
        self, request: LaunchRequest, template: LaunchTemplate, warning: bytes
    ) -> list[FileAction]:
        spawner, files = self._spawner, self._files
        actions: list[FileAction] = []
        if request.stdin:
            files.append(spawner.open_input(request.stdin))
            actions.append((os.POSIX_SPAWN_DUP2, files[-1], 0))
        if request.stdout:
            files.append(out := spawner.open_output(request.stdout, template.append))
        else:
            self.stdout = OutputCapture(self._loop, template.output_limit)
            out = self.stdout.write_end
        if request.stderr:
            files.append(err := spawner.open_output(request.stderr, template.append, out))
        else:
            self.stderr = OutputCapture(self._loop, template.output_limit)
            err = self.stderr.write_end
        actions += ((os.POSIX_SPAWN_DUP2, out, 1), (os.POSIX_SPAWN_DUP2, err, 2))
        if warning:
            with suppress(OSError):
                os.write(err, warning)
        return actions

    def close_files(self) -> None:
        """Once the process has them, or has failed to start."""
        while self._files:
            os.close(self._files.pop())

    def peek(self, offsets: tuple[int, ...]) -> list[tuple[int, bytes]]:
        """The captured output and errors from these offsets on."""
        return [
            capture.peek(offset) if capture else (offset, b"")
            for capture, offset in zip((self.stdout, self.stderr), offsets, strict=False)
        ]
