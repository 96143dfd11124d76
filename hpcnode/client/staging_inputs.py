"""Finding and reading the files that tasks stage in."""

import glob
import os
import stat
from collections.abc import Callable, Iterator, Sequence

from msgspec import structs

from hpcnode.model.errors import BadInput
from hpcnode.model.execution import staging
from hpcnode.model.execution.staging import Wanted
from hpcnode.model.experiments import parameters
from hpcnode.model.specs import TaskSpec
from hpcnode.model.text import native_bytes, portable, quoted
from hpcnode.protocol import framing
from hpcnode.protocol.files import MANIFEST_VERSION, Entry, FileSpan, Manifest
from hpcnode.staging import transfer
from hpcnode.staging.folders import check_path, opened
from hpcnode.staging.packing import Describer

_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY


class Inputs:
    """Making one finds every file, so that a missing one is refused before any is read."""

    def __init__(self, tasks: Sequence[TaskSpec]) -> None:
        self.manifest = Manifest(MANIFEST_VERSION, {})
        self._found: dict[str, dict[str, str | None]] = {}  # by key and name; None is a folder
        self._sizes: dict[str, int] = {}  # by local path
        self._paths: dict[str | None, str] = {}  # by digest
        self._count, self._encoded = 0, b""
        for task in filter(staging.stages, tasks):
            staging.check_staging(task)
            self._add_task(task)

    def _add_task(self, task: TaskSpec) -> None:
        texts, names = staging.inputs_of(task), task.parameter_names
        shared: dict[str, str | None] = {}
        for text in texts:
            if not staging.varies(text, names):
                _join(shared, self._find(Wanted(text)), {})
        varying = [text for text in texts if staging.varies(text, names)]
        outputs = [text for text in staging.outputs_of(task) if task.items and "{item" in text]
        for text in staging.outputs_of(task):
            if names and _may_lead_outside(task, text):
                outputs.append(text)
        if varying or outputs:
            for instance in staging.instances_of(task):
                own: dict[str, str | None] = {}
                for text in varying:
                    _join(own, self._find(Wanted(text, instance)), shared)
                for text in outputs:
                    staging.check_inside(Wanted(text, instance).name)

    def _find(self, wanted: Wanted) -> dict[str, str | None]:
        if wanted.key not in self._found:
            self.manifest.groups[wanted.key] = []
            found = self._found[wanted.key] = {}
            self._count_one()
            for path in _matches(wanted):
                _join(found, dict(self._below(path, staging.staged_name(path), ())), {})
        return self._found[wanted.key]

    def _count_one(self) -> None:
        self._count += 1
        if self._count > 2 * staging.MOST_FILES or len(self._sizes) > staging.MOST_FILES:
            raise BadInput(
                f"The job stages more than {staging.MOST_FILES:,} files.",
                "Pack them into an archive, or split the job.",
            )

    def _below(
        self, path: str, name: str, above: tuple[tuple[int, int], ...]
    ) -> Iterator[tuple[str, str | None]]:
        """Links are followed: the user reads these files with their own rights."""
        self._count_one()
        try:
            found = os.stat(path)
            children = sorted(os.listdir(path)) if stat.S_ISDIR(found.st_mode) else None
        except OSError as error:
            raise _unreadable(path, error.strerror) from None
        if name:
            check_path(portable(name))
        if children is None:
            if not stat.S_ISREG(found.st_mode):
                raise _unreadable(path, "It is not a plain file")
            path = os.path.normpath(path) if ".." not in path else path
            self._sizes[path] = found.st_size
            yield name, path
        elif (here := (found.st_dev, found.st_ino)) in above:
            raise _unreadable(path, "It is a link to a folder that holds it")
        elif children:
            for child in children:
                inner = os.path.join(path, child), os.path.join(name, child)
                yield from self._below(*inner, (*above, here))
        elif name:
            yield name, None

    def describe(self, on_progress: Callable[[int, int], None]) -> tuple[str, dict[str, int]]:
        """Hash the files. Returns the manifest's digest, and the sizes of all that must be sent."""
        done, total = 0, sum(self._sizes.values())

        def on_read(count: int) -> None:
            nonlocal done
            done += count
            on_progress(done, total)

        describer, described = Describer(on_read), {}
        try:
            for path in self._sizes:
                with opened(path, _READ) as descriptor:
                    described[path] = describer.describe(descriptor, "")
                self._paths[described[path].digest] = path
        except OSError as error:
            raise _unreadable(path, error.strerror) from None
        finally:
            on_progress(total, total)
        for key, found in self._found.items():
            self.manifest.groups[key] = [
                structs.replace(described[path] if path else Entry(""), path=portable(name))
                for name, path in found.items()
            ]
        self._encoded = framing.encode(self.manifest)
        if len(self._encoded) > transfer.MANIFEST_BYTES:
            raise BadInput("The list of files to stage is too long.", "Pack them into an archive.")
        name = transfer.digest_of(self._encoded)
        self._paths.pop(name, None)
        return name, {**transfer.stored_sizes(described.values()), name: len(self._encoded)}

    def read(self, spans: list[FileSpan]) -> list[bytes]:
        return [self._read(span) for span in spans]

    def _read(self, span: FileSpan) -> bytes:
        path = self._paths.get(span.digest)
        if path is None:
            return self._encoded[span.offset : span.offset + span.count]
        try:
            with opened(path, _READ) as descriptor:
                return os.pread(descriptor, span.count, span.offset)
        except OSError as error:
            raise _unreadable(path, error.strerror) from None


def _local(text: str) -> str:
    return os.fsdecode(native_bytes(text))


def _matches(wanted: Wanted) -> list[str]:
    """A file that has just this name comes before the name's meaning as a pattern."""
    name = _local(wanted.name)
    try:
        os.lstat(name)
        return [name]
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise _unreadable(name, error.strerror) from None
    found = sorted(glob.glob(_local(wanted.pattern), recursive=True)) if wanted.is_pattern else []
    if not found and not wanted.is_optional:
        what = "matches no file" if wanted.is_pattern else "does not exist"
        raise BadInput(
            f"The input {quoted(wanted.name, 300)} {what}.",
            "Check its name; a relative one starts from the current folder.",
        )
    return found


def _join(
    names: dict[str, str | None], more: dict[str, str | None], beside: dict[str, str | None]
) -> None:
    for name, path in more.items():
        other = names.get(name) or beside.get(name)
        if path and other and path != other and not os.path.samefile(path, other):
            raise BadInput(
                f"The inputs {quoted(portable(other))} and {quoted(portable(path))} would both be "
                f"{quoted(portable(name))} in the task's folder.",
                "Rename one, or stage the folder that holds it.",
            )
        names[name] = path


def _unreadable(path: str, reason: str | None) -> BadInput:
    return BadInput(f"The input {quoted(portable(path), 300)} cannot be read: {reason}.")


def _may_lead_outside(task: TaskSpec, output: str) -> bool:
    """By the values that it names, so that a large grid need not be gone through."""
    given = {**(task.rows or {}), **(task.grid or {})}
    for name in parameters.names_in([output]).intersection(given):
        values = given[name]
        for value in values.split(",") if isinstance(values, str) else values:
            if "/" in value or not value.strip(" ."):
                return True
    return False
