"""Each object that `--json` prints, for the reference: its name, where from, and its keys."""

from dataclasses import fields

from msgspec import Struct

from hpcnode.cli.admin.clusrun import NodeOutcome
from hpcnode.cli.setup.doctor_checks import Finding
from hpcnode.head.backup.unpacking import CheckedBackup, Restored
from hpcnode.model import views
from hpcnode.model.experiments.results import ResultView
from hpcnode.protocol.admin.accounts import Tenancy
from hpcnode.protocol.admin.audit import AuditEntry
from hpcnode.protocol.admin.authority import AuthorityView, Straggler
from hpcnode.protocol.admin.limit_views import LimitView
from hpcnode.protocol.admin.reservations import ReservationView
from hpcnode.protocol.admin.standby import HeadView
from hpcnode.protocol.admin.tokens import TokenView
from hpcnode.protocol.admin.users import SuspensionView
from hpcnode.protocol.admission import Revocation
from hpcnode.protocol.experiments import TaskCommand
from hpcnode.protocol.files import AppView
from hpcnode.protocol.portal import NewKey
from hpcnode.protocol.sites import SiteView, UsageRow
from hpcnode.scheduler.replay import Figures


def _keys(view: type[Struct], *more: str) -> tuple[str, ...]:
    return (*view.__struct_fields__, *more)


OBJECTS: dict[str, tuple[str, tuple[str, ...]]] = {
    "job": (
        "`job submit`, `new`, `view`, `wait`, `list`, and each verb that changes a job or a task",
        _keys(views.JobView),
    ),
    "viewed job": ("`job view`: a job, with these too", ("failures", "advice", "commands")),
    "task command": ("`commands` in `job view`: of the first ten tasks", _keys(TaskCommand)),
    "added tasks": ("`job add`: a job, with this too", ("task_ids",)),
    "usage": ("`usage` in a job", _keys(views.Usage)),
    "failure": ("`failures` in `job view`", _keys(views.FailureGroup)),
    "task": ("`job listtasks`, `task view`", _keys(views.TaskView)),
    "attempt": ("`history` in a task", _keys(views.AttemptView)),
    "output": (
        "`job output`; `data` is Base64, and `text` is the same as UTF-8",
        _keys(views.Output, "text"),
    ),
    "result": ("`job results`", _keys(ResultView)),
    "reason": ("`job why`", _keys(views.Why)),
    "checked job": (
        "`job check`; each task has its terms and `instances`",
        ("name", "priority", "runtime_seconds", "tasks", "warnings"),
    ),
    "delivery": ("`job fetch`", ("id", "files", "bytes")),
    "usage row": ("`usage`; also its CSV columns", _keys(UsageRow)),
    "node": ("`node view`, `list`, and each verb that changes some", _keys(views.NodeView)),
    "GPU": ("`gpu list`", _keys(views.GpuView)),
    "job stats": ("`job stats`", _keys(views.JobStats)),
    "cluster": ("`cluscfg view`", _keys(views.ClusterView)),
    "head": ("`standby list`, `promote` and `remove`", _keys(HeadView)),
    "limit": ("`limits`", _keys(LimitView)),
    "audit entry": ("`audit`", _keys(AuditEntry)),
    "suspension": ("`user suspend`, `resume` and `list`", _keys(SuspensionView)),
    "notice": ("`notice set` and `clear`", ("notice",)),
    "gate check": ("`gate check`", ("user", "jobs")),
    "token": ("`node token`, `site token`, `standby token`, `cluscfg token`", ("token",)),
    "login": ("`login`", ("address", "fingerprint", "user")),
    "listed token": ("`token list` and `revoke`, `apikey list` and `revoke`", _keys(TokenView)),
    "API key": ("`apikey create`", _keys(NewKey)),
    "link": ("`portal link`", ("url",)),
    "authority": ("`authority view` and `rotate`", _keys(AuthorityView)),
    "straggler": ("`behind` in an authority; `authority retire`", _keys(Straggler)),
    "moved site": ("`site move`", ("name", "addresses")),
    "revocation": ("`cluscfg revoke`", _keys(Revocation)),
    "template": (
        "`jobtemplate`; beside the keys of its file",
        ("name", "description", "created_at", "changed_at"),
    ),
    "outcome": ("`clusrun`, for each node", _keys(NodeOutcome)),
    "site": ("`site list`, `add`; `remove` gives only the name", _keys(SiteView)),
    "virtual job": (
        "`site jobs`: a job, with these too; `direction` is `sent`, `received` or `local`",
        ("direction", "home_id", "accounts"),
    ),
    "pool": ("`account create`", ("virtual_accounts", "created")),
    "reservation": ("`reservation add`, `list` and `remove`", _keys(ReservationView)),
    "tenancy": ("`account who`", _keys(Tenancy)),
    "application": ("`app list`", _keys(AppView)),
    "checked file": ("`config check`", ("file", "role", "warnings")),
    "samples": ("`config samples`", ("written", "kept")),
    "service": ("`service install`", ("unit", "config", "node", "next")),
    "backup": ("`backup`", ("file", "cluster", "bytes")),
    "checked backup": ("`backup --check`", _keys(CheckedBackup)),
    "restoration": ("`restore`", _keys(Restored)),
    "finding": ("`doctor`; `result` is `ok`, `warning`, `failed` or `skipped`", _keys(Finding)),
    "replay": (
        "`simulate`",
        (*(field.name for field in fields(Figures)), "dropped", "cores", "policy"),
    ),
}
