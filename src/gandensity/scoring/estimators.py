"""Checks the settings that `log_likelihood`, `certify` and `invert` share, and chooses an estimator."""

from gandensity.errors import InputError, require_choice, require_integer
from gandensity.inference.estimate import Estimator
from gandensity.inference.fast import FastEstimator
from gandensity.inference.noise import Noise
from gandensity.inference.paper import PaperEstimator
from gandensity.inference.plan import MIN_BUDGET

# Clearly tighter than the paper's protocol on every benchmarked model, in under a tenth of its time.
DEFAULT_BUDGET = 2500
MAX_BUDGET = 100_000_000


def choose_estimator(latent_dim: int, method: str, budget: int | None, **protocol: int | None) -> Estimator:
    settings = method_settings(method, budget, DEFAULT_BUDGET, **protocol)
    return PaperEstimator(**settings) if method == "paper" else FastEstimator(settings["budget"], latent_dim)


def method_settings(method: str, budget: int | None, default_budget: int, **protocol: int | None) -> dict[str, int]:
    """The paper method's stated settings, or the default method's budget. One that would be ignored is refused."""
    require_choice("method", method, ("fast", "paper"))
    given = {name: require_integer(name, value, 1, MAX_BUDGET) for name, value in protocol.items() if value is not None}
    if method == "paper":
        if budget is not None:
            choices = " or ".join(", ".join(protocol).rsplit(", ", 1))
            raise InputError(f"The paper's method has no budget. Set its {choices} instead.")
        return given
    if given:
        raise InputError(f"Only method='paper' takes {' and '.join(given)}. The default method has one dial, budget.")
    return {"budget": require_integer("budget", default_budget if budget is None else budget, MIN_BUDGET, MAX_BUDGET)}


def require_noise(noise: object) -> None:
    if not isinstance(noise, Noise):
        raise InputError(
            f"noise must be a noise model such as gd.Gaussian(sigma=0.1), not {noise!r}. gd.fit_noise fits one."
        )
