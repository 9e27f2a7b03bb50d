"""The settings of optimisers."""

import inspect
from typing import Annotated, Any, Self

import torch
from pydantic import Field, PlainValidator, model_validator

from rlx.core.schedule import Rate
from rlx.utils.errors import nearest
from rlx.utils.settings import NonNegative, Positive, Real, Settings

Decay = Annotated[Real, Field(ge=0, lt=1)]

# The settings that each optimiser has, with torch.optim's defaults.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "adam": {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0},
    "adamw": {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.01},
    "radam": {"betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0},
    "rmsprop": {"alpha": 0.99, "eps": 1e-8, "momentum": 0.0, "weight_decay": 0.0},
    "sgd": {"momentum": 0.0, "weight_decay": 0.0},
}


_TORCH = "torch.optim."


def _name(value: Any) -> str:
    if str(value).lower() in _DEFAULTS:
        return str(value).lower()
    classes = [
        _TORCH + name
        for name, kind in vars(torch.optim).items()
        if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)
    ]
    # These need a closure or sparse gradients, or are no optimiser.
    usable = sorted(set(classes) - {_TORCH + name for name in ("LBFGS", "SparseAdam", "Optimizer")})
    if value in usable:
        return str(value)
    spelled = [name for name in usable if name.lower().endswith(f".{str(value).lower()}")]
    hint = f" Did you mean {spelled[0]}?" if spelled else nearest(str(value), [*_DEFAULTS, *usable])
    raise ValueError(
        f"should be {', '.join(_DEFAULTS)}, or a class of torch.optim that takes dense gradients "
        f"and no closure.{hint}"
    )


class OptimizerConfig(Settings):
    name: Annotated[str, PlainValidator(_name)] = "adam"
    """`adam`, `adamw`, `radam`, `rmsprop` or `sgd`; or, eagerly, a class: `torch.optim.NAdam`."""
    betas: tuple[Decay, Decay] | None = None
    """Adam's decay rates, for the gradient's mean and for its square."""
    eps: Positive | None = None
    """Added to the denominator of Adam and RMSprop."""
    alpha: Decay | None = None
    """RMSprop's decay rate."""
    momentum: Decay | None = None
    """The momentum of SGD and RMSprop."""
    weight_decay: NonNegative | None = None
    """An L2 penalty. AdamW applies it to the weights directly."""
    kwargs: dict[str, Any] | None = None
    """For a class of `torch.optim`: its further arguments."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _only_its_own(self) -> Self:
        kind = self.torch_class()
        own = list(inspect.signature(kind).parameters if kind else _DEFAULTS[self.name])
        own = [key for key in own if key not in ("params", "lr")]
        if foreign := self.settings().keys() - set(own):
            raise ValueError(f"{self.name} has no setting {min(foreign)}; it has {', '.join(own)}")
        if kind is None:
            self.refuse_set(self.name, "kwargs")
        return self

    def torch_class(self) -> Any:
        return None if self.name in _DEFAULTS else getattr(torch.optim, self.name[len(_TORCH) :])

    def settings(self) -> dict[str, Any]:
        given = self.model_dump(exclude={"name", "kwargs"}, exclude_none=True)
        return _DEFAULTS.get(self.name, {}) | given | (self.kwargs or {})

    def with_changes(self, changes: dict[str, Any] | str) -> "OptimizerConfig":
        """Another optimiser takes none of this one's settings."""
        changes = {"name": changes} if isinstance(changes, str) else changes
        is_same = str(changes.get("name", self.name)).lower() == self.name.lower()
        return OptimizerConfig.model_validate((self.model_dump() if is_same else {}) | changes)

    def without_decay(self) -> "OptimizerConfig":
        kind = self.torch_class()
        has_decay = not kind or "weight_decay" in inspect.signature(kind).parameters
        return self.model_copy(update={"weight_decay": 0.0}) if has_decay else self


class SeparateOptimizersConfig(Settings):
    """For an agent whose actor and critic each have an optimiser."""

    actor_lr: Rate | None
    """The actor's learning rate. `null` is `lr`."""
    critic_lr: Rate | None
    """The critic's learning rate. `null` is `lr`."""
    actor_max_grad_norm: Positive | None
    """Clips the actor's gradient norm. `null` is `max_grad_norm`."""
    critic_max_grad_norm: Positive | None
    """Clips the gradient norm of all critics together. `null` is `max_grad_norm`."""
