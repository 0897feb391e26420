"""What probability does my GAN give this image, and can I trust that number?"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gandensity.data.reading import ImageSet as ImageSet
    from gandensity.data.reading import load_images as load_images
    from gandensity.errors import InputError as InputError
    from gandensity.inference.noise import Bernoulli as Bernoulli
    from gandensity.inference.noise import Gaussian as Gaussian
    from gandensity.inference.noise import Laplace as Laplace
    from gandensity.inference.noise import MaxNorm as MaxNorm
    from gandensity.inference.noise import Noise as Noise
    from gandensity.models.generator import Generator as Generator
    from gandensity.models.loading import load_generator as load_generator
    from gandensity.models.priors import Uniform as Uniform
    from gandensity.reporting.training_summary import TrainingSummary as TrainingSummary
    from gandensity.scoring.certification import Certificate as Certificate
    from gandensity.scoring.certification import certify as certify
    from gandensity.scoring.inversion import Inversion as Inversion
    from gandensity.scoring.inversion import fit_noise as fit_noise
    from gandensity.scoring.inversion import invert as invert
    from gandensity.scoring.likelihood import Likelihood as Likelihood
    from gandensity.scoring.likelihood import log_likelihood as log_likelihood
    from gandensity.training.callback import LeGANCallback as LeGANCallback
    from gandensity.training.clipping import clip_weights as clip_weights
    from gandensity.training.distributions import RunningGaussian as RunningGaussian
    from gandensity.training.measures import LeGAN as LeGAN
    from gandensity.training.measures import legan as legan
    from gandensity.training.metric import LeGANMetric as LeGANMetric
    from gandensity.training.monitor import LeGANMonitor as LeGANMonitor
    from gandensity.training.recipe import Recipe as Recipe
    from gandensity.workflows.held_out import score_checkpoints as score_checkpoints
    from gandensity.workflows.training import DivergenceError as DivergenceError
    from gandensity.workflows.training import train as train
    from gandensity.workflows.training import training_report as training_report

__version__ = "0.1.0"

# Imported on first use, so that the command line's help does not wait for PyTorch.
_PUBLIC = {
    "data.reading": ("ImageSet", "load_images"),
    "errors": ("InputError",),
    "inference.noise": ("Bernoulli", "Gaussian", "Laplace", "MaxNorm", "Noise"),
    "models.generator": ("Generator",),
    "models.loading": ("load_generator",),
    "models.priors": ("Uniform",),
    "scoring.certification": ("Certificate", "certify"),
    "scoring.inversion": ("Inversion", "fit_noise", "invert"),
    "scoring.likelihood": ("Likelihood", "log_likelihood"),
    "reporting.training_summary": ("TrainingSummary",),
    "training.callback": ("LeGANCallback",),
    "training.clipping": ("clip_weights",),
    "training.distributions": ("RunningGaussian",),
    "training.measures": ("LeGAN", "legan"),
    "training.metric": ("LeGANMetric",),
    "training.monitor": ("LeGANMonitor",),
    "training.recipe": ("Recipe",),
    "workflows.held_out": ("score_checkpoints",),
    "workflows.training": ("DivergenceError", "train", "training_report"),
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}

# Without the names that need an extra, so that `import *` and help() work in any install.
__all__ = sorted(_HOMES.keys() - {"LeGANCallback", "LeGANMetric"})


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
