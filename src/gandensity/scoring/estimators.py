"""Turns the settings that `log_likelihood` and `certify` share into an estimator."""

from gandensity.errors import InputError, require_integer
from gandensity.inference.estimate import Estimator
from gandensity.inference.fast import FastEstimator
from gandensity.inference.noise import Noise
from gandensity.inference.paper import PaperEstimator
from gandensity.inference.plan import MIN_BUDGET
from gandensity.scoring.job import require_method

# Clearly tighter than the paper's protocol on every benchmarked model, in under a tenth of its time.
DEFAULT_BUDGET = 2500
MAX_BUDGET = 100_000_000


def choose_estimator(latent_dim: int, method: str, budget: int | None, **protocol: int | None) -> Estimator:
    """A setting that the method would ignore is refused."""
    require_method(method)
    given = {name: require_integer(name, value, 1, MAX_BUDGET) for name, value in protocol.items() if value is not None}
    if method == "paper":
        if budget is not None:
            raise InputError("The paper's method has no budget. Set its steps, chains or leapfrog_steps instead.")
        return PaperEstimator(**given)
    if given:
        raise InputError(f"Only method='paper' takes {' and '.join(given)}. The default method has one dial, budget.")
    budget = DEFAULT_BUDGET if budget is None else budget
    return FastEstimator(require_integer("budget", budget, MIN_BUDGET, MAX_BUDGET), latent_dim)


def require_noise(noise: object) -> None:
    if not isinstance(noise, Noise):
        raise InputError(
            f"noise must be a noise model such as gd.Gaussian(sigma=0.1), not {noise!r}. gd.fit_noise fits one."
        )
