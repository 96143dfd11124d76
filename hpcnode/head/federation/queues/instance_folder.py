"""The folder of one instance at a queuing system, and the script that runs it there.

The link `claim` decides who has the instance. The script makes it before it runs anything, and
the head makes it to take the instance back. Only one can succeed, so an instance runs at most
once, even if it was submitted twice or cancelling it failed.

Everything here blocks, and is to be called in a thread, with the rights of the job's account.
"""

import os
import re
import shutil
from collections.abc import Iterable
from shlex import quote

from hpcnode.head.events.queue_jobs import ScriptResult
from hpcnode.head.state.entities import JobEntry, TaskEntry
from hpcnode.head.views.federation.sites import queue_cores
from hpcnode.launcher.files import result_file
from hpcnode.model.execution import inheritance, staging
from hpcnode.model.specs import Origin
from hpcnode.model.text import native_bytes
from hpcnode.protocol.node import ResultFile, Stream

_WITHDRAWN = "withdrawn"

_NOT_PASSED_ON = re.compile(r"SBATCH_|SRUN_|PWD$|OLDPWD$|_$")
# The option of `ulimit` for each, and its unit in a POSIX shell.
_ULIMIT = {"core": ("c", 512), "memlock": ("l", 1024), "nofile": ("n", 1), "stack": ("s", 1024)}
# The names that a shell can export; those five are read-only in some.
_NAME = re.compile(r"(?!(SHELLOPTS|BASHOPTS|UID|EUID|PPID)\Z)[A-Za-z_][A-Za-z0-9_]*\Z")
# A shell that died of the signal would end the job before its program had saved.
_AWAIT_PROGRAM = "trap 'exit $?' TERM; "

# The queuing system signals every process. The shell and GNU time sit that out, so that the
# usage of a cancelled task is known too.
_SCRIPT = """#!/bin/sh
place={place}
ln -sn started "$place/claim" 2>/dev/null || exit 0
trap : TERM INT
hostname >"$place/node"
date +%s.%N >"$place/began"
if /usr/bin/time -f %M -o "$place/peak" env --default-signal=TERM true 2>/dev/null; then
    (trap '' TERM; exec /usr/bin/time -f %M -o "$place/peak" \\
        env --default-signal=TERM sh "$place/task.sh")
else
    sh "$place/task.sh"
fi >>"$place/stdout" 2>>"$place/stderr" </dev/null
status=$?
times >"$place/times"
echo "$status $(date +%s.%N)" >"$place/ending" && mv "$place/ending" "$place/ended"
exit "$status"
"""


def task_script(
    job: JobEntry,
    task: TaskEntry,
    position: int,
    account: str,
    limit: float | None,
    ours: Iterable[str] = (),
) -> bytes:
    """Every value is quoted, and an index is a number, so nothing of the user's becomes code.
    `ours` names the variables that the submit command is given, which it may pass on."""
    spec, origin = task.spec, task.origin.value
    index, _ = staging.instance_at(spec, position)
    shown = "" if index is None else str(index)

    def filled(text: str, placeholder: str = r"\{(index|item)\}") -> str:
        return text if index is None else re.sub(placeholder, shown, text)

    inherited = {} if spec.clean_env else inheritance.variables(origin)
    env = {name: value for name, value in inherited.items() if not _NOT_PASSED_ON.match(name)}
    if account != job.record.owner:
        for name in inheritance.OF_THE_ACCOUNT:
            env.pop(name, None)
    explicit = {*(job.record.spec.job_env or ()), *(spec.env or ())}
    localising = _localising({n: v for n, v in env.items() if n not in explicit}, origin)
    cores = str(queue_cores(task))
    env = {"OMP_NUM_THREADS": cores, **env, **(job.record.spec.job_env or {}), **(spec.env or {})}
    env |= {
        "HPCNODE_JOB_ID": str(job.id),
        "HPCNODE_TASK_ID": str(task.id),
        "HPCNODE_INDEX": shown,
        "HPCNODE_ITEM": shown,
        "HPCNODE_ATTEMPT": str(task.attempt_number(position)),
        "HPCNODE_CORES": cores,
    }
    command = spec.command or []
    if spec.script is not None:
        words = [
            "../program",
            *map(filled, command.split() if isinstance(command, str) else command),
        ]
    elif isinstance(command, str):
        code = filled(command, r"(?<!\$)\{(index|item)\}")
        words = ["/bin/sh", "-c", (_AWAIT_PROGRAM if re.search(r"[;&|<>(\n]", code) else "") + code]
    else:
        words = [filled(word, r"(?<!\$)\{(index|item)\}") for word in command]
    has_shell = spec.script is not None or isinstance(command, str)
    bound = _time_limit(limit, has_shell=has_shell) if limit else ""
    # An output file is emptied and then appended to, since the task may add to it by name too.
    forms = (("<{0}", spec.stdin), (">{0} >>{0}", spec.stdout), ("2>{0} 2>>{0}", spec.stderr))
    streams = [form.format(quote(filled(path))) for form, path in forms if path]
    if spec.stdout and spec.stdout == spec.stderr:
        streams[-1] = "2>&1"
    # A job's own calls of Slurm need SLURM_CONF.
    unwanted = [n for n in ("LC_ALL", *ours) if _NAME.match(n) and n not in ("PATH", "SLURM_CONF")]
    odd = [quote(f"{name}={value}") for name, value in env.items() if not _NAME.match(name)]
    if not words or "=" in words[0] or "" in env:  # `env` would misread the line
        odd = []
    lines = [
        f"unset {' '.join(unwanted)}",
        'cd "${0%/*}/work" || exit 126',
        f"umask {origin.umask & 0o777:03o}",
        'export HPCNODE_SCRATCH="$PWD" HPCNODE_NODE="$(hostname)"',
        "unset OLDPWD",
        f"set -- {bound}" + (f" /usr/bin/env -- {' '.join(odd)}" if odd else ""),
        *(f"export {name}={quote(value)}" for name, value in env.items() if _NAME.match(name)),
        f'export HPCNODE_RESULT="${{0%/*}}{result_file.NAME.decode()}"',
        *localising,
        *_limiting(origin.limits),
        f'exec "$@" {" ".join(map(quote, words))} {" ".join(streams)}',
    ]
    return native_bytes("\n".join(lines) + "\n")


