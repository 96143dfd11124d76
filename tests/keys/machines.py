"""Users' own machines."""


def log_in(cluster, machine, user=None):
    """The variables of a machine that has logged in."""
    afar = {"XDG_CONFIG_HOME": str(cluster.folder / machine), "HPCNODE_SCHEDULER": ""}
    token = cluster.out("cluscfg", "token", user or cluster.json("cluscfg", "view")["user"])
    cluster.out("login", token.strip(), env=afar)
    return afar
