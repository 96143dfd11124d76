"""One call of srun inside a job: its ranks, their variables and their streams."""

import os
import re
import shlex
import signal
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, cached_property
from math import ceil

from msgspec.structs import replace

from hpcnode.cli.compat.slurm import complain, values
from hpcnode.cli.compat.slurm.head import HeadConnection
from hpcnode.cli.compat.slurm.hostlist import format_hosts
from hpcnode.cli.compat.slurm.options import Given
from hpcnode.cli.compat.slurm.submit import gpu_binding, images, own_shell, placing, terms
from hpcnode.cli.compat.slurm.submit.layout import TaskLayout
from hpcnode.client.inside import steps
from hpcnode.client.inside.line_relay import LineRelay
from hpcnode.launcher import inherited
from hpcnode.launcher.world import messages
from hpcnode.model.errors import BadInput, HpcnodeError, Refused
from hpcnode.model.execution import batch_logs, inheritance
from hpcnode.model.execution.descriptors import descriptor_in
from hpcnode.model.text import portable, quoted
from hpcnode.protocol.requests import ListNodes
from hpcnode.protocol.step_records import BeginStep, EndStep
from hpcnode.protocol.steps import StepContainer, StepSpec

# Each node gives these its own values.
_OF_THE_NODE = re.compile(
    r"HPCNODE_|CCP_|HWLOC_(SYNTHETIC|THISSYSTEM)$|HYDRA_(HOST_FILE|LAUNCHER_EXEC)$|PWD$"
    r"|\w+_MCA_\w+_(default_hostfile|agent)$|(CUDA|ROCR|HIP)_VISIBLE_DEVICES$"
    r"|I_MPI_HYDRA_(HOST_FILE|BOOTSTRAP_EXEC)$"
)
_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
# Only the rank's node knows which GPUs the step has there.
_STEP_GPUS = 'export SLURM_STEP_GPUS="${CUDA_VISIBLE_DEVICES:-$ROCR_VISIBLE_DEVICES}"\n'
_OWN_GPUS = """
[ "$CUDA_VISIBLE_DEVICES" ] &&
    CUDA_VISIBLE_DEVICES=$(echo "$CUDA_VISIBLE_DEVICES," | cut -d, -f{fields})
[ "$ROCR_VISIBLE_DEVICES" ] &&
    ROCR_VISIBLE_DEVICES=$(echo "$ROCR_VISIBLE_DEVICES," | cut -d, -f{fields})
unset HIP_VISIBLE_DEVICES
"""