def _time_limit(seconds: float, *, has_shell: bool) -> str:
    """The first `timeout` stays in the job's process group, where the queuing system looks for it,
    and signals only its child. A second one passes that on to all of a shell's programs."""
    timeout = '"$(command -v timeout)"'
    if has_shell:
        return f"{timeout} --foreground -k 6 {seconds:.3f} {timeout} -k 5 0"
    return f"{timeout} --foreground -k 5 {seconds:.3f}"


def _localising(inherited: dict[str, str], origin: Origin) -> list[str]:
    """Lines that give the variables which describe a machine the values of the one at hand."""
    hosts = inheritance.host_variables(inherited, inheritance.submit_hosts(origin))
    folders = [name for name in inheritance.FOLDERS if name in inherited]
    return [
        *(f'{name}="$HPCNODE_NODE"' for name in hosts),
        *(f'[ -d "${name}" ] && [ -w "${name}" ] || {name}="$HPCNODE_SCRATCH"' for name in folders),
    ]


def _limiting(limits: dict[str, int]) -> list[str]:
    """Lines that set the soft limits, each as far as its hard limit allows."""
    lines = []
    for name, (option, unit) in _ULIMIT.items():
        if name in limits:
            soft, most = limits[name], f'"$(ulimit -H -{option})"'
            wanted = "unlimited" if soft < 0 else soft // unit
            lines.append(f"ulimit -S -{option} {wanted} 2>/dev/null || ulimit -S -{option} {most}")
    return lines


class InstanceFolder:
    def __init__(self, folder: str, tag: str) -> None:
        self.path = os.path.join(folder, tag)
        self.work = os.path.join(self.path, "work")

    def prepare(self, script: bytes, program: str | None) -> None:
        for path in (self.path, self.work):
            os.makedirs(path, 0o700, exist_ok=True)
        files = {"task.sh": script, "job.sh": _SCRIPT.format(place=quote(self.path)).encode()}
        if program is not None:
            files["program"] = native_bytes(program)
        for name, data in files.items():
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
            with open(os.open(os.path.join(self.path, name), flags, 0o700), "wb") as file:
                file.write(data)

    def claim(self) -> str:
        try:
            return os.readlink(os.path.join(self.path, "claim"))
        except FileNotFoundError:
            return ""

    def withdraw(self) -> bool:
        """True if the instance has not started, and now never will."""
        try:
            os.symlink(_WITHDRAWN, os.path.join(self.path, "claim"))
        except FileExistsError:
            return self.claim() == _WITHDRAWN
        except FileNotFoundError:
            pass
        return True

    def remove(self) -> None:
        """It is moved away first: a script that came late must not find the claim gone."""
        try:
            os.rename(self.path, f"{self.path}.gone")
        except FileNotFoundError:
            pass
        shutil.rmtree(f"{self.path}.gone", ignore_errors=True)

    def read(self, name: str, offset: int, count: int) -> tuple[bytes, int]:
        """Some bytes of a file, and its size. A negative offset counts from its end."""
        try:
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(os.path.join(self.path, name), flags), "rb") as file:
                size = os.fstat(file.fileno()).st_size
                return os.pread(file.fileno(), count, offset + size if offset < 0 else offset), size
        except OSError:
            return b"", 0

    def _text(self, name: str) -> str:
        return self.read(name, 0, 4096)[0].decode(errors="replace").strip()

    def _stream(self, name: str, limit: int) -> Stream | None:
        start, size = self.read(name, 0, limit)
        if size <= limit:
            return Stream(start, b"", len(start)) if start else None
        half = limit // 2
        return Stream(start[: limit - half], self.read(name, -half, half)[0], size)

    def result(self, now: float, output_limit: int) -> ScriptResult:
        number = r"\d{1,12}(?:\.\d+)?"
        began = re.match(number, self._text("began"))
        ended = re.match(rf"(\d{{1,3}}) ({number})", self._text("ended"))
        times = re.findall(rf"(\d{{1,9}})m({number})s", self._text("times"))
        peak = re.search(r"(?m)^(\d{1,12})\Z", self._text("peak"))
        streams = self._stream("stdout", output_limit), self._stream("stderr", output_limit)
        if not began:
            streams = None, self._stream("queue.log", output_limit)
        left = result_file.read(os.fsencode(self.path))
        return ScriptResult(
            node=self._text("node")[:63],
            began=min(float(began[0]), 1e10) if began else now,
            ended=min(float(ended[2]), 1e10) if ended else now,
            exit_code=int(ended[1]) if ended else None,
            cpu_seconds=sum(60 * int(minutes) + float(seconds) for minutes, seconds in times[2:4]),
            peak_memory=int(peak[1]) * 1024 if peak else 0,
            streams=streams,
            result_file=ResultFile(*left) if left else None,
        )
