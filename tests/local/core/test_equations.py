"""The equations against values worked out on paper, and the skip bound under attack."""

from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.local.core import oracle
from topla_lc.local.core.alignment import search_back
from topla_lc.local.core.equations import ensemble_terms, is_safe, kernel, model_weights, most_added
from topla_lc.local.core.settings import Consistency, FusionMethod, KernelName
from topla_lc.local.core.token_map import TokenMap, TopTokens, side_by_side

PAIR = torch.tensor([[[0.5, 0.5, 0.0], [0.1, 0.0, 0.9]]])


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (FusionMethod(), [1, 0.60653, 0.13534]),
        (FusionMethod(kernel="power", alpha=2, beta=2), [2, 1.125, 0]),
        (FusionMethod(kernel="sigmoid", gamma=2), [0.73106, 0.62246, 0.26894]),
    ],
)
def test_kernels(method: FusionMethod, expected: list[float]) -> None:
    assert kernel(torch.tensor([0, 0.25, 1]), method).tolist() == pytest.approx(expected, abs=1e-5)


# Both models are 0.2, 0.25 and 0.45 from the average, so the power kernel gives 0.8, 0.75 and 0.55. The main model sums
# 1.55 over an entropy of 0.69315 and the assistant 2.1 over 0.32508: scores 2.23618 and 6.45989.
@pytest.mark.parametrize(
    ("settings", "main_weight", "fused"),
    [
        ({}, 0.5, [0.29, 0.25, 0.2475]),
        ({"main_weight_floor": 0}, 0.25715, [0.18800, 0.12857, 0.36771]),
        ({"main_weight_floor": 0, "entropy_term": False}, 0.42466, [0.25836, 0.21233, 0.28479]),
        ({"main_weight_floor": 0, "sum_over_support": False}, 0.31927, [0.21409, 0.15963, 0.33696]),
        ({"main_weight_floor": 0, "consistency": "model"}, 0.25715, [0.20286, 0.12857, 0.66857]),
        ({"main_weight_floor": 0.9, "consistency": "token"}, 0.5, [0.29, 0.25, 0.2475]),
        ({"consistency": "none"}, 0.5, [0.3, 0.25, 0.45]),
    ],
)
def test_a_worked_example(settings: dict, main_weight: float, fused: list[float]) -> None:
    terms, weights = ensemble_terms(PAIR, 3, FusionMethod(kernel="power", **settings))
    assert weights[0].tolist() == pytest.approx([main_weight, 1 - main_weight], abs=1e-4)
    assert terms.sum(1)[0].tolist() == pytest.approx(fused, abs=1e-4)


def test_the_floor_keeps_the_assistants_in_proportion() -> None:
    weights = model_weights(torch.tensor([[1.0, 6, 2], [6, 1, 1], [3, 0, 0], [0, 0, 0]]), 0.5)
    assert weights.tolist() == [[0.5, 0.375, 0.125], [0.75, 0.125, 0.125], [1, 0, 0], [1, 0, 0]]


def test_certain_and_silent_models_give_finite_weights() -> None:
    _, weights = ensemble_terms(torch.tensor([[[0.6, 0.4], [0.0, 1.0], [0.0, 0.0]]]), 2, FusionMethod())
    assert weights[0].tolist() == pytest.approx([0.5, 0.5, 0])


def test_shared_columns_add_up_tokens_that_align_to_one() -> None:
    main = TopTokens(torch.tensor([[70, 3]]), torch.tensor([[0.75, 0.25]]))
    assistant = TopTokens(torch.tensor([[9, 70, 9]]), torch.tensor([[0.5, 0.25, 0.25]]))
    columns, probs = side_by_side([main, assistant], 100)
    assert columns.tolist() == [[3, 9, 9, 70, 70]]
    assert probs.tolist() == [[[0.25, 0, 0, 0.75, 0], [0, 0.75, 0, 0.25, 0]]]


def test_the_search_back_from_relative_space_nears_the_true_mixture() -> None:
    to_anchors = TokenMap(torch.tensor([[0, 1], [1, 2]]), torch.tensor([[0.8, 0.2], [0.1, 0.9]]))
    start = TopTokens(torch.tensor([[0, 1]]), torch.tensor([[0.9, 0.1]]))
    mixed = torch.tensor([[0.2, 0.125, 0.675]])  # A quarter of the first row and three quarters of the second.
    assert search_back(mixed, start, to_anchors).probs[0].tolist() == pytest.approx([0.25, 0.75], abs=1e-3)


@pytest.mark.parametrize(
    ("method", "assistants", "exact"),
    [
        (FusionMethod(), 1, 0.36788),  # q exp(-q) at q = 1
        (FusionMethod(), 2, 0.53740),  # q exp(-(4q - 2) / 3) at q = 3/4
        (FusionMethod(kernel="power"), 2, 0.66667),  # q (4 - 2q) / 3 at q = 1
        (FusionMethod(kernel="sigmoid"), 1, 0.5),
        (FusionMethod(consistency="model"), 3, 1.0),
    ],
)
def test_the_ceiling_is_just_above_the_exact_one(method: FusionMethod, assistants: int, exact: float) -> None:
    assert exact - 1e-5 <= most_added(0, assistants, method) <= exact + 0.005


METHODS = st.builds(
    FusionMethod,
    kernel=st.sampled_from(get_args(KernelName)),
    sigma=st.floats(0.05, 3),
    alpha=st.floats(0.2, 2),
    beta=st.floats(0.3, 6),
    gamma=st.floats(0.3, 20),
    consistency=st.sampled_from(["both", *get_args(Consistency)]),
    entropy_term=st.booleans(),
    main_weight_floor=st.floats(0.3, 0.9),
    sum_over_support=st.booleans(),
)


def least_safe_best(rival: float, assistants: int, method: FusionMethod) -> float | None:
    return next((p for p in np.linspace(rival, 1 - rival, 200) if is_safe(p, rival, assistants, method)), None)


@given(METHODS, st.floats(0, 0.3), st.lists(st.one_of(st.just(1.0), st.floats(0, 1)), min_size=1, max_size=5))
def test_no_assistants_overturn_a_lead_that_is_just_safe(
    method: FusionMethod, rival: float, masses: list[float]
) -> None:
    """They back the runner-up alone, and lose the rest of their mass in alignment, which lowers their entropy."""
    best = least_safe_best(rival, len(masses), method)
    if best is None:
        assert not is_safe(1 - rival, rival, len(masses), method)
        return
    for first in np.linspace(0.05, 1, 20):
        aligned = np.array([[best, rival, 1 - best - rival], *([0, mass, 0] for mass in [first, *masses[1:]])])
        aligned = aligned.clip(min=0)
        fused, _ = oracle.fuse(aligned, method)
        assert fused[0] > fused[1]


@pytest.mark.parametrize("name", get_args(KernelName))
def test_a_slightly_smaller_lead_can_be_overturned(name: KernelName) -> None:
    method = FusionMethod(kernel=name)
    best = least_safe_best(0.1, 1, method) - 0.02
    fused, _ = oracle.fuse(np.array([[best, 0.1, 0.9 - best], [0, 1, 0]]), method)
    assert fused[1] > fused[0]
