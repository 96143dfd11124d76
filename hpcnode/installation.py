"""Where this installation is, and how to start it again."""

import os
import sys

from hpcnode.model.execution import environment

PACKAGE = os.path.dirname(os.path.abspath(__file__))


def own_command() -> list[str]:
    """Words that run this installation of hpcnode from any folder, in any environment."""
    # The script or single file that started us says where it is. PEX may be inherited, so that
    # counts only for code that pex unpacked.
    is_pex = os.path.exists(os.path.join(sys.prefix, "PEX-INFO"))
    file = environment.of_interpreter("PEX") if is_pex else sys._xoptions.get("hpcnode_file")
    if file and os.path.isfile(file):
        return [os.path.abspath(file)]
    script = os.path.abspath(sys.argv[0])
    if os.path.basename(script) == "hpcnode" and os.access(script, os.X_OK):
        return [script]
    return [sys.executable, "-I", "-X", "utf8", os.path.join(PACKAGE, "start.py")]
