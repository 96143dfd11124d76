"""`hpcnode backup` and `hpcnode restore`."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FOLDER, Args, Command, Option
from hpcnode.cli.setup.oldest import check_system
from hpcnode.client.channel import Channel
from hpcnode.model.errors import BadInput, Unreachable
from hpcnode.model.settings.places import default_state_dir
from hpcnode.model.text import plural
from hpcnode.model.units import rough_duration, rough_size
from hpcnode.protocol import framing
from hpcnode.protocol.admin import backup as wire
from hpcnode.security.files import sync_folder

_SILENCE_SECONDS = 3600.0  # Copying a large database takes the head a while.


def backup(args: Args) -> None:
    if args["check"]:
        _check(args)
        return
    target = Path(args.operands[0])
    if target.exists() and not target.is_file():
        raise BadInput(f"{target} is not an ordinary file.", "Name the file to write.")
    if args.operands[0] == "-":
        raise BadInput("A backup is not written to standard output.", "Name the file to write.")
    for folder in Path(os.path.realpath(target.parent), target.name).parents:
        # Each backup would hold all the earlier ones, and might replace a file of the head's.
        if all(os.path.exists(folder / name) for name in ("head.db", "authority.pem")):
            raise BadInput(
                f"{target} is inside a head's state folder.", "Name a place on another disk."
            )
    with args.connect() as cluster:
        cluster.view()  # waits out a restart, and signs in if that is needed
        channel = cluster.connection.open_channel()
    try:
        request = wire.MakeBackup(confirms=True)
        label = _receive(lambda: channel.exchange(request, "", 60), wire.BackupLabel)
        _write_whole(target, lambda file: wire.pack(file, label, _members(channel)))
        with suppress(OSError):  # The file is whole, whether or not the head hears of it.
            channel.stream.sendall(wire.WRITTEN)
            channel.stream.recv(1)  # It hangs up once it has taken note.
    finally:
        channel.stream.close()
    size = target.stat().st_size
    if args.json:
        output.print_json({"file": str(target.absolute()), "cluster": label.cluster, "bytes": size})
    else:
        output.say(f"Wrote {target} ({rough_size(size)}). It holds the cluster's keys: guard it.")


def _receive(read: Callable[[], framing.Reply], value_type: Any) -> Any:
    try:
        return read().result(value_type)
    except OSError:
        raise Unreachable(
            "The head broke off during the backup, so nothing was written.", "Take it again."
        ) from None


def _write_whole(target: Path, fill: Callable[[BinaryIO], None]) -> None:
    """An older backup of that name stays until the new one is complete."""
    import tempfile

    try:
        descriptor, partial = tempfile.mkstemp(prefix=".hpcnode-backup-", dir=target.parent)
        try:
            with open(descriptor, "wb") as file:
                fill(file)
                file.flush()
                os.fsync(descriptor)
            os.replace(partial, target)
        finally:
            Path(partial).unlink(missing_ok=True)
        sync_folder(target.parent)
    except OSError as error:
        raise BadInput(
            f"{target} cannot be written: {error.strerror}.", "Name another place."
        ) from None


def _members(channel: Channel) -> Iterator[tuple[wire.BackupMember, Callable[[], bytes]]]:
    def next_reply() -> framing.Reply:
        reply: framing.Reply = framing.decode(channel.read_frame(), framing.Reply)
        return reply

    channel.stream.settimeout(_SILENCE_SECONDS)
    while member := _receive(next_reply, wire.BackupMember | None):
        yield member, lambda: _receive(next_reply, bytes)


def _check(args: Args) -> None:
    check_system("head")

    from hpcnode.head.backup import unpacking

    checked = unpacking.check(Path(args.operands[0]))
    if args.json:
        output.print_json(checked)
        return
    output.say(
        f"{args.operands[0]} can be restored: {checked.cluster} at {output.cell(checked.made_at)}, "
        f"with {plural(checked.jobs, 'unended job')} and {plural(checked.nodes, 'node')}."
    )


def restore(args: Args) -> None:
    check_system("head")

    from hpcnode.formats.config import read_head_config
    from hpcnode.head.backup import unpacking

    folder = args["state-dir"] or read_head_config(None).state_dir or default_state_dir("head")
    restored = unpacking.restore(Path(args.operands[0]), Path(folder).absolute())
    if restored.age_seconds < -60:
        behind = rough_duration(-restored.age_seconds)
        output.warn([f"This machine's clock is {behind} behind the time of the backup."])
    if restored.former_heads:
        output.warn(
            [
                f"The cluster had the heads {' and '.join(restored.former_heads)}, and this one "
                "replaces both. If either still has its state folder, use that: it is newer."
            ]
        )
    if args.json:
        output.print_json(restored)
        return
    output.say(
        f"Restored {restored.cluster} to {restored.state_dir} as it was "
        f"{rough_duration(max(restored.age_seconds, 0))} ago: "
        f"{plural(restored.jobs, 'unended job')}, {plural(len(restored.nodes), 'node')}."
    )
    output.say(f"New jobs are numbered from {restored.next_job}.")
    if restored.held:
        output.say(
            "Held, since tasks that are not rerunnable may have run after the backup: "
            f"job {', '.join(map(str, restored.held))}."
        )
        output.say("Look at each, then `hpcnode job modify ID --release` or `job cancel ID`.")
    output.say("Make sure that the old head is stopped, then start this one with `hpcnode head`.")
    output.say("If its address has changed, restart each node with `--head HOST[:PORT]`.")


COMMANDS = [
    Command(
        "backup",
        "Copy the head's state to a file.",
        backup,
        operands="FILE",
        options=[
            Option("check", "Instead, try whether this file can be restored. No head is asked.")
        ],
        details="For administrators. The head goes on working. The file holds the queue, kept "
        "output, stored files and the cluster's keys, but not the configuration.",
        example="hpcnode backup /backups/hpcnode.tar.gz",
    ),
    Command(
        "restore",
        "Bring the head's state back from a file.",
        restore,
        operands="FILE",
        options=[
            Option(
                "state-dir",
                "An empty or new folder.",
                FOLDER,
                default="the head's own",
                never_empty=True,
            ),
        ],
        details="Run it as the head's user, before the head starts. Jobs whose tasks might "
        "otherwise run twice are held.",
        example="hpcnode restore /backups/hpcnode.tar.gz",
        scheduler=False,
    ),
]
