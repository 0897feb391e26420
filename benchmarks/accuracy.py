"""The default estimator's error on models with exact answers: python -m benchmarks.accuracy"""

from torch import Tensor

import gandensity as gd
from benchmarks.exact_models import NOISES, Curved, Linear, quadrature, simulate
from gandensity.scoring.summary import Mean

NUM_IMAGES = 32


def report(name: str, errors: Tensor) -> None:
    print(f"| {name} | {Mean.of(errors.abs()):.3f} | {errors.abs().max():.2f} |", flush=True)


def main() -> None:
    print("| Model | Mean absolute error | Largest |\n|---|---|---|")
    noise = gd.Gaussian(0.005)
    for latent_dim, side in ((32, 12), (128, 24), (512, 32)):
        model = Linear(latent_dim, side)
        generator = gd.Generator(model)
        images = simulate(generator, noise, NUM_IMAGES)
        result = gd.log_likelihood(generator, images, noise=noise, budget=2000, check_range=False)
        report(f"linear, {latent_dim} latents", result.log_likelihood - model.exact(images, noise.sigma))
    for mirrored in (False, True):
        generator = gd.Generator(Curved(mirrored))
        for noise in NOISES:
            images = simulate(generator, noise, NUM_IMAGES)
            result = gd.log_likelihood(generator, images, noise=noise, budget=4000, check_range=False)
            name = f"2-d{', two equal modes' * mirrored}, {noise.name}"
            report(name, result.log_likelihood - quadrature(generator, noise, images))


if __name__ == "__main__":
    main()
