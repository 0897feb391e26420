"""Shares a budget of evaluations among the default method's stages."""

import math
from dataclasses import dataclass

from gandensity.inference.bridge import START_DRAWS

MIN_BUDGET = 200

SEARCH_SHARE = 0.55
# Of what the search leaves.
FIT_SHARE = 0.5
# The search's chains and their length both grow as the root of the budget.
CHAIN_RATE = 0.12
MIN_DRAWS = 8


@dataclass(frozen=True)
class Plan:
    search_chains: int
    search_steps: int
    components: int
    fit_rounds: int
    fit_draws: int
    jacobian: bool
    bridge_chains: int
    pilot_steps: int
    temperatures: int


def make_plan(budget: int, latent_dim: int, rank: int) -> Plan:
    """A plan that spends at most `budget` per image, for Gaussians with `rank` full dimensions."""
    searching = SEARCH_SHARE * budget
    # Chains need more steps in more dimensions.
    search_chains = max(2, round(CHAIN_RATE * math.sqrt(searching * max(1.0, 32 / latent_dim))))
    search_steps = int(searching / search_chains)
    remaining = budget - search_chains * search_steps

    # Further Gaussians are worth having once the first has all the draws that it can use.
    components = max(1, min(8, search_chains, int(remaining / (48 * max(rank, 4)))))
    fitting = min(FIT_SHARE * remaining / components, 64 + 12 * rank)
    jacobian_cost = (rank + 1) / 2
    # It must leave the draws a fair share, or twenty rounds.
    jacobian = fitting - jacobian_cost >= min(0.4 * fitting + 24, 20 * MIN_DRAWS)
    fitting -= jacobian * jacobian_cost
    fit_draws = max(MIN_DRAWS, min(int(fitting / 40), 32))
    fit_rounds = int(fitting / fit_draws)
    remaining -= math.ceil(components * (fit_rounds * fit_draws + jacobian * jacobian_cost))

    bridge_chains = max(2, components)
    per_chain = int(remaining / bridge_chains - START_DRAWS / 2)
    pilot_steps = max(5, min(per_chain // 10, 60))
    return Plan(
        search_chains, search_steps, components, fit_rounds, fit_draws, jacobian, bridge_chains, pilot_steps,
        temperatures=per_chain - pilot_steps,
    )  # fmt: skip
