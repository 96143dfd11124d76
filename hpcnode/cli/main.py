"""The `hpcnode` command: find the command that the words name, run it, and report errors."""

import gc
import io
import os
import sys
from importlib import import_module

from hpcnode.cli.framework import catalog
from hpcnode.cli.framework.errors import report
from hpcnode.model.errors import BadInput, HpcnodeError
from hpcnode.model.execution import environment
from hpcnode.model.text import quoted
from hpcnode.version import VERSION

_HAVE_CCS_SPELLING = ("job", "task", "node", "cluscfg", "jobtemplate", "clusrun")
_GLOBAL_OPTIONS = ("--json", "--scheduler", "--help", "-h")
_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


def main(argv: list[str] | None = None) -> int:
    """Run one command line and return its exit status."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # closed by our caller; a socket must not get its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if argv is None:
        environment.restore()
        _suit_streams_to_caller()
    try:
        status = _dispatch(sys.argv[1:] if argv is None else argv)
        sys.stdout.flush()
        return status
    except HpcnodeError as error:
        report(error)
        return error.exit_status
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _drop_unwritten_output()
        return _PIPE_CLOSED
    except OSError as error:
        where = f"{quoted(error.filename, 200)}: " if error.filename else ""
        report(HpcnodeError(f"{where}{error.strerror or error}."))
        _drop_unwritten_output()
        return 1


def _suit_streams_to_caller() -> None:
    """The interpreter is isolated and takes all text for UTF-8, so that bytes pass unchanged.
    The caller's terminal may want another encoding."""
    if not sys.flags.ignore_environment:
        return
    from _locale import CODESET, nl_langinfo

    encoding = os.environ.get("PYTHONIOENCODING", "").partition(":")[0] or nl_langinfo(CODESET)
    for stream in (sys.stdout, sys.stderr):
        if not isinstance(stream, io.TextIOWrapper):
            continue
        if os.environ.get("PYTHONUNBUFFERED"):
            stream.reconfigure(line_buffering=True)
        if encoding.upper() not in ("UTF-8", "ANSI_X3.4-1968"):  # the latter is the C locale's
            try:
                stream.reconfigure(encoding=encoding, errors="backslashreplace")
            except (LookupError, ValueError):
                pass


def _drop_unwritten_output() -> None:
    """Python flushes once more as it exits, and would print the same error as a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _dispatch(argv: list[str]) -> int:
    if argv[:1] in (["ccs"], ["slurm"]):
        return int(import_module(f"hpcnode.cli.compat.{argv[0]}").main(argv[1:]))
    if argv[:1] == ["__contain"] and argv[2:]:
        from hpcnode.launcher.containers import for_step

        return for_step.main(argv[1], argv[2:])
    if argv[:1] == ["__launch"]:
        from hpcnode.client.inside import copies

        return copies.run(*argv[1:])
    if argv[:1] == ["__complete"]:
        from hpcnode.cli.framework.completion import candidates

        sys.stdout.writelines(f"{word}\n" for word in candidates(argv[1:]))
        return 0
    early, words = _split_global_options(argv)
    if words[:1] == ["help"]:
        early, words = ["--help"], words[1:]
    if words[:1] == ["--version"]:
        print(f"hpcnode {VERSION}")
        return 0
    if not words:
        from hpcnode.cli.framework.help import overview

        return _show_help(overview(), is_asked=_asks_help(early))
    if words[0].lower() not in catalog.FIRST_WORDS:
        raise BadInput(f"{quoted(words[0])} is not a command.", _nearest_command(words[0]))
    return _run(words[0].lower(), early, words[1:])


def _run(first: str, early: list[str], words: list[str]) -> int:
    between, rest = _split_global_options(words)
    _import_msgspec()
    if any(word.startswith("/") for word in rest) and _is_ccs([first, *rest]):
        return _run_ccs(first, early + between, rest)
    verb = rest[0].lower() if rest else ""
    # Imports make many objects and no garbage, so looking for it would only slow the start.
    gc.disable()
    try:
        from hpcnode.cli.framework.parsing import UnknownWord, parse

        command = catalog.find(first, verb)
    finally:
        gc.freeze()
        gc.enable()
    try:
        if command is None:
            return _without_verb(first, verb, is_asked=_asks_help(early + between))
        args = parse(command, early + between + rest[command.name.count(" ") :])
    except UnknownWord:
        if _is_ccs([first, *rest]):
            return _run_ccs(first, early + between, rest)
        raise
    if args["help"]:
        from hpcnode.cli.framework.help import command_help

        return _show_help(command_help(command), is_asked=True)
    return command.run(args) or 0


def _import_msgspec() -> None:
    """msgspec takes typing_extensions if it can, and works as well without those 10 ms."""
    if "typing_extensions" not in sys.modules:
        sys.modules["typing_extensions"] = None  # type: ignore[assignment]
        try:
            import_module("msgspec")
        finally:
            del sys.modules["typing_extensions"]


def _split_global_options(words: list[str]) -> tuple[list[str], list[str]]:
    """The global options with which `words` start, and the rest."""
    at = 0
    while at < len(words) and words[at].partition("=")[0] in _GLOBAL_OPTIONS:
        at += 2 if words[at] == "--scheduler" else 1
    return words[:at], words[at:]


def _asks_help(options: list[str]) -> bool:
    return "--help" in options or "-h" in options


def _show_help(text: str, *, is_asked: bool) -> int:
    print(text, file=sys.stdout if is_asked else sys.stderr)
    return 0 if is_asked else BadInput.exit_status


def _without_verb(first: str, verb: str, *, is_asked: bool) -> int:
    from hpcnode.cli.framework.help import verbs_help
    from hpcnode.cli.framework.parsing import UnknownWord

    commands = catalog.commands_of(first)
    if verb not in ("", "help"):
        from hpcnode.model.vocabulary import command_advice

        verbs = [command.name.split()[-1] for command in commands]
        advice = command_advice(verb, {name: name for name in verbs}, after=first)
        raise UnknownWord(
            f"{quoted(verb)} is not a verb of `hpcnode {first}`.",
            advice or f"Choose from: {', '.join(sorted(verbs))}.",
        )
    return _show_help(verbs_help(first, commands), is_asked=is_asked or verb == "help")


def _nearest_command(word: str) -> str:
    from hpcnode.model.vocabulary import command_advice

    known = {command.name.split()[1]: command.name for command in catalog.commands_of("job")}
    known |= {name: name for name in (*catalog.FIRST_WORDS, "ccs", "slurm")}
    known["version"] = "--version"
    return command_advice(word, known) or "`hpcnode --help` lists them."


def _is_ccs(argv: list[str]) -> bool:
    if argv[0] not in _HAVE_CCS_SPELLING:
        return False
    return bool(import_module("hpcnode.cli.compat.ccs.detection").is_ccs_line(argv))


def _run_ccs(first: str, global_options: list[str], rest: list[str]) -> int:
    verbs = 0 if first == "clusrun" else 1
    argv = [first, *rest[:verbs], *global_options, *rest[verbs:]]
    return int(import_module("hpcnode.cli.compat.ccs").main(argv, shim=False))
