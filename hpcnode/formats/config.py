"""The configuration files of the head and of a compute node."""

import os
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from hpcnode.formats.files import label_of, read_text
from hpcnode.formats.sharing import read_sharing, write_sharing
from hpcnode.formats.toml_source import TomlSource
from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput
from hpcnode.model.gpus import MOST_CARDS
from hpcnode.model.settings import places, presets
from hpcnode.model.settings.config import ComputeConfig, ContainerConfig, DeclaredGpu, HeadConfig
from hpcnode.model.settings.failover import FailoverConfig
from hpcnode.model.settings.notify import NotifyConfig
from hpcnode.model.settings.params import Params, read_param
from hpcnode.model.terms import find_term, key_advice, terms_of, write_terms
from hpcnode.model.text import quoted

_CONFIG_BYTES = 4 * limits.MIB
_PLAIN_TABLES = ("licenses", "node_groups", "apps", "sites")
_HEAD_TABLES = ("params", *_PLAIN_TABLES, "limit", "owner", "projects", "notify", "failover")
_ADDRESSES = ("listen", "advertise", "metrics", "head")
_MACHINE_NAMES = ("site_name", "name")
_BACKUP_SCHEDULE = ("backup_interval", "backup_keep")


def read_head_config(path: str | None) -> HeadConfig:
    """With no `path`: the default file if it exists, else the defaults."""
    source = _open(path, "head")
    tables: dict[str, Any] = {}
    if found := source.take(source.values, "params"):
        tables |= _read_params(source, *found)
    if found := source.take(source.values, "licenses", "licences"):
        tables["licenses"] = _read_table(source, *found, kinds.COUNT.read)
    if found := source.take(source.values, "node_groups"):
        tables["node_groups"] = _read_table(source, *found, kinds.NAMES.read)
    for name in ("apps", "sites"):
        if found := source.take(source.values, name):
            key, value = found
            tables[name] = {}
            for entry, given in source.table(value, key).items():
                table = source.table(given, key, entry)
                with source.at(key, entry):
                    tables[name][entry] = _app_table(entry, table) if name == "apps" else table
    if found := source.take(source.values, "notify"):
        tables["notify"] = _read_notify(source, *found)
    if found := source.take(source.values, "failover"):
        tables["failover"] = _read_failover(source, *found)
    tables |= read_sharing(source, tables.get("node_groups", {}))
    settings = _read_settings(source, HeadConfig)
    for name in _BACKUP_SCHEDULE:
        if name in settings and "backup_dir" not in settings:
            cause = f"{name} is set, but with no backup_dir no backup is taken."
            raise source.error((name,), cause, "Name a folder as backup_dir, or remove this line.")
    config = HeadConfig(**settings, **tables)
    if bool(config.power_stop) != bool(config.power_start):
        given = "power_stop" if config.power_stop else "power_start"
        raise source.error((given,), "power_stop and power_start go together.", "Give both.")
    return config


def _read_notify(source: TomlSource, key: str, value: object) -> NotifyConfig:
    config = NotifyConfig(**source.terms(NotifyConfig, source.table(value, key), key))
    if (config.smtp or config.domain or config.sender) and not (config.smtp and config.domain):
        raise source.error((key,), "Mail needs both smtp and domain.", "Give both.")
    with source.at(key, "smtp"):
        if config.smtp and not all(places.parse_address(config.smtp)):
            cause = f"{quoted(config.smtp)} is not a server's address."
            raise BadInput(cause, "Write HOST or HOST:PORT.")
    return config


def _read_failover(source: TomlSource, key: str, value: object) -> FailoverConfig:
    config = FailoverConfig(**source.terms(FailoverConfig, source.table(value, key), key))
    has_tls = any(member.startswith("https:") for member in config.etcd)
    for name, needed, is_given in (
        ("etcd_ca", "an https member in etcd", has_tls),
        ("etcd_cert", "an https member in etcd", has_tls),
        ("etcd_key", "etcd_cert", config.etcd_cert),
        ("etcd_user", "etcd_password_file", config.etcd_password_file),
        ("etcd_user", "etcd", config.etcd),
        ("etcd_password_file", "etcd_user", config.etcd_user),
    ):
        if getattr(config, name) and not is_given:
            raise source.error((key, name), f"{name} needs {needed}.", "Give both, or neither.")
    return config


def _app_table(name: str, table: dict[str, Any]) -> dict[str, object]:
    from hpcnode.model.settings.apps import normal_table

    return normal_table(name, table)


def read_compute_config(path: str | None) -> ComputeConfig:
    """With no `path`: the default file if it exists, else the defaults."""
    source = _open(path, "compute")
    tables: dict[str, Any] = {}
    if found := source.take(source.values, "containers"):
        key, value = found
        settings = source.terms(ContainerConfig, source.table(value, key), key)
        tables["containers"] = ContainerConfig(**settings)
    if found := source.take(source.values, "gpu"):
        tables["gpu"] = _read_gpus(source, *found)
    config = ComputeConfig(**_read_settings(source, ComputeConfig), **tables)
    if config.gpu and config.gpus is not None:
        raise source.error(("gpus",), "Both gpus and [[gpu]] name the cards.", "Keep one of them.")
    return config


