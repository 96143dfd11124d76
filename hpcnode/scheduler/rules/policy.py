"""The parameters that the scheduler obeys."""

from msgspec import Struct

from hpcnode.model.settings.params import Params


class Policy(Struct, frozen=True, kw_only=True):
    """Each field is the parameter of that name. The defaults are the classic preset's."""

    reorder_window: float = 0.0
    short_job: float = 0.0
    cores_per_free_gpu: int = 0
    sweeps_give_way: bool = False
    fair_share: bool = False
    preempt_grace: float = 60.0

    @classmethod
    def of(cls, params: Params) -> "Policy":
        return cls(**{name: getattr(params, name) for name in cls.__struct_fields__})
