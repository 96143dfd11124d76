"""Joining the words of a command into the one line that a shell runs on the node."""

import re
import shlex


def join_for_shell(words: list[str]) -> str:
    """One word is the whole line. Of several, each stays one argument unless it is shell syntax."""
    return words[0] if len(words) == 1 else " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if re.fullmatch(r""""[^"]*"|'[^']*'""", word):
        # The user took trouble to get these quotes through. A Windows path keeps its backslashes.
        return re.sub(r"\\(?=[\\\"])", r"\\\\", word) if word[0] == '"' else word
    outside_substitutions = re.sub(r"\$\([^\s()]*\)", "", word)
    if not word or word[0] == "#" or re.search(r"""[\s\\'"()]""", outside_substitutions):
        return shlex.quote(word)
    return word
