"""The scored stage: annealing between the fitted Gaussians and the posterior.

With q the equal mixture of K Gaussians qₖ, a chain of Gaussian k anneals along qₖ (p(x, z) / q)^β. The ends
of these K paths average to p(x, z), so the mean weight is unbiased for p(x), whether the Gaussians sit on
separate modes or on the same one.
"""

import torch
from torch import Tensor

from gandensity.inference.annealing import Annealed, FrozenSteps, anneal
from gandensity.inference.gaussians import Gaussians
from gandensity.inference.kernel import Kernel, Move, Potential, State, start_chains
from gandensity.inference.numerics import half_square, log_mean_exp, normal, take_chains, uniform
from gandensity.inference.target import Target

KERNEL = Kernel(leapfrog_steps=1, friction=0.5, exact_base=True)
START_DRAWS = 4
ACCEPTANCE = 0.82
MAX_STEP = 1.2
SCHEDULE_POWER = 1.3


class Bridge:
    """The potential Φ = log q - log p(x, z), for chains (N, K·C, d) in their own Gaussian's white coordinates."""

    def __init__(self, target: Target, mixture: Gaussians, own: Tensor | None = None) -> None:
        """`own` (N, K') says which Gaussian each group of chains belongs to; by default, one group each."""
        self._target, self._mixture = target, mixture
        self._own = mixture if own is None else mixture.take(own)
        self._log_volume = mixture.log_volume()[..., None]
        self._inverse = mixture.inverse() if mixture.mean.shape[1] > 1 else None

    def __call__(self, white: Tensor) -> tuple[Tensor, Tensor]:
        points = self.points(white)
        energy, gradient = self._target(points)
        offset, offset_gradient = self._offset(white, points)
        return energy + offset, self._pull_back(gradient + points) + offset_gradient

    def energy(self, state: State) -> Tensor:
        """-log p(x | z) at the chains' states, recovered from Φ without another evaluation."""
        return state.potential - self._offset(state.position, self.points(state.position))[0]

    def points(self, white: Tensor) -> Tensor:
        return (self._own.mean + self._own.stretch(self._grouped(white))).flatten(1, 2)

    def forward(self, chains: int, temperatures: int, step: Tensor, rng: torch.Generator) -> Annealed:
        """Anneals to the posterior, for `temperatures + START_DRAWS / 2` evaluations a chain.

        A chain that started where the generator overflows would have weight zero. So it starts from the first
        of several draws that does not, and its weight is multiplied by their share, which keeps it unbiased.
        """
        count, _, _, size = self._own.mean.shape
        draws = normal(rng, count, chains * START_DRAWS, size)
        alive = self._target.energy(self.points(draws)).isfinite().view(count, chains, START_DRAWS)
        first = alive.int().argmax(2) + START_DRAWS * torch.arange(chains, device=draws.device)
        state = start_chains(self, take_chains(draws, first), rng)
        run = anneal(self, state, _betas(temperatures), KERNEL, _steps(step), rng)
        return run._replace(log_weights=run.log_weights + alive.to(run.log_weights.dtype).mean(2).log())

    def reverse(self, points: Tensor, chains: int, temperatures: int, step: Tensor, rng: torch.Generator) -> Tensor:
        """Log-weights (N, chains) whose mean estimates 1 / p(x), from exact posterior draws `points` (N, 1, d)."""
        whitened, log_densities = self._components(self._mixture.inverse(), points)
        # Each chain picks its Gaussian with that Gaussian's share of q (the Gumbel trick).
        gumbel = -(-uniform(rng, len(points), log_densities.shape[1], chains).log()).log()
        own = (log_densities + gumbel).argmax(1)
        bridge = Bridge(self._target, self._mixture, own) if self._inverse is not None else self
        state = start_chains(bridge, take_chains(whitened[:, :, 0], own), rng)
        step = take_chains(step, own * (step.shape[1] // log_densities.shape[1]))
        return anneal(bridge, state, _betas(temperatures)[::-1], KERNEL, _steps(step), rng).log_weights

    def tune(self, chains: int, evaluations: int, rng: torch.Generator) -> Tensor:
        """Step sizes (N, chains, 1) for β = 1, one for each Gaussian, from a pilot that is then thrown away."""
        count, groups, _, size = self._own.mean.shape
        return tune_step(self, normal(rng, count, chains, size), evaluations, rng, groups=groups)

    def _offset(self, white: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """log q - log p(z), and the gradient of log q in white coordinates."""
        if self._inverse is None:
            return half_square(points) - half_square(white) - self._log_volume[:, 0], -white
        whitened, log_densities = self._components(self._inverse, points)
        shares = log_densities.softmax(1).to(points.dtype)[..., None]
        gradient = -self._pull_back((shares * self._inverse.pull_back(whitened)).sum(1))
        return half_square(points) + log_mean_exp(log_densities, 1), gradient

    def _components(self, inverse: Gaussians, points: Tensor) -> tuple[Tensor, Tensor]:
        whitened = inverse.stretch(points[:, None] - inverse.mean)
        return whitened, -half_square(whitened) - self._log_volume

    def _grouped(self, values: Tensor) -> Tensor:
        return values.unflatten(1, (self._own.mean.shape[1], -1))

    def _pull_back(self, gradient: Tensor) -> Tensor:
        return self._own.pull_back(self._grouped(gradient)).flatten(1, 2)


class _Pilot:
    """Robbins-Monro steering of the step toward ACCEPTANCE, shared within each group of chains."""

    def __init__(self, step: Tensor, groups: int, shape: Tensor | float) -> None:
        self.step, self._groups, self._shape, self._moves = step, groups, shape, 0

    def size(self, beta: float) -> Tensor:
        return self.step * self._shape

    def observe(self, move: Move) -> None:
        self._moves += 1
        grouped = move.probability.to(self.step.dtype).unflatten(1, (self._groups, -1))
        surplus = (grouped.mean(2, keepdim=True) - ACCEPTANCE).expand_as(grouped).reshape(self.step.shape)
        self.step = (self.step * (surplus * 2 / (3 + self._moves) ** 0.6).exp()).clamp_max(MAX_STEP)


def tune_step(
    potential: Potential,
    starts: Tensor,
    evaluations: int,
    rng: torch.Generator,
    *,
    groups: int = 1,
    shape: Tensor | float = 1.0,
) -> Tensor:
    """The multiple (N, C, 1) of `shape` that makes a good step at β = 1, for `evaluations` a chain."""
    pilot = _Pilot(torch.full_like(starts[..., :1], 0.3), groups, shape)
    anneal(potential, start_chains(potential, starts, rng), [1.0] * (evaluations + 1), KERNEL, pilot, rng)
    return pilot.step


def _betas(temperatures: int) -> list[float]:
    # Closer together near the Gaussian, whose tails reach where Φ is largest.
    return [(index / temperatures) ** SCHEDULE_POWER for index in range(temperatures + 1)]


def _steps(step: Tensor) -> FrozenSteps:
    # Only β Φ limits the step, so it can be longer near the Gaussian.
    return FrozenSteps(lambda beta: (step * (0.98 * beta + 0.02) ** -0.5).clamp_max(MAX_STEP))
