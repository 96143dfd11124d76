"""The promises, checked against what really happens on the nodes, on the disk and in the head."""

INVARIANTS = {
    1: "An acknowledged submission is never lost, and a repeated request makes one job.",
    2: "An instance has one recorded outcome; a replaced attempt changes only the accounts.",
    3: "A task that is not rerunnable starts at most once.",
    4: "No core, byte, GPU or share of one, licence or virtual account is granted twice.",
    5: "A task starts only after what it depends on.",
    6: "Backfill never delays the job at the head of the queue.",
    7: "Each attempt's usage is counted once.",
    8: "When faults stop, everything ends, and nothing of a job stays on a node or in the head.",
    9: "A refused request changes nothing.",
    10: "No limit is exceeded except by borrowing, and borrowing delays no owner or head job "
    "by more than the time that pre-emption takes.",
    11: "Only a pre-emptible job is pre-empted, and that costs it no retry.",
    12: "A reservation's resources are free at its start, unless its maker was told who overlaps.",
    13: "At most one head acts in a term, and nothing acknowledged is lost in a take-over.",
    "G1": "A job runs at one site, and comes home with just the attempts that it had there.",
    "G2": "What a site has charged another's users is exactly what their home has on record.",
}


class Violation(AssertionError):
    def __init__(self, invariant, text, job=None):
        super().__init__(f"invariant {invariant}: {text}")
        self.add_note(f"The promise: {INVARIANTS[invariant]}")
        self.invariant, self.job = invariant, job


def require(holds, invariant, text, job=None):
    if not holds:
        raise Violation(invariant, text, job)
