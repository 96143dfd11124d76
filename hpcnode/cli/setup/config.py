"""`hpcnode config check` and `config show`."""

import os
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command, Option
from hpcnode.model import kinds, limits
from hpcnode.model.errors import BadInput, NotFound, Unreachable
from hpcnode.model.settings import places
from hpcnode.model.settings.config import ComputeConfig, HeadConfig
from hpcnode.model.settings.presets import PRESET_PARAMS, with_preset
from hpcnode.model.terms import terms_of

if TYPE_CHECKING:
    from hpcnode.formats.toml_source import TomlSource

ROLES = ("head", "compute")
ROLE = Option(
    "role",
    "Whose configuration it is.",
    kinds.choice(ROLES),
    default="as the file's name or keys suggest",
)


def _source(path: str) -> "TomlSource":
    from hpcnode.formats.files import label_of, read_text
    from hpcnode.formats.toml_source import TomlSource

    return TomlSource(read_text(path, 4 * limits.MIB, "configuration file"), label_of(path))


def files_to_check(args: Args) -> list[tuple[str, str | None]]:
    """The named files or else the default ones that exist, each with its role if that is known."""
    if args.operands:
        return [(path, args["role"]) for path in args.operands]
    defaults = {places.default_config_file(role): role for role in ROLES}
    return [(p, r) for p, r in defaults.items() if os.path.lexists(p) and args["role"] in (None, r)]


def _guess_role(path: str, source: "TomlSource") -> str:
    from hpcnode.formats.toml_source import fold

    named = [role for role in ROLES if role in os.path.basename(path).lower()]
    if len(named) == 1:
        return named[0]
    keys = set(map(fold, source.values))
    head, compute = (
        len(keys.intersection(map(fold, holder.__struct_fields__)))
        for holder in (HeadConfig, ComputeConfig)
    )
    return "compute" if compute > head else "head"


def read_checked(path: str, role: str | None) -> HeadConfig | ComputeConfig:
    """Refuse whatever in the file would stop the role from starting, naming its line."""
    from hpcnode.formats.config import read_compute_config, read_head_config

    if os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path):
        raise BadInput(f"{path} is not an ordinary file.", "Save the settings in one.")
    source = _source(path)
    if (role or _guess_role(path, source)) == "compute":
        return read_compute_config(path)
    from hpcnode.model.settings.apps import App
    from hpcnode.model.settings.sites import SiteTerms, read_sites

    _check_entries(source, "apps", App)
    sites = _check_entries(source, "sites", SiteTerms)
    config = read_head_config(path)
    for name, table in config.sites.items():
        with source.at(sites, name):
            read_sites(HeadConfig(sites={name: table}))
    return config


def _check_entries(source: "TomlSource", name: str, holder: type[Struct]) -> str:
    """Check the tables `[name.*]` key by key. Returns `name` as the file spells it."""
    key, entries = source.take(source.values, name) or (name, {})
    for entry, table in source.table(entries, key).items():
        source.terms(holder, source.table(table, key, entry), key, entry)
    return key


def role_of(config: HeadConfig | ComputeConfig) -> str:
    return "head" if isinstance(config, HeadConfig) else "compute"


def check(args: Args) -> None:
    from hpcnode.cli.setup.config_doubts import account_doubts, file_doubts

    files = files_to_check(args)
    if not files:
        folder = os.path.dirname(places.default_config_file("head"))
        raise NotFound(
            f"{folder} holds no configuration, so the defaults apply.", "Name a file to check."
        )
    results = []
    for path, role in files:
        config = read_checked(path, role)
        warnings = [f"{path}: {doubt}" for doubt in (*file_doubts(config), *account_doubts(config))]
        results.append({"file": path, "role": role_of(config), "warnings": warnings})
        if not args.json:
            output.say(f"{path} is a valid {role_of(config)} configuration.")
            output.warn(warnings)
    if args.json:
        output.print_json(results)


def show(args: Args) -> None:
    import tomllib

    if args.scheduler and (args.operands or args["role"] == "compute"):
        raise BadInput("--scheduler asks a head for its own settings.", "Give no file or role.")
    if args.operands or args["role"] == "compute":
        text = _from_file(args, args["role"])
    else:
        text = _from_head(args)
    if args.json:
        output.print_json(tomllib.loads(text))
    else:
        for line in text.splitlines():
            output.say(line)


def _from_head(args: Args) -> str:
    from hpcnode.protocol.admin.checkup import ShowConfig

    with args.connect() as cluster:
        try:
            return "# In force in the running head.\n" + cluster.connection.call(ShowConfig())
        except Unreachable:
            is_ours = cluster.connection.address in (places.default_socket(), places.SYSTEM_SOCKET)
            if args.scheduler or not is_ours:
                raise
    output.note("No head is running here. These are the settings of its file.")
    return _from_file(args, "head")


def _from_file(args: Args, role: str | None) -> str:
    from hpcnode.formats.config import write_config

    path = args.operands[0] if args.operands else places.default_config_file(role or "head")
    config: HeadConfig | ComputeConfig = HeadConfig() if role == "head" else ComputeConfig()
    if args.operands or os.path.lexists(path):
        config = read_checked(path, role)
    if isinstance(config, HeadConfig):
        params = with_preset(config.params, config.pinned_params)
        config = structs.replace(config, params=params, pinned_params=PRESET_PARAMS)
    left_out = "".join(
        f"# {name}: {term.default}\n"
        for name, term in terms_of(type(config)).items()
        if term.default and getattr(config, name) == getattr(type(config)(), name)
    )
    return left_out + write_config(config)


COMMANDS = [
    Command(
        "config check",
        "Check configuration files, and name the line at fault.",
        check,
        operands="[FILE...]",
        options=[ROLE],
        scheduler=False,
        details="""With no file, it checks this machine's head.toml and compute.toml. A program,
        group or account that a file names and this machine lacks is a warning, but in a limit,
        owner or project it is an error.""",
        example="hpcnode config check\nhpcnode config check --role compute node.toml",
    ),
    Command(
        "config show",
        "Print the settings in force, as TOML.",
        show,
        operands="[FILE]",
        options=[ROLE],
        details="""It asks the running head, so options and `cluscfg setparams` are included. With
        a file, with `--role compute` or with no head here, it prints what the file sets.""",
        example="hpcnode config show\nhpcnode config show --role compute",
    ),
]
