"""Scores a training run's checkpoints on held-out images, to check LeGAN's measures against."""

import functools
import os
from collections.abc import Sequence
from typing import Any

import torch

from gandensity.data.pixels import to_images
from gandensity.inference.noise import Noise
from gandensity.labels import parse_labels
from gandensity.models.loading import load_generator
from gandensity.reporting.training_page import write_report
from gandensity.reporting.training_summary import TrainingSummary
from gandensity.runs import training as files
from gandensity.runs.folder import claim, fingerprint
from gandensity.scoring.estimators import DEFAULT_BUDGET, require_noise
from gandensity.scoring.job import Progress
from gandensity.scoring.likelihood import log_likelihood


def score_checkpoints(
    folder: str | os.PathLike[str],
    images: Any,
    labels: Any = None,
    *,
    noise: Noise,
    budget: int | None = None,
    seed: int = 0,
    image_range: Sequence[float] | None = None,
    device: str | torch.device = "cpu",
    progress: Progress | None = None,
) -> TrainingSummary:
    """Runs `log_likelihood` for every checkpoint of a training run, under one noise model, and redraws its report.

    Each checkpoint's scores are saved as they come, and are never computed twice.
    """
    require_noise(noise)
    with claim(folder, files.KIND) as run:
        pixels = to_images(images, tuple(run.settings["image_shape"]), image_range)
        num_classes = run.settings["num_classes"]
        classes = parse_labels(labels, len(pixels), num_classes) if num_classes and labels is not None else None
        budget = DEFAULT_BUDGET if budget is None else budget
        settings = {"num_images": len(pixels), "noise": noise.name, **vars(noise), "budget": budget, "seed": seed}
        settings["data"] = fingerprint(pixels, classes)
        known = (entry for entry in files.read_held_out(run) if entry.settings == settings)
        scores = next(known, files.HeldOutScores(settings, {}, {}))
        missing = [step for step in files.checkpoint_steps(run) if step not in scores.bounds]

        def advance(index: int, done: float, total: float) -> None:
            if progress is not None:
                progress(index * total + done, len(missing) * total)

        for index, step in enumerate(missing):
            generator = load_generator(run.path / files.checkpoint_file(step), device=device)
            result = log_likelihood(
                generator,
                pixels,
                classes,
                noise=noise,
                budget=budget,
                seed=seed,
                progress=functools.partial(advance, index),
            )
            scores.bounds[step], scores.loose[step] = result.log_likelihood.tolist(), result.loose.tolist()
            files.write_held_out(run, scores)
        if scores.bounds and not missing:  # the report shows the scores last asked for
            files.write_held_out(run, scores)
        return write_report(run)
