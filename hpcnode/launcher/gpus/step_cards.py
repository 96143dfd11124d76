"""Dividing an attempt's GPUs among the steps that ask for some."""

from collections import Counter

from hpcnode.launcher.spawning import CannotStart

_VARIABLES = (b"CUDA_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES")


class StepCards:
    """The ranks of one `srun` on this node are a group, and have the same cards."""

    def __init__(self, env: dict[bytes, bytes]) -> None:
        self._variable = next((name for name in _VARIABLES if env.get(name)), b"")
        self._cards = env[self._variable].split(b",") if self._variable else []
        self._groups: dict[str, list[int]] = {}
        self._members: Counter[str] = Counter()

    def take(self, group: str, count: int) -> dict[bytes, bytes]:
        """The least used cards, as the variable that names them."""
        if count > len(self._cards):
            message = f"The step asks for {count} of the job's {len(self._cards)} GPUs on a node."
            raise CannotStart("start_failed", message)
        if group not in self._groups:
            users = self._users()
            order = sorted(range(len(self._cards)), key=lambda card: users[card])
            self._groups[group] = sorted(order[:count])
        self._members[group] += 1
        return {self._variable: b",".join(self._cards[card] for card in self._groups[group])}

    def give_back(self, group: str) -> None:
        self._members[group] -= 1
        if not self._members[group]:
            del self._groups[group], self._members[group]

    def _users(self) -> Counter[int]:
        return Counter(card for cards in self._groups.values() for card in cards)