class SrunStep:
    def __init__(self, head: HeadConnection, named: values.JobId, given: Given) -> None:
        self._head, self._given = head, given
        self._index = named.indices.index_at(0) if named.indices else None
        is_own = os.environ.get("HPCNODE_JOB_ID") == str(named.job)
        task = int(os.environ.get("HPCNODE_TASK_ID", 1)) if is_own else None
        self._attempt = steps.find_attempt(head, named.job, task, self._index)
        index = "" if self._index is None else str(self._index)
        self._is_own = is_own and os.environ.get("HPCNODE_INDEX", "") == index
        self._job_env = Given(os.environ if self._is_own else {})
        self._attempt = replace(self._attempt, nodes=self._with_every_core(self._attempt.nodes))
        self._shape = TaskLayout(given)
        self._cpus = self._shape.cpus or self._job_env.count("SLURM_CPUS_PER_TASK")
        self._wish = self._read_wish()
        nodes = self._attempt.nodes
        if "overcommit" in given:
            nodes = [(name, self._wish.tasks * self._wish.cpus) for name, _ in nodes]
        self.ranks = placing.place_alone(self._wish, nodes, self._attempt.gpus)
        self._gpus = placing.gpus_by_node(self._wish, self.ranks, self._attempt.gpus)
        self._number = 0
        self._container = self._read_container()

    def _read_container(self) -> StepContainer | None:
        given, scratch = self._given, self._job_env.get("HPCNODE_SCRATCH", "")
        image, mounts = images.image_of_step(given, scratch), images.mounts_of(given) or []
        if mounts and not image:
            raise BadInput("--container-mounts needs an image.", "Give --container-image.")
        if image == self._job_env.get("HPCNODE_CONTAINER") and not mounts:
            return None
        explicit = [*terms.exported(given)[1], *given.names("container-env")]
        return StepContainer(image, mounts, list(map(portable, explicit))) if image else None

    def _with_every_core(self, nodes: placing.Nodes) -> placing.Nodes:
        """The steps of an exclusive job may use more cores than its tasks have taken."""
        counts = values.parse_counts(self._job_env.get("SLURM_JOB_CPUS_PER_NODE", ""))
        if len(counts) != len(nodes):
            return nodes
        return [(name, max(cores, all_)) for (name, cores), all_ in zip(nodes, counts, strict=True)]

    def _read_wish(self) -> placing.StepRequest:
        shape, given, env = self._shape, self._given, self._job_env
        names = [name for name, _ in self._attempt.nodes]
        if unknown := [name for name in shape.listed if name not in names]:
            raise Refused(f"Node {quoted(unknown[0])} is not one of the job's.")
        if shape.least > len(names):
            raise Refused(
                f"The step asks for {shape.least:,} nodes, but the job has {len(names):,}.",
                "Ask for fewer, or for a larger job.",
            )
        excluded = given.read("exclude", values.parse_hosts) or ()
        allowed = names[given.count("relative", 0) or 0 :]
        allowed = [n for n in allowed if n not in excluded and n in (shape.listed or names)]
        most = min((shape.nodes and shape.nodes.high) or len(allowed), len(allowed))
        if shape.per_node:
            tasks = shape.tasks or shape.per_node * most
        else:
            tasks = shape.tasks or env.count("SLURM_NTASKS") or most
        per_node = shape.per_node or env.count("SLURM_NTASKS_PER_NODE")
        if per_node and not shape.per_node:  # the job's figure gives way to the step's own
            per_node = max(per_node, ceil(tasks / max(most, 1)))
        if "pty" in given:
            tasks = 1
        least = min(shape.least, tasks)
        option, gpus = self._asked_gpus
        gpus_per = {"gpus-per-task": "task", "gpus": "step"}.get(option, "node")
        wish = placing.StepRequest(
            allowed, max(tasks, 1), self._cpus or 1, per_node, least, most, gpus, gpus_per
        )
        return wish._replace(distribution=shape.distribution, hosts=shape.hosts)

    def run(self, command: list[str]) -> int:
        given, scratch = self._given, self._job_env.get("HPCNODE_SCRATCH", "")
        if os.path.isdir(scratch):
            ledger = placing.StepLedger(scratch, self._attempt.nodes, self._attempt.gpus)
            is_nested = "SLURM_STEP_ID" in os.environ  # it would wait for its own parent's cores
            if not is_nested and given.keys().isdisjoint(("overlap", "overcommit")):
                self.ranks, self._gpus = ledger.take(self._wish, terms.patience(given))
            self._number = ledger.next_step()
        is_recorded = self._record_start(given.get("job-name") or os.path.basename(command[0]))
        ending = None
        try:
            ending = self._run_to_its_end(command)
        finally:
            if is_recorded:
                self._record_end(ending)
        return ending.exit_code

    def _record_start(self, name: str) -> bool:
        """The step runs even if the head is too old for a record, or has no room for one."""
        at, ranks = self._attempt, self.ranks
        nodes, cores = list(dict.fromkeys(r.node for r in ranks)), len(ranks) * self._wish.cpus
        request = BeginStep(
            at.job, at.lease, at.position, portable(name)[:256], nodes, len(ranks), cores
        )
        try:
            self._number = self._head.call(request)
        except HpcnodeError:
            return False
        return True

    def _record_end(self, ending: steps.StepExit | None) -> None:
        at = self._attempt
        exit_code, by_signal = (ending.exit_code, ending.signal) if ending else (1, None)
        with suppress(HpcnodeError):
            self._head.call(
                EndStep(at.job, at.lease, at.position, self._number, exit_code, by_signal)
            )

    def _run_to_its_end(self, command: list[str]) -> steps.StepExit:
        """Gives the ending that stands for the step's."""
        given = self._given
        if seconds := given.read("time", values.parse_time):
            signal.signal(signal.SIGALRM, lambda *_: _end("The step reached its time limit."))
            signal.alarm(min(int(seconds), 2**31 - 1))
        with ExitStack() as stack:
            endings = self._run_ranks(command, stack)
        endings.sort(key=lambda ending: (not ending.is_cause, ending.rank))
        for ending in endings:
            if ending.exit_code and "quiet" not in given:
                how = signal.strsignal(ending.signal) if ending.signal else ending.message
                how = how or f"Exited with exit code {ending.exit_code}"
                complain("srun", f"{ending.node}: task {ending.rank}: {how}")
        signal.alarm(0)
        return max(endings, key=lambda ending: (ending.is_cause, ending.exit_code))

    def _run_ranks(self, command: list[str], stack: ExitStack) -> list[steps.StepExit]:
        given, shared = self._given, self._shared_variables()
        append = terms.appends(given, self._job_env.get("SLURM_OPEN_MODE") == "a")
        relay = LineRelay(
            len(self.ranks), labels="label" in given, is_unbuffered="unbuffered" in given
        )
        stack.callback(relay.flush)
        folder = given.get("chdir", "")
        if self._is_own:
            folder = os.path.abspath(folder)
        paths = {name: self._paths(name, folder) for name in ("input", "output", "error")}
        paths["error"] = paths["error"] if "error" in given else paths["output"]
        own = {name: _own_descriptor(of_ranks[0]) for name, of_ranks in paths.items()}
        if own["input"] is not None:
            paths["input"] = [""] * len(self.ranks)
        # Ranks that opened one file on several nodes would overwrite each other.
        users = Counter(
            p for pair in zip(paths["output"], paths["error"], strict=True) for p in {*pair}
        )
        limits, umask = inherited.own_limits(), inherited.own_umask()
        gpus, card_group = self._gpus, os.urandom(8).hex()
        placed = []
        commands = [command] * len(self.ranks)
        if "multi-prog" in given:
            from hpcnode.cli.compat.slurm.submit import multi_prog

            commands = multi_prog.commands(command[0], command[1:], len(self.ranks))
        for number, rank in enumerate(self.ranks):
            before = self._setting_up(rank, gpus[rank.node])
            spec = StepSpec(
                argv=[portable(word) for word in (*before, *commands[number])],
                env=shared | self._own_variables(number, rank),
                cwd=portable(folder),
                stdin=portable(paths["input"][number]),
                append=append,
                limits=limits,
                umask=umask,
                cores=self._binding(rank),
                container=self._container,
                gpus=(card_group, gpus[rank.node]) if gpus[rank.node] else None,
            )
            for descriptor, name, stream in ((1, "output", "stdout"), (2, "error", "stderr")):
                path = paths[name][number]
                if (outlet := own[name]) is not None:
                    relay.redirect(number, descriptor, outlet)
                elif path and users[path] == 1 and "label" not in given:
                    setattr(spec, stream, portable(path))
                elif path:
                    relay.divert(number, descriptor, path, append)
            placed.append((rank.node, spec))
        forward: tuple[int, ...] = _PASSED_ON
        if "pty" in given:
            from hpcnode.cli.inside.interactive import raw_terminal

            placed[0][1].terminal, forward = steps.terminal_size(), (*forward, signal.SIGWINCH)
            stack.enter_context(raw_terminal(os.isatty(0)))
        return steps.run_steps(
            self._head,
            self._attempt,
            placed,
            stdin=None if paths["input"][0] else own["input"] or 0,
            feeds_all=given.get("input") != "0",
            on_output=relay.write,
            forward=forward,
            stops_the_rest=self._stop_rule(),
            as_world=given.get("mpi") != "none",
        )

    def _stop_rule(self) -> Callable[[steps.StepExit], bool] | None:
        kills = self._given.get("kill-on-bad-exit", "0") != "0"
        seconds = self._given.count("wait", 0)
        if not seconds:
            return steps.has_failed if kills else None
        start_waiting = cache(lambda: _end_after(min(seconds, 2**31 - 1)))

        def rule(ending: steps.StepExit) -> bool:
            start_waiting()
            return kills and steps.has_failed(ending)

        return rule

    def _binding(self, rank: placing.Rank) -> tuple[int, int] | None:
        given = self._given
        is_exact = self._cpus or "exact" in given or "exclusive" in given
        is_free = {"no", "none"} & {*given.names("cpu-bind")}
        is_bound = is_exact and not is_free and "overcommit" not in given
        return (rank.first_core, self._wish.cpus) if is_bound else None

    @cached_property
    def _asked_gpus(self) -> tuple[str, int]:
        option, each = self._shape.asked_gpus(self._given)
        if not option and (asked := self._job_env.get("SLURM_GPUS_PER_TASK")):
            return self._shape.asked_gpus(Given({"gpus-per-task": asked}))
        return option, each

    def _setting_up(self, rank: placing.Rank, step_gpus: int) -> list[str]:
        """The words to put before the command, for what only the rank's node knows."""
        option, each = self._asked_gpus
        code, env = "", self._job_env
        if option and not each:
            code = "export CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES=\n"
        elif present := step_gpus or self._attempt.gpus.get(rank.node, 0):
            code = "" if self._container else _STEP_GPUS  # An image need not have a shell.
            if (binding := self._gpu_binding) and (cards := binding.cards(rank.local_id, present)):
                code += _OWN_GPUS.format(fields=",".join(str(card + 1) for card in cards))
        if folder := self._given.get("container-workdir"):
            code += f"cd -- {shlex.quote(folder)} || exit\n"
        is_elsewhere = rank.node != env.get("HPCNODE_NODE")
        if is_elsewhere and env.get("SLURM_TMPDIR", "") == env.get("HPCNODE_SCRATCH"):
            code += 'export SLURM_TMPDIR="$HPCNODE_SCRATCH"\n'
        return [*own_shell.words(), "-c", code + own_shell.give_way(), "srun"] if code else []

    @cached_property
    def _gpu_binding(self) -> gpu_binding.GpuBinding | None:
        option, each = self._asked_gpus
        implied = gpu_binding.GpuBinding("per_task", [each]) if option == "gpus-per-task" else None
        if tasks := self._given.count("ntasks-per-gpu") or self._job_env.count(
            "SLURM_NTASKS_PER_GPU"
        ):
            implied = implied or gpu_binding.GpuBinding("single", [tasks])
        return self._given.read("gpu-bind", gpu_binding.parse) or implied

    @cached_property
    def _job_id(self) -> str:
        job, own = self._attempt.job, self._job_env.get("SLURM_JOB_ID", "")
        without_offset = str(batch_logs.job_number(job, self._index, ()))
        if own == without_offset:
            return own
        return str(batch_logs.job_number(job, self._index, [batch_logs.HAS_OFFSET]))

    def _paths(self, option: str, folder: str) -> list[str]:
        """For each rank; empty for a stream that stays with srun."""
        pattern = self._given.get(option, "")
        if pattern.lower() in ("", "all", "0", "none"):
            return [os.devnull if pattern.lower() == "none" else ""] * len(self.ranks)
        fields = {
            "A": str(self._attempt.job),
            "a": str(batch_logs.NO_INDEX if self._index is None else self._index),
            "j": self._job_id,
            "J": f"{self._job_id}.{self._number}",
            "s": str(self._number),
            "u": self._job_env.get("SLURM_JOB_USER") or self._head.user,
            "x": self._job_env.get("SLURM_JOB_NAME", ""),
        }
        own = ({"t": str(t), "n": str(r.node_id), "N": r.node} for t, r in enumerate(self.ranks))
        return [os.path.join(folder, batch_logs.fill_pattern(pattern, fields | one)) for one in own]

    def _shared_variables(self) -> dict[str, str | None]:
        is_all, named = terms.exported(self._given)
        counts = Counter(rank.node for rank in self.ranks)
        env: dict[str, str | None] = dict.fromkeys((*_names_at_start(self._job_env), *os.environ))
        env |= {n: v for n, v in os.environ.items() if is_all or n.startswith("SLURM_")}
        if not self._is_own:  # the caller's variables describe another machine
            env = {}
        env = {name: value for name, value in env.items() if not _OF_THE_NODE.match(name)}
        here = (self._job_env.get("HPCNODE_NODE", ""), os.uname().nodename)
        env = inheritance.for_step(env, here, self._job_env.get("HPCNODE_SCRATCH", ""))
        if "PMIX_NAMESPACE" in env:  # This srun is itself a rank.
            env |= dict.fromkeys(messages.VARIABLES)
        # These would lead Intel MPI to Slurm's own library.
        env |= dict.fromkeys(("I_MPI_PMI_LIBRARY", "I_MPI_PMI"))
        if "overcommit" in self._given:  # or ranks that wait would keep the others from running
            env.setdefault("OMPI_MCA_mpi_yield_when_idle", "1")
        names = format_hosts(name for name, _ in self._attempt.nodes)
        order = "block" if len(self.ranks) > len(counts) else "cyclic"
        ours = {
            **dict.fromkeys(("JOB_ID", "JOBID"), self._job_id),
            **dict.fromkeys(("JOB_NODELIST", "NODELIST"), names),
            **dict.fromkeys(("STEP_ID", "STEPID"), self._number),
            **dict.fromkeys(("NTASKS", "NPROCS", "STEP_NUM_TASKS"), len(self.ranks)),
            **dict.fromkeys(("NNODES", "STEP_NUM_NODES"), len(counts)),
            **dict.fromkeys(
                ("TASKS_PER_NODE", "STEP_TASKS_PER_NODE"), values.format_counts(counts.values())
            ),
            "JOB_NUM_NODES": len(self._attempt.nodes),
            "STEP_NODELIST": format_hosts(counts),
            "CPUS_PER_TASK": self._cpus,
            "NTASKS_PER_NODE": self._wish.per_node,
            "DISTRIBUTION": None if self._wish.hosts else self._given.get("distribution", order),
            "JOB_NAME": self._given.get("job-name") or self._job_env.get("SLURM_JOB_NAME"),
            "TASK_PID": None,
            **dict.fromkeys(("JOB_GPUS", "STEP_GPUS")),
            **dict.fromkeys(("LAUNCH_NODE_IPADDR", "SRUN_COMM_HOST"), self._own_address()),
        }
        if "preserve-env" in self._given:
            for name in ("NTASKS", "NPROCS", "NNODES", "TASKS_PER_NODE"):
                ours[name] = self._job_env.get(f"SLURM_{name}", ours[name])
        env |= named | {f"SLURM_{n}": None if v is None else str(v) for n, v in ours.items()}
        return {portable(name): value and portable(value) for name, value in env.items()}

    def _own_address(self) -> str | None:
        """Of srun's node, at which training scripts have their ranks meet."""
        if not (own := self._job_env.get("HPCNODE_NODE")):
            return None
        try:
            nodes = self._head.call(ListNodes([*{own, self.ranks[-1].node}]))
        except HpcnodeError:
            return None
        address = next(node.address for node in nodes if node.name == own)
        # A node on the head's machine may be known by an address that only it can reach.
        is_private = address.startswith("127.") or address == "::1"
        return None if is_private and any(node.address != address for node in nodes) else address

    def _own_variables(self, number: int, rank: placing.Rank) -> dict[str, str | None]:
        beside = (str(at) for at, other in enumerate(self.ranks) if other.node == rank.node)
        gpus = self._gpus[rank.node] or self._attempt.gpus.get(rank.node)
        return {
            "SLURM_PROCID": str(number),
            "SLURM_LOCALID": str(rank.local_id),
            "SLURM_NODEID": str(rank.node_id),
            "SLURM_GTIDS": ",".join(beside),
            "SLURM_GPUS_ON_NODE": str(gpus) if gpus else None,
            "SLURM_CPUS_ON_NODE": str(dict(self._attempt.nodes)[rank.node]),
            "SLURMD_NODENAME": rank.node,
        }


