"""The options of `head` and `compute` that hold over a restart, kept in the state folder.

The later word wins: an option outranks the configuration file until that key changes there.
"""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct, structs

from hpcnode.model.errors import BadInput
from hpcnode.model.settings import places
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.params import Params
from hpcnode.model.terms import terms_of
from hpcnode.security.files import write_private

Config = TypeVar("Config", HeadConfig, ComputeConfig)
log = logging.getLogger("hpcnode")

_REMEMBERED = ("listen", "advertise", "head", "cores", "memory", "preset")


class _GivenOption(Struct):
    value: str | int
    in_file: str | int  # what the configuration said when the option was given


class _Remembered(Struct):
    options: dict[str, _GivenOption] = {}
    token_digest: str = ""  # of the last --join


class RememberedOptions:
    def __init__(self, folder: Path, *, forget: bool = False) -> None:
        self._path = folder / "options.json"
        self._on_disk = None if forget else self._read()
        self._stored = self._on_disk or _Remembered()

    @classmethod
    def of(cls, config: Config, *, forget: bool = False) -> "RememberedOptions":
        role = "head" if isinstance(config, HeadConfig) else "compute"
        return cls(Path(config.state_dir or places.default_state_dir(role)), forget=forget)

    def _read(self) -> _Remembered:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=_Remembered)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return _Remembered()  # If the folder cannot be used, the role says so.
        except (OSError, ValueError):
            raise self._damaged() from None

    def _damaged(self) -> BadInput:
        return BadInput(
            f"{self._path} cannot be read.", "Start with --forget, and give the options again."
        )

    def take_token(self, token: str | None) -> None:
        """Another token than the last has later word of the head's address."""
        digest = hashlib.sha256(token.encode()).hexdigest() if token else ""
        if digest and digest != self._stored.token_digest:
            options = {name: each for name, each in self._stored.options.items() if name != "head"}
            self._stored = _Remembered(options, digest)

    def apply(self, in_file: Config, given: Mapping[str, Any]) -> Config:
        """The file's settings, then the remembered options, then those `given` now."""
        options = {}
        for name, option in self._stored.options.items():
            if name in _REMEMBERED and (setting := getattr(in_file, name, None)) is not None:
                if type(option.value) is not type(setting):
                    raise self._damaged()
                if option.in_file == setting:
                    options[name] = option
        for name in given.keys() & _REMEMBERED:
            options[name] = _GivenOption(given[name], getattr(in_file, name))
        self._stored = _Remembered(options, self._stored.token_digest)
        values = {name: option.value for name, option in options.items()}
        return structs.replace(in_file, **{**values, **given})

    def announce(self, config: Config, given: Mapping[str, Any]) -> None:
        terms = {**terms_of(Params), **terms_of(type(config))}
        if words := [
            f"--{name} {terms[name].kind.write(option.value)}"
            for name, option in self._stored.options.items()
            if name not in given
        ]:
            log.info(f"From an earlier start: {' '.join(words)}. --forget drops that.")

    def save(self) -> None:
        """Call it once the role holds its folder, so that a refused start changes nothing."""
        if self._stored != self._on_disk:
            try:
                write_private(self._path, msgspec.json.encode(self._stored))
                self._on_disk = self._stored
            except OSError as error:  # A full disk must not stop a start.
                log.warning(f"The options cannot be kept in {self._path}: {error.strerror}.")
