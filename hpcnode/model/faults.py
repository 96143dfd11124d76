"""Naming the job or node over which the head meets a fault of its own, to set it aside."""

from types import TracebackType


class Fault(Exception):
    """A bug, met while working on `subject`: a job's id or a node's name. Its cause is the bug."""

    def __init__(self, subject: int | str) -> None:
        super().__init__(f"{'job' if isinstance(subject, int) else 'node'} {subject}")
        self.subject = subject


class WorkingOn:
    """In a `with`, turns an exception into a `Fault`. The innermost subject stands.

    A class, since `contextmanager` costs five times as much, and this runs for every job.
    """

    __slots__ = ("_subject",)

    def __init__(self, subject: int | str) -> None:
        self._subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Exception) and not isinstance(error, Fault):
            raise Fault(self._subject) from error
