"""The settings that decide which token a team picks."""

from dataclasses import dataclass
from typing import Literal

AlignmentName = Literal["unite", "gac", "mined", "eva", "deepen"]
KernelName = Literal["rbf", "power", "sigmoid"]
Consistency = Literal["both", "token", "model", "none"]


@dataclass(frozen=True)
class Method:
    """`ChatCoRE` describes each setting. The defaults are the paper's."""

    kernel: KernelName = "rbf"
    sigma: float = 0.5
    alpha: float = 1.0
    beta: float = 1.0
    gamma: float = 1.0
    consistency: Consistency = "both"
    entropy_term: bool = True
    main_weight_floor: float = 0.5
    top_k: int | None = 10
    sum_over_support: bool = True
    main_ends_text: bool = True
    keep_main_prefix: bool = True

    @property
    def filters_tokens(self) -> bool:
        return self.consistency in ("both", "token")

    @property
    def weighs_models(self) -> bool:
        return self.consistency in ("both", "model")
