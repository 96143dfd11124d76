"""Application queues: who may run an application, and what such a job really starts."""

from collections.abc import Collection
from fnmatch import fnmatchcase

from msgspec import structs

from hpcnode.model.errors import BadInput, NotFound, NotPermitted, Refused, suggest
from hpcnode.model.execution import staging
from hpcnode.model.settings.apps import (
    OWN_USERS,
    App,
    arguments,
    file_argument,
    read_app,
    with_files,
)
from hpcnode.model.settings.config import HeadConfig
from hpcnode.model.specs import USES_TUNNELS, JobSpec, TaskSpec
from hpcnode.model.terms import Trait, terms_with
from hpcnode.model.text import quoted
from hpcnode.protocol.steps import ATTACHED

_REMOVED = ["/bin/sh", "-c", "echo 'The application is no longer defined.' >&2; exit 127"]


def names(config: HeadConfig) -> list[str]:
    return sorted(config.apps)


def find(config: HeadConfig, name: str) -> App:
    if name not in config.apps:
        raise NotFound(f"There is no application {quoted(name)}.", suggest(name, config.apps))
    return read_app(name, config.apps[name])


def allows(app: App, user: str, groups: Collection[str], is_guest: bool) -> bool:
    def means_the_user(who: str) -> bool:
        if who.startswith("@"):
            return who[1:] in groups
        if who.endswith(OWN_USERS):
            return not is_guest and fnmatchcase(user, who.removesuffix(OWN_USERS))
        return fnmatchcase(user, who)

    return any(map(means_the_user, app.users))


def check_job(
    config: HeadConfig, job: JobSpec, user: str, groups: Collection[str], is_guest: bool
) -> None:
    """Refuse staging terms that make no sense, and what an application's job may not do."""
    for task in job.tasks:
        staging.check_staging(task)
    name = job.app
    if not name or (name not in config.apps and job.site not in (None, "local")):
        return  # The site that has it judges the rest.
    app = find(config, name)
    if not allows(app, user, groups, is_guest):
        raise NotPermitted(f"{user} may not use the application {name}.", "Ask an administrator.")
    given = [term for term in terms_with(JobSpec, Trait.NOT_FOR_APPS) if getattr(job, term)]
    for task in job.tasks:
        given += [term for term in terms_with(TaskSpec, Trait.NOT_FOR_APPS) if getattr(task, term)]
        if ATTACHED in (task.extended or ()) and USES_TUNNELS not in (task.extended or ()):
            given.append("terminal")
    if given:
        raise Refused(
            f"A job of the application {name} runs only its starter, so it takes no {given[0]}.",
            "Leave that out, or submit without --app.",
        )
    for task in job.tasks:
        whole = with_files(name, app, task)
        staging.check_staging(whole)
        for text in whole.stage_in or ():
            if text not in (task.stage_in or ()) and not text.startswith(staging.OPTIONAL):
                raise Refused(
                    f"The application {name} needs {quoted(text)}, which the job did not send.",
                    f"Give --app {name} when you make the job, before its tasks are added.",
                )


def for_node(config: HeadConfig, job: JobSpec, task: TaskSpec, node: str) -> TaskSpec:
    """The task as this node is to run it: the starter, in a private folder, with nothing else."""
    name, env = job.app or "", {}
    try:
        app = find(config, name)
        task, words, env = with_files(name, app, task), arguments(task.command), app.env
        at = file_argument(words)
        if at is not None and words[at] in (task.stage_in or ()):
            words[at] = _as_staged(words[at])
        starters = (s for nodes, s in app.node_starters.items() if fnmatchcase(node, nodes))
        command = [*next(starters, app.starter), *words]
    except (BadInput, NotFound):  # The configuration has changed since the job was admitted.
        command = _REMOVED
    return structs.replace(
        task,
        command=command,
        env=env,
        clean_env=True,
        stage_in=[text for text in task.stage_in or () if command is not _REMOVED],
        stage_out=[text for text in task.stage_out or () if command is not _REMOVED],
        script=None,
        # Attached for its window, it still takes no input from its client.
        stdin=task.stdin or ("/dev/null" if ATTACHED in (task.extended or ()) else None),
        workdir=None,
        unset_env=None,
    )


def _as_staged(path: str) -> str:
    return (staging.staged_name(path) or ".") if staging.leads_outside(path) else path
