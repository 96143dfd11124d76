"""`hpcnode head` and `hpcnode compute`: options, logging, signals and readiness."""

import logging
import math
import os
import signal
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import structs

from hpcnode.cli.framework.command import FILE, Args, Command, Option, term_options, word
from hpcnode.cli.setup.oldest import check_system
from hpcnode.model.errors import HpcnodeError
from hpcnode.model.settings import places
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.text import printable

if TYPE_CHECKING:
    import trio

    from hpcnode.head.runtime.service import Head

Config = TypeVar("Config", HeadConfig, ComputeConfig)
log = logging.getLogger("hpcnode")


class _OneLine(logging.Formatter):
    """Users' text reaches the log, and must not forge lines or drive a terminal there."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


def _notify(state: str) -> None:
    """Tell systemd, if it is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
                channel.sendto(state.encode(), address.replace("@", "\0", address[0] == "@"))
        except OSError as error:
            log.warning(f"systemd could not be told of the state: {error.strerror}.")


def _or_refusal(load: Callable[[], Config]) -> Config | HpcnodeError:
    try:
        return load()
    except HpcnodeError as error:
        return error


def _run_role(
    args: Args,
    read: Callable[[str | None], Config],
    start: Callable[
        ["trio.Nursery", Config, "trio.abc.ReceiveChannel[Config | HpcnodeError]"], Awaitable[None]
    ],
    *,
    token: str | None = None,
    on_reload: Callable[[], None] = lambda: None,
) -> None:
    import trio

    from hpcnode.cli.setup.remembered import RememberedOptions

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(handlers=[handler])
    logging.raiseExceptions = False  # A log on a full disk must not stop the role.
    log.setLevel(logging.INFO)
    in_file = read(args["config"])
    given = args.terms(type(in_file))
    if isinstance(in_file, HeadConfig):
        given |= args.terms(Params)
    options = RememberedOptions.of(structs.replace(in_file, **given), forget=bool(args["forget"]))
    options.take_token(token)
    config = options.apply(in_file, given)
    options.announce(config, given)

    def load() -> Config:
        changed = options.apply(read(args["config"]), given)
        options.save()
        return changed

    async def main() -> None:
        reload, reloads = trio.open_memory_channel[Config | HpcnodeError](math.inf)

        async def begin(nursery: trio.Nursery) -> None:
            await start(nursery, config, reloads)
            options.save()
            _notify("READY=1")

        with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(begin, nursery)
                async for number in signals:
                    if number != signal.SIGHUP:
                        break
                    reload.send_nowait(_or_refusal(load))
                    on_reload()
                _notify("STOPPING=1")
                nursery.cancel_scope.cancel()
        log.info("Stopped. Running tasks go on.")

    try:
        trio.run(main)
    except BaseExceptionGroup as group:
        refusals, others = group.split(HpcnodeError)
        if others or not refusals:
            raise
        error: Any = refusals
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise error from None


def head(args: Args) -> None:
    check_system("head")

    from hpcnode.formats.config import read_head_config
    from hpcnode.head.role import serve_head
    from hpcnode.security.tokens import parse_token

    joins_by = parse_token(args["standby"], "standby") if args["standby"] is not None else None
    reload_own_node: Callable[[], None] | None = None

    def on_reload() -> None:
        if reload_own_node:
            reload_own_node()

    async def start(
        nursery: "trio.Nursery",
        config: HeadConfig,
        reloads: "trio.abc.ReceiveChannel[HeadConfig | HpcnodeError]",
    ) -> None:
        nonlocal reload_own_node
        running = await nursery.start(serve_head, config, reloads, joins_by)
        if running and running.engine.fault:
            return
        if running and sys.stdout and sys.stdout.isatty():
            token = await _token(running, approve=False, seconds=86400)
            print(
                "\nTo add a machine, run this on it within a day:\n\n"
                f"  hpcnode compute --join {token}"
                "\n\nThen approve it here with `hpcnode node approve --all`.\n",
                flush=True,
            )
        if args["compute"]:
            reload_own_node = await _start_own_node(nursery, config, running)

    _run_role(args, read_head_config, start, on_reload=on_reload)


