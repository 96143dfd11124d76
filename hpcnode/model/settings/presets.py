"""A preset changes the defaults of some parameters, and nothing else."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from hpcnode.model.settings.params import DAY, Params

_CLASSIC = Params()
_LAB: dict[str, Any] = {
    "share_nodes": True,
    "fair_share": True,
    "sweeps_give_way": True,
    "reserve_memory": True,
    "smallest_node_first": True,
    "cores_per_free_gpu": 4,
    "reorder_window": DAY,
    "short_job": 1800.0,
}
PRESET_PARAMS = frozenset(_LAB)


def pinned_in(given: Mapping[str, object]) -> frozenset[str]:
    """Those given at their classic default, which could not be told from those left out."""
    return frozenset(
        name for name in PRESET_PARAMS & given.keys() if given[name] == getattr(_CLASSIC, name)
    )


def left_to_preset(params: Params, pinned: frozenset[str]) -> frozenset[str]:
    return pinned_in(structs.asdict(params)) - pinned


def with_preset(params: Params, pinned: frozenset[str] = frozenset()) -> Params:
    """With the defaults of its own preset, for all that is not set."""
    if params.preset == "classic":
        return params
    return structs.replace(params, **{name: _LAB[name] for name in left_to_preset(params, pinned)})
