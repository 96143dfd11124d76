"""What both executors need: their terms, the script that starts Python, and their futures."""

import logging
import shlex
import sys
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future
from concurrent.futures._base import PENDING
from contextlib import suppress
from typing import Any

from hpcnode.model.errors import BadInput, Refused
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.terms import read_terms, terms_of
from hpcnode.model.text import portable

log = logging.getLogger(__name__)

_SIZES = ("cores", "nodes", "sockets")
_NOT_FOR_CALLS = (
    *("command", "script", "sweep", "items", "grid", "rows"),
    *("stdin", "stdout", "style", "depend", "depend_each"),
)

_SCRIPT = """\
#!/bin/sh
exec {python} {options} - <<'END_OF_PYTHON'
import sys
sys.path[:0] = [entry for entry in {path} if entry not in sys.path]
{code}
END_OF_PYTHON
"""


def pickler() -> Callable[[object], bytes]:
    try:
        import cloudpickle
    except ImportError:
        raise Refused(
            "The executor needs cloudpickle.", "Install hpcnode with its `executor` extra."
        ) from None
    dumps: Callable[[object], bytes] = cloudpickle.dumps
    return dumps


def split_terms(
    terms: Mapping[str, object], unfit: Collection[str] = ()
) -> tuple[JobSpec, TaskSpec]:
    """A size is that of each task. The job is shared, unless it says otherwise."""
    for name in terms.keys() & {*_NOT_FOR_CALLS, *unfit}:
        raise BadInput(f"This executor takes no {name}.", "Remove that term.")
    for_task = set(terms_of(TaskSpec)) - set(terms_of(JobSpec)) | set(_SIZES)
    task = {name: value for name, value in terms.items() if name in for_task}
    job = {name: value for name, value in terms.items() if name not in for_task}
    return (
        read_terms(JobSpec, {"exclusive": False, **job}),
        read_terms(TaskSpec, {"style": "literal", **task}),
    )


def python_script(code: str) -> str:
    """Runs `code` in this interpreter, with the modules that this process can import."""
    return _SCRIPT.format(
        python=portable(shlex.quote(sys.executable)),
        # The task's folder and variables may hold modules that this Python never saw.
        options="-P -E" if sys.flags.ignore_environment else "-P",
        path=ascii(sys.path),
        code=code,
    )


def add_trace(error: BaseException, job: int, trace: str) -> None:
    with suppress(Exception):  # Some errors are frozen.
        error.add_note(f"Raised in job {job}:\n{trace}")


class CallFuture(Future[Any]):
    _has_begun = False

    def result(self, timeout: float | None = None) -> Any:
        """`Future` gives None in place of an error that is false, as one with no length is."""
        value = super().result(timeout)
        if (error := self.exception()) is not None:
            raise error
        return value

    def begin(self) -> bool:
        """False if it was cancelled, and then those who wait for it are woken."""
        if not self._has_begun:
            self._has_begun = True
            self.set_running_or_notify_cancel()
        return not self.cancelled()

    def wait_again(self) -> None:
        """Its worker has given it back, so it can be cancelled. `Future` has no call for that."""
        with self._condition:
            self._state, self._has_begun = PENDING, False

    def settle(self, value: Any, *, is_error: bool) -> None:
        if not self.begin():
            return
        try:
            if is_error:
                self.set_exception(value)
            else:
                self.set_result(value)
        except BaseException:  # `Future` lets `SystemExit` through, and other calls need us.
            log.exception("A callback of %r failed.", self)