def _names_at_start(job_env: Given) -> list[str]:
    """The variables that the batch script began with, so that its `unset` holds for the ranks."""
    try:
        with open(f"/proc/{int(job_env['SLURM_TASK_PID'])}/environ", "rb") as file:
            entries = file.read().split(b"\0")
    except (OSError, KeyError, ValueError):
        return []
    return [os.fsdecode(entry.partition(b"=")[0]) for entry in entries if entry]


def _own_descriptor(path: str) -> int | None:
    """One of srun's, which the rank's node cannot open by that name."""
    number = descriptor_in(path)
    with suppress(OSError):
        if number is None or os.get_inheritable(number):  # Those that we opened are not.
            return number
    raise BadInput(f"{path} is not open in srun.", "Name a file, or use a pipe.")


def _end_after(seconds: int) -> None:
    """For --wait. A time limit that comes sooner stays."""
    left = signal.alarm(0)
    if not left or seconds < left:
        signal.signal(signal.SIGALRM, lambda *_: _end(f"First task exited {seconds}s ago."))
    signal.alarm(min(left or seconds, seconds))


def _end(reason: str) -> None:
    complain("srun", reason)
    signal.raise_signal(signal.SIGTERM)
    # Leaving `run_steps` kills the ranks that have not obeyed.
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(30)
