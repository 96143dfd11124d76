"""`app list`."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import Args, Command
from hpcnode.protocol.files import ListApps


def list_apps(args: Args) -> None:
    with args.connect() as cluster:
        apps = cluster.connection.call(ListApps())
    if args.json:
        output.print_json(apps)
        return
    titles = ["Name", "Allowed", "In", "Out", "Both", "Dedicated nodes", "Description"]
    rows: list[list[object]] = [
        [a.name, a.allowed, a.inputs, a.outputs, a.both, a.dedicated_nodes, a.description]
        for a in apps
    ]
    if any(app.site or app.kept_by for app in apps):
        titles.insert(1, "Site")
        for row, app in zip(rows, apps, strict=True):
            local = f"local, kept by {app.kept_by}" if app.kept_by else "local"
            row.insert(1, app.site or local)
    output.print_table(titles, rows, wrap=("Description", "Dedicated nodes"))
    if not apps and output.is_terminal():
        output.note("An administrator defines one as [apps.NAME] in the head's configuration.")


COMMANDS = [
    Command(
        "app list",
        "List the applications that `job submit --app` can name, and their files.",
        list_apps,
        example="hpcnode app list",
    ),
]