def _read_gpus(source: TomlSource, key: str, tables: object) -> tuple[DeclaredGpu, ...]:
    if not isinstance(tables, list) or len(tables) > MOST_CARDS:
        cause = f"gpu is a list of up to {MOST_CARDS} tables."
        raise source.error((key,), cause, "Write [[gpu]] above each card, or gpus = N.")
    cards: dict[str, DeclaredGpu] = {}
    for place, table in enumerate(tables):
        fields = source.terms(DeclaredGpu, source.table(table, key, place), key, place)
        card = DeclaredGpu(**fields)
        if not card.id or card.id in cards or "," in card.id:
            cause = "Each [[gpu]] needs an id of its own, with no comma."
            raise source.error((key, place), cause, f'Write a line like id = "{place}".')
        cards[card.id] = card
    return tuple(cards.values())


def _open(path: str | None, role: str) -> TomlSource:
    if path is None:
        path = places.default_config_file(role)
        if not os.path.lexists(path):
            return TomlSource("", path)
    source = TomlSource(read_text(path, _CONFIG_BYTES, "configuration file"), label_of(path))
    source.take_version()
    return source


def _read_settings(source: TomlSource, holder: type[Struct]) -> dict[str, Any]:
    for key in source.values:
        with source.at(key):
            _refuse_misplaced_key(holder, key)
    settings = source.terms(holder, source.values)
    for key, (name, value) in zip(source.values, settings.items(), strict=True):
        try:
            if value and name in _ADDRESSES:
                places.parse_address(value)
            elif value and name in _MACHINE_NAMES:
                places.check_machine_name(value)
            elif value and name == "backup_dir" and (not os.path.isabs(value) or "\0" in value):
                raise BadInput(f"{quoted(value)} is not a full path.", "Begin it with /.")
        except BadInput as error:
            raise source.error((key,), f"{name}: {error.cause}", error.remedy) from None
    return settings


def _knows(holder: type[Struct], key: str) -> bool:
    try:
        find_term(holder, key)
    except BadInput:
        return False
    return True


def _refuse_misplaced_key(holder: type[Struct], key: str) -> None:
    if _knows(holder, key):
        return
    is_head = holder is HeadConfig
    if _knows(Params, key):
        remedy = "Move it under [params] in the head's file."
    elif is_head and _knows(ComputeConfig, key):
        remedy = "It belongs in a compute node's file."
    elif not is_head and (_knows(HeadConfig, key) or key in _HEAD_TABLES):
        remedy = "It belongs in the head's file."
    else:
        remedy = key_advice(holder, key, _HEAD_TABLES if is_head else ())
    raise BadInput(f"{quoted(key)} is not a known key here.", remedy)


def _read_params(source: TomlSource, table: str, values: object) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for key, value in source.table(values, table).items():
        with source.at(table, key):
            if not _knows(Params, key) and _knows(HeadConfig, key):
                raise BadInput(f"{quoted(key)} is not a parameter.", "Move it above [params].")
            name, setting = read_param(key, value)
            if name in given:
                raise BadInput(f"{name} is given twice.", f"Remove {quoted(key)}.")
            given[name] = setting
            Params(**given)  # its own checks, while the line at fault is known
    preset = "" if given.get("preset") in (None, Params().preset) else given["preset"]
    return {"params": Params(**given), "pinned_params": presets.pinned_in(given), "preset": preset}


def _read_table(
    source: TomlSource, table: str, values: object, read: Callable[[object], Any]
) -> dict[str, Any]:
    entries = {}
    for key, value in source.table(values, table).items():
        try:
            entries[key] = read(value)
        except BadInput as error:
            is_known = _knows(HeadConfig, key) or _knows(Params, key)
            remedy = (
                f"If that is a setting, move it out of [{table}]." if is_known else error.remedy
            )
            raise source.error((table, key), f"{quoted(key)}: {error.cause}", remedy) from None
    return entries


def write_config(config: HeadConfig | ComputeConfig) -> str:
    """TOML that reads back equal. Settings that are worked out at the start are left out."""
    import tomli_w

    unset = type(config)()
    document = {
        name: term.kind.write(value)
        for name, term in terms_of(type(config)).items()
        if (value := getattr(config, name)) or value != getattr(unset, name)
    }
    if isinstance(config, HeadConfig):
        if not config.backup_dir:
            document = {name: document[name] for name in document if name not in _BACKUP_SCHEDULE}
        left_out = presets.left_to_preset(config.params, config.pinned_params)
        document["params"] = {
            name: term.kind.write(getattr(config.params, name))
            for name, term in terms_of(Params).items()
            if name not in left_out
        }
        document |= {name: table for name in _PLAIN_TABLES if (table := getattr(config, name))}
        document |= write_sharing(config)
        for key, table in (("notify", config.notify), ("failover", config.failover)):
            if given := {name: text for name, text in write_terms(table).items() if text}:
                document[key] = given
    else:
        if config.gpu:
            document["gpu"] = [write_terms(card) for card in config.gpu]
        if config.containers.runtime:
            document["containers"] = write_terms(config.containers)
    return tomli_w.dumps(document)
