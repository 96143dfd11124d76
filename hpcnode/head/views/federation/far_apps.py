"""The applications of linked sites, as each last told us. They are stored, so that a job for a
site that is down can take its files along while it waits."""

from collections.abc import Mapping
from contextlib import suppress

from hpcnode.head.state.head_state import HeadState
from hpcnode.head.state.parts.sites import SiteApps
from hpcnode.head.state.records import JobRecord
from hpcnode.model.errors import BadInput, NotFound, suggest
from hpcnode.model.execution import staging
from hpcnode.model.settings.apps import App, with_files
from hpcnode.model.settings.sites import ANY, LOCAL
from hpcnode.model.specs import JobSpec, TaskSpec
from hpcnode.model.text import quoted
from hpcnode.protocol.grid import AppFiles


def _table(state: HeadState) -> Mapping[str, SiteApps]:
    return state.sites.apps


def offered_by(state: HeadState, site: str) -> Mapping[str, AppFiles | None]:
    return known.apps if (known := _table(state).get(site)) else {}


def sites_with(state: HeadState, name: str | None) -> list[str]:
    return sorted(site for site, known in _table(state).items() if name in known.apps)


def must_leave(state: HeadState, spec: JobSpec) -> bool:
    """Whether a job that may run anywhere names an application which home lacks."""
    return spec.site == ANY and bool(spec.app) and spec.app not in state.config.apps


def _is_visible(text: str) -> bool:
    """Inside the job's folder, and no hidden file. A wildcard never matches one."""
    parts = text.removeprefix(staging.OPTIONAL).split("/")
    return all(part and not part.startswith(".") for part in parts)


def _is_of_the_file(text: str) -> bool:
    name = text.removeprefix(staging.OPTIONAL)
    return name.startswith(("{file}", "{stem}")) and "/" not in name


def trusted(files: AppFiles | None) -> App:
    """Another site may ask only for files named after the job's own, and write no hidden one."""
    if files is None:
        return App()
    also_back = [staging.OPTIONAL + t.removeprefix(staging.OPTIONAL) for t in files.both]
    return App(
        description=files.description,
        inputs=[text for text in files.inputs if _is_of_the_file(text)],
        outputs=[
            *filter(_is_visible, files.outputs),
            *(text for text in also_back if _is_visible(text) and not _is_of_the_file(text)),
        ],
        both=[text for text in files.both if _is_of_the_file(text)],
    )


def outputs_of(state: HeadState, site: str, name: str, task: TaskSpec) -> list[str]:
    """What the application, as `site` defines it, may bring back for this task."""
    with suppress(BadInput):  # The task names no file, so that site has refused it.
        app = trusted(offered_by(state, site).get(name))
        return with_files(name, app, task).stage_out or []
    return []


def listed_outputs(files: AppFiles | None) -> list[str]:
    """The outputs that `app list` shows for another site's application."""
    app = trusted(files)
    return [text.removeprefix(staging.OPTIONAL) for text in (*app.outputs, *app.both)]


def first_job_to_see(known: SiteApps, name: str, output: str) -> int:
    """Release 0.1.0 did not store that, so what it listed counts as seen by all."""
    return known.listed_since.get(name, {}).get(output, 0)


def foreseen_outputs(state: HeadState, record: JobRecord, task: TaskSpec) -> list[str]:
    """Those of `outputs_of` that were listed before the job was made, and by their full names.

    Any other name is the far site's choice, made when the job's owner could no longer object.
    """
    known, name = state.sites.apps.get(record.away), record.spec.app
    if known is None or not name:
        return []
    foreseen = [
        text
        for text in listed_outputs(known.apps.get(name))
        if first_job_to_see(known, name, text) <= record.id and not staging.has_wildcard(text)
    ]
    with suppress(BadInput):  # as in `outputs_of`
        return with_files(name, App(outputs=foreseen), task).stage_out or []
    return []


def is_only_elsewhere(state: HeadState, name: str | None) -> bool:
    return name not in state.config.apps and bool(sites_with(state, name))


def check_job(state: HeadState, spec: JobSpec) -> list[str]:
    """Refuse an application that no site of the job's has. Returns what its user should know."""
    name = spec.app
    if not name or (name in state.config.apps and spec.site in (None, LOCAL, ANY)):
        return []
    sites = sites_with(state, name)
    if spec.site not in (None, LOCAL, ANY, state.site_name):
        sites = [site for site in sites if site == spec.site]  # If it has none, it will say so.
    elif name in state.config.apps:
        return []
    elif not sites:
        known = {*state.config.apps, *(app for each in _table(state).values() for app in each.apps)}
        raise NotFound(f"There is no application {quoted(name)}.", suggest(name, sorted(known)))
    elif spec.site != ANY:
        raise NotFound(
            f"The job is to run here, but the application {name} is only at {', '.join(sites)}.",
            f"Give --site {sites[0]}.",
        )
    return [remark for site in sites for remark in _remarks_on_files(state, site, name, spec)]


def _remarks_on_files(state: HeadState, site: str, name: str, spec: JobSpec) -> list[str]:
    files = offered_by(state, site)[name]
    if name in state.config.apps:
        return []
    if files is None:
        return [
            f"Site {site} has an older release, which does not tell the files of {name}. "
            "Only those of --stage-in and --stage-out travel."
        ]
    inputs = [text for text in (*files.inputs, *files.both) if not _is_of_the_file(text)]
    outputs = [text for text in (*files.outputs, *files.both) if not _is_visible(text)]
    remarks = []
    for texts, term in ((inputs, "stage_in"), (outputs, "stage_out")):
        named = {text for task in spec.tasks for text in getattr(task, term) or ()}
        remarks += [
            f"At site {site}, {name} uses {quoted(plain)}, which travels only with "
            f"--{term.replace('_', '-')}."
            for text in texts[:5]
            if named.isdisjoint((text, plain := text.removeprefix(staging.OPTIONAL)))
        ]
    asked = {text for task in spec.tasks for text in task.stage_out or ()}
    patterns = [text for text in listed_outputs(files) if staging.has_wildcard(text)]
    remarks += [
        f"At site {site}, {name} writes {quoted(text)}. Such files come back in a folder "
        f"job-ID-{site}, unless --stage-out names them."
        for text in patterns[:5]
        if text not in asked
    ]
    return remarks
