"""The `jobtemplate` tool."""

from hpcnode.cli.ccs.line import Verb

VERBS: list[Verb] = []
