"""Questions before a change. Each shows the command line as it stands, and keeps a refusal."""

from collections.abc import Callable, Sequence

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical
from textual.message import Message
from textual.screen import ModalScreen
from textual.widget import Widget
from textual.widgets import Button, Checkbox, Input

from hpcnode.console.drawing import BAD, plain
from hpcnode.console.manager.remote import Action, Remote
from hpcnode.console.manager.widgets import CommandLine, Lines
from hpcnode.model.errors import HpcnodeError


class Done(Message):
    """Tells the application of an action that succeeded."""

    def __init__(self, line: str, sentence: str, warnings: Sequence[str] = ()) -> None:
        super().__init__()
        self.line, self.sentence, self.warnings = line, sentence, warnings


class Dialog(ModalScreen[bool]):
    """`plan` makes the action from what `inputs` hold now, or raises."""

    BINDINGS = [Binding("escape", "leave", "Back")]
    AUTO_FOCUS = "Input, #yes"

    def __init__(
        self,
        remote: Remote,
        question: str,
        verb: str,
        plan: Callable[[], Action],
        *inputs: Widget,
    ) -> None:
        super().__init__()
        self._remote, self._question, self._verb = remote, question, verb
        self._plan, self._inputs = plan, inputs
        self._is_busy = False

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Lines(id="question")
            yield from self._inputs
            yield CommandLine()
            yield Lines(id="problem")
            with Horizontal(classes="buttons"):
                yield Button(self._verb, "primary", id="yes", compact=True)
                yield Button("Back", id="no", compact=True)

    def on_mount(self) -> None:
        self.query_one("#question", Lines).show([self._question])
        self._review()

    def _complain(self, error: HpcnodeError | None, style: str = "") -> None:
        self.query_one("#problem", Lines).show([plain(error, style)])
        self.query_one("#problem").display = error is not None

    @on(Input.Changed)
    @on(Checkbox.Changed)
    def _review(self) -> Action | None:
        action, problem = None, None
        try:
            action = self._plan()
        except HpcnodeError as error:
            problem = error
        self._complain(problem)
        self.query_one(CommandLine).spell(action.line if action else "")
        self.query_one(CommandLine).display = bool(action and action.line)
        return action

    @on(Input.Submitted)
    @on(Button.Pressed, "#yes")
    def _agree(self) -> None:
        if not self._is_busy and (action := self._review()):
            self._is_busy = True
            self._perform(action)

    @work
    async def _perform(self, action: Action) -> None:
        try:
            result = await self._remote.run(action.perform)
        except HpcnodeError as error:
            self._is_busy = False
            self._complain(error, f"bold {BAD}")
            return
        self.app.post_message(Done(action.line, action.done, getattr(result, "warnings", ())))
        self.dismiss(True)

    @on(Button.Pressed, "#no")
    def action_leave(self) -> None:
        if not self._is_busy:  # the request has gone, so its outcome must be seen
            self.dismiss(False)
