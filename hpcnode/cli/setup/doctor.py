"""`hpcnode doctor`: run the checks, and say what to do about each that fails."""

from hpcnode.cli.framework import output
from hpcnode.cli.framework.command import FOLDER, Args, Command, Option, word
from hpcnode.cli.setup.config import ROLE, files_to_check


def doctor(args: Args) -> int:
    from hpcnode.cli.setup.doctor_checks import Examination

    files = files_to_check(args)
    findings = Examination(files, args["state-dir"], args.scheduler, args["user"]).findings()
    if args.json:
        output.print_json(findings)
    else:
        for finding in findings:
            result = "FAILED" if finding.result == "failed" else finding.result
            output.say(f"{result:<8} {finding.check:<13} {finding.message}")
            if finding.remedy:
                output.say(f"{'':<22} {finding.remedy}")
    return int(any(finding.result == "failed" for finding in findings))


COMMANDS = [
    Command(
        "doctor",
        "Check what usually goes wrong.",
        doctor,
        operands="[FILE...]",
        options=[
            ROLE,
            Option("state-dir", "The role's folder, if it was started with this option.", FOLDER),
            Option("user", "Whose account to look for on the nodes.", word("NAME"), default="you"),
        ],
        details="""It checks the configuration, the way to the head, nodes, certificates, the
        clock, cgroups, disk space, accounts and MPI. Run it on the machine in doubt, as the user
        who runs the role there, and name the role's file if it is not the default one. It exits
        with 1 if a check failed; a warning does not count.""",
        example="hpcnode doctor\nhpcnode doctor --user ada --json",
    )
]
