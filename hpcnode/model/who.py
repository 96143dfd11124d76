"""WHO: the one way in which limits, owners, projects and reservations name people."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct

from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.owners import split_guest
from hpcnode.model.text import quoted

EVERYONE = "*"
PROJECT = "project:"

# The names by which one job may be meant, as `names_of` gives them.
JobNames = frozenset[str]
ANYONE: JobNames = frozenset({EVERYONE})


class Who(Struct, frozen=True, array_like=True):
    """Users, @groups, project:NAME and *. A guest is user@site, and *@site is all of a site's."""

    names: tuple[str, ...] = ()

    def matches(self, job: JobNames) -> bool:
        return not job.isdisjoint(self.names)

    def __bool__(self) -> bool:
        return bool(self.names)

    def __str__(self) -> str:
        return ",".join(self.names)


@lru_cache(maxsize=4096)
def names_of(
    owner: str, groups: tuple[str, ...] = (), project: str = "", is_guest: bool = False
) -> JobNames:
    names = {EVERYONE, owner, *(f"@{group}" for group in groups)}
    if project:
        names.add(PROJECT + project)
    if is_guest:
        names.add(f"{EVERYONE}@{split_guest(owner)[1]}")
    return frozenset(names)


def read_who(value: object) -> Who:
    names = kinds.NAMES.read(value)
    for name in names:
        is_pattern = EVERYONE in name.removeprefix(EVERYONE + "@") and name != EVERYONE
        if is_pattern or name in ("", "@", "*@", PROJECT):
            raise BadInput(
                f"{quoted(name)} names nobody.", "Write a user, an @group, project:NAME or *."
            )
    return Who(tuple(dict.fromkeys(names)))


def as_listed(who: Who) -> Who:
    """With users and groups as this machine spells them. The look-up may be slow."""
    return Who(tuple(dict.fromkeys(_listed(who.names))))


def _listed(names: Iterable[str]) -> Iterable[str]:
    for name in names:
        if spelt := listed_name(name):
            yield spelt
        elif name.startswith("@"):
            raise BadInput(
                f"There is no group {quoted(name[1:])}.", "Make it with groupadd, or correct it."
            )
        elif name == EVERYONE or name.startswith(PROJECT) or "@" in name:
            yield name  # Only its own site knows a guest.
        else:
            remedy = f"For the group, write @{name}." if listed_name(f"@{name}") else "Correct it."
            raise BadInput(f"There is no user {quoted(name)}.", remedy)


def listed_name(who: str) -> str | None:
    """A user or an @group as the system spells it. A directory finds other spellings too."""
    import grp
    import pwd

    try:
        if who.startswith("@"):
            return f"@{grp.getgrnam(who[1:]).gr_name}"
        return pwd.getpwnam(who).pw_name
    except (KeyError, ValueError):
        return None


WHO = kinds.Kind("WHO,...", read_who, lambda who: list(who.names))
