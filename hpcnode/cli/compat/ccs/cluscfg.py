"""The `cluscfg` tool."""

from collections.abc import Mapping

from hpcnode.cli.compat.ccs import credentials, ids, printing
from hpcnode.cli.compat.ccs.line import CREDENTIALS, CcsLine, Verb
from hpcnode.cli.framework import output
from hpcnode.model import kinds
from hpcnode.model.errors import BadInput
from hpcnode.model.settings.params import Params
from hpcnode.model.states import NodeState, State
from hpcnode.model.terms import Term, terms_of
from hpcnode.protocol import requests

_ALWAYS_SO = "It cannot be changed here."
_PARAMS_NOT_HONOURED = {
    "JobRetryCount": "TaskRetryCount bounds all reruns after system failures.",
    "JobRuntime": "Give the Default template a default runtime.",
    "JobCleanupHour": "Ended jobs are purged as TTLCompletedJobs passes.",
    "PreemptionType": "Only a job that is submitted with --preemptible is pre-empted.",
    "AutomaticGrowthEnabled": _ALWAYS_SO,
    "AutomaticShrinkEnabled": _ALWAYS_SO,
    **dict.fromkeys(
        ("SchedulingMode", "PriorityBias", "RebalancingInterval"), "Scheduling is always Queued."
    ),
    "ExcludedNodesLimit": "A job may exclude any number of nodes.",
    "AllowNewUserConnections": "Deny submission in the templates instead.",
    "SpoolDir": "Set state_dir in the head's configuration.",
    "EventLogLevel": "The head logs to its standard error.",
    **dict.fromkeys(
        ("EmailNotificationEnabled", "EmailSmtpServer", "EmailFromAddress", "EmailUseSsl"),
        "Set up [notify] in the head's configuration.",
    ),
}


def view(line: CcsLine) -> None:
    with line.connect() as connection:
        about = connection.call(requests.ViewCluster())
    if line.json:
        output.print_json(about)
        return
    nodes = {state: about.nodes.get(state, 0) for state in NodeState}
    printing.print_record(
        {
            "Cluster name": about.name,
            "Version": about.release,
            "Total number of nodes": sum(nodes.values()),
            "Ready nodes": nodes[NodeState.READY],
            "Offline nodes": nodes[NodeState.PAUSED] + nodes[NodeState.PENDING],
            "Unreachable nodes": nodes[NodeState.UNREACHABLE],
            "Total number of cores": about.cores,
            "Busy cores": about.cores_used,
            "Idle cores": about.cores - about.cores_used,
            "Total number of jobs": sum(about.jobs.values()),
            **{f"{printing.state_word(state)} jobs": about.jobs.get(state, 0) for state in State},
            **{f"Fault {number}": fault for number, fault in enumerate(about.faults, 1)},
        }
    )


def _in_ccs_unit(term: Term, value: object) -> object:
    if not term.ccs_unit:
        return value
    return f"{term.read(value) / term.read(f'1{term.ccs_unit}'):.10g}"


def list_params(line: CcsLine) -> None:
    with line.connect() as connection:
        params = connection.call(requests.ListParams())
    if line.json:
        output.print_json(params)
        return
    printing.print_record(
        {
            (*term.ccs, name)[0]: _in_ccs_unit(term, params[name])
            for name, term in terms_of(Params).items()
            if name in params
        }
    )


def _print_json(line: CcsLine, settings: Mapping[str, object]) -> None:
    if line.json:
        output.print_json(settings)


def set_params(line: CcsLine) -> None:
    values = kinds.TABLE.read(line.operands)
    for name in ids.as_known(values, _PARAMS_NOT_HONOURED):
        if name in _PARAMS_NOT_HONOURED:
            raise BadInput(f"hpcnode does not honour {name}.", _PARAMS_NOT_HONOURED[name])
    with line.connect() as connection:
        _print_json(line, connection.call(requests.SetParams(values)))


def list_variables(line: CcsLine) -> None:
    with line.connect() as connection:
        variables = connection.call(requests.ListEnv())
    _print_json(line, variables)
    if not line.json:
        for name, value in variables.items():
            output.say(f"{name}={value}")


def set_variables(line: CcsLine) -> None:
    values = kinds.TABLE.read(line.operands)
    with line.connect() as connection:
        names = ids.as_known(values, connection.call(requests.ListEnv()))
        request = requests.SetEnv(dict(zip(names, values.values(), strict=True)))
        _print_json(line, connection.call(request))


def set_credentials(line: CcsLine) -> None:
    credentials.store(line["scheduler"], line["user"], line["password"])


def delete_credentials(line: CcsLine) -> None:
    credentials.forget(line["scheduler"], line["user"])


VERBS = [
    Verb("cluscfg view", "Show the cluster's counters.", view),
    Verb("cluscfg listparams", "List the parameters.", list_params),
    Verb("cluscfg params", "The older name of listparams.", list_params),
    Verb("cluscfg setparams", "Change parameters.", set_params, "NAME=VALUE..."),
    Verb("cluscfg listenvs", "List the variables that every task gets.", list_variables),
    Verb("cluscfg setenvs", "Set such variables.", set_variables, "NAME=VALUE..."),
    Verb("cluscfg setenv", "The older name of setenvs.", set_variables, "NAME=VALUE..."),
    Verb("cluscfg setcreds", "Cache your login.", set_credentials, options=CREDENTIALS),
    Verb(
        "cluscfg delcreds",
        "Forget your cached login.",
        delete_credentials,
        options={"user": CREDENTIALS["user"]},
    ),
]
