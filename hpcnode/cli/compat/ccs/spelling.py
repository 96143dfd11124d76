"""Which words are CCS options. On Linux a command may start with a slash too."""

import re

# Each has a module of its name here, with a list `VERBS`.
TOOLS = ("job", "task", "node", "cluscfg", "clusrun", "jobtemplate")


def split_option(word: str) -> tuple[str, str | None] | None:
    """The lower-case name and the value in `/name`, `/name:value` or the same with one dash.

    A path such as `/bin/date` or `/run.sh` has more than letters after its first slash.
    """
    match = re.fullmatch(r"(?s)(?:/([A-Za-z]+|\?)|-([A-Za-z]{2,}|\?))(?:[:=](.*))?", word)
    return ((match[1] or match[2]).lower(), match[3]) if match else None