async def _token(running: "Head", *, approve: bool, seconds: float) -> str:
    from hpcnode.head.auth.tokens import issue_token

    token = issue_token(running, "The head", "node", seconds, approve=approve)
    await running.engine.settled()
    return token


def _token_from_active_head(config: HeadConfig) -> str:
    from hpcnode.client.connection import Connection
    from hpcnode.protocol.requests import MakeNodeToken

    with Connection(os.path.abspath(config.socket or places.default_socket())) as connection:
        return connection.call(MakeNodeToken(approve=True, seconds=600))


async def _start_own_node(
    nursery: "trio.Nursery", head_config: HeadConfig, running: "Head | None"
) -> Callable[[], None]:
    """Returns what makes the node read its configuration again. A standby is not `running`."""
    import trio

    from hpcnode.compute.role import serve_compute
    from hpcnode.formats.config import read_compute_config

    folder = Path(head_config.state_dir or places.default_state_dir("head")).absolute() / "compute"

    def load() -> ComputeConfig:
        return structs.replace(read_compute_config(None), state_dir=str(folder))

    config = load()
    # If it has joined before and needs the token, it was removed, which a restart must not undo.
    is_new = not (folder / "membership.json").exists()
    token = await _token(running, approve=is_new, seconds=600) if running else None
    if is_new and not running:
        token = await trio.to_thread.run_sync(
            _token_from_active_head, head_config, abandon_on_cancel=True
        )
    sender, reloads = trio.open_memory_channel[ComputeConfig | HpcnodeError](math.inf)

    async def serve(*, task_status: "trio.TaskStatus[None]" = trio.TASK_STATUS_IGNORED) -> None:
        with sender:
            try:
                await serve_compute(config, token, reloads, task_status=task_status)
            except* HpcnodeError as group:
                fault = f"This machine's node has stopped: {group.exceptions[0]}"
                if running:
                    running.engine.set_fault("own node", fault)
                else:
                    log.error(fault)

    def reload() -> None:
        with suppress(trio.ClosedResourceError):
            sender.send_nowait(_or_refusal(load))

    nursery.start_soon(serve)
    return reload


def compute(args: Args) -> None:
    check_system("compute")

    from hpcnode.compute.role import serve_compute
    from hpcnode.formats.config import read_compute_config

    async def start(
        nursery: "trio.Nursery",
        config: ComputeConfig,
        reloads: "trio.abc.ReceiveChannel[ComputeConfig | HpcnodeError]",
    ) -> None:
        await nursery.start(serve_compute, config, args["join"], reloads)

    _run_role(args, read_compute_config, start, token=args["join"])


_CONFIG = Option(
    "config",
    "The role's TOML file.",
    FILE,
    default="ROLE.toml in /etc/hpcnode or ~/.config/hpcnode",
)
_SIGNALS = "It runs in the foreground. SIGTERM stops it and leaves tasks running; SIGHUP reloads."

COMMANDS = [
    Command(
        "head",
        "Run the head, which keeps the queue.",
        head,
        options=[
            _CONFIG,
            *term_options(
                HeadConfig, "Options", only=("state_dir", "socket", "listen", "advertise")
            ),
            *term_options(Params, "Options", only=("preset",)),
            Option("compute", "Also run a compute node on this machine."),
            Option("standby", "Join as the standby; needed only the first time.", word("TOKEN")),
            Option("forget", "Drop the --listen, --advertise and --preset of earlier starts."),
        ],
        details=_SIGNALS,
        example="hpcnode head --compute --preset lab",
        json=False,
        scheduler=False,
    ),
    Command(
        "compute",
        "Run a compute node.",
        compute,
        options=[
            Option("join", "A token from the head; needed only the first time.", word("TOKEN")),
            _CONFIG,
            *term_options(
                ComputeConfig, "Options", only=("state_dir", "name", "cores", "memory", "head")
            ),
            Option("forget", "Drop the --head, --cores and --memory of earlier starts."),
        ],
        details=_SIGNALS,
        example="hpcnode compute --join hpc1...",
        json=False,
        scheduler=False,
    ),
]
