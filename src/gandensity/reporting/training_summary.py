"""What a training run shows: the measures at each checkpoint, and whether they would pick a good one."""

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gandensity.errors import InputError
from gandensity.evaluation.correlation import Correlation
from gandensity.runs import training as files
from gandensity.runs.folder import RunFolder
from gandensity.scoring.summary import Mean
from gandensity.training.measures import LeGAN, average

# A checkpoint's measures average the steps just before it: this many, or all since the checkpoint before.
WINDOW = 50

MEASURE_NAMES = {"difference": "Likelihood difference", "ratio": "Likelihood ratio"}
SERIES_NAMES = {"step": "Training step", "wasserstein": "Wasserstein estimate", "held_out": "Held-out log p(x)"}
RULE_NAMES = {
    "held_out": "Highest held-out log p(x)",
    "difference": "Smallest difference",
    "ratio": "Highest ratio",
    "last": "Last checkpoint",
}


class CheckpointSummary(NamedTuple):
    step: int
    path: Path
    legan: LeGAN
    wasserstein: Mean  # the mean real embedding less the mean fake one
    held_out: Mean | None  # of the images' lower bounds, in nats
    held_out_less_best: Mean | None  # image by image, so that its error leaves out how images differ
    loose: int | None


@dataclass(frozen=True, repr=False)
class TrainingSummary:
    """A training run, as its folder stands.

    Attributes:
        generator: The latest checkpoint, for `load_generator`.
        report: The HTML page.
        settings: The recipe, and what it was trained on.
        checkpoints: Each one's step, path, LeGAN measures, Wasserstein estimate and held-out score.
        held_out: The held-out scores' settings, or None if there are none.
        correlations: Over the checkpoints, as in `correlations["ratio"]["held_out"]`.
        picks: The step that each rule would choose.
    """

    generator: Path
    report: Path
    settings: dict[str, Any]
    checkpoints: list[CheckpointSummary]
    held_out: dict[str, Any] | None
    correlations: dict[str, dict[str, Correlation]]
    picks: dict[str, int]

    def at(self, step: int) -> CheckpointSummary:
        return next(checkpoint for checkpoint in self.checkpoints if checkpoint.step == step)

    def __repr__(self) -> str:
        return f"TrainingSummary(step {self.checkpoints[-1].step}: {self.checkpoints[-1].legan}; see {self.report})"


def read_checkpoints(run: RunFolder) -> list[files.Checkpoint]:
    steps = files.checkpoint_steps(run)
    if not steps:
        raise InputError(f"{run.path} has no checkpoint yet. Run its training first.")
    return [files.read_checkpoint(run, step) for step in steps]


def summarise(run: RunFolder, checkpoints: list[files.Checkpoint]) -> TrainingSummary:
    scores = next(reversed(files.read_held_out(run)), files.HeldOutScores({}, {}, {}))
    bounds = {step: torch.tensor(values, dtype=torch.float64) for step, values in scores.bounds.items()}
    best = max(bounds, key=lambda step: bounds[step].mean().item(), default=0)
    rows = []
    for checkpoint in checkpoints:
        step, curves = checkpoint.step, checkpoint.curves
        held_out, less_best, loose = None, None, None
        if step in bounds:
            held_out, less_best = Mean.of(bounds[step]), Mean.of(bounds[step] - bounds[best])
            loose = sum(scores.loose[step])
        wasserstein = Mean.of(torch.tensor(curves.wasserstein[-WINDOW:]))
        measures = average(log_likelihood_pairs(curves)[-WINDOW:])
        path = run.path / files.checkpoint_file(step)
        rows.append(CheckpointSummary(step, path, measures, wasserstein, held_out, less_best, loose))

    # The ratio is ranked by its logarithm, which does not underflow.
    measured = {
        "difference": {row.step: row.legan.difference for row in rows},
        "ratio": {row.step: row.legan.log_ratio for row in rows},
    }
    series: dict[str, dict[int, float]] = {
        "step": {row.step: row.step for row in rows},
        "wasserstein": {row.step: row.wasserstein.value for row in rows},
    }
    picks = {
        "difference": min(rows, key=lambda row: row.legan.difference).step,
        "ratio": max(rows, key=lambda row: row.legan.log_ratio).step,
        "last": rows[-1].step,
    }
    if bounds:
        series["held_out"] = {row.step: row.held_out.value for row in rows if row.held_out is not None}
        picks = {"held_out": best} | picks
    correlations = {
        name: {
            key: Correlation.of([values[step] for step in other], list(other.values())) for key, other in series.items()
        }
        for name, values in measured.items()
    }
    return TrainingSummary(
        run.path / files.LATEST,
        run.path / "report.html",
        run.settings,
        rows,
        scores.settings or None,
        correlations,
        picks,
    )


def log_likelihood_pairs(curves: files.Curves) -> torch.Tensor:
    return torch.tensor([curves.real_log_likelihood, curves.fake_log_likelihood], dtype=torch.float64).T


def joined_curves(checkpoints: list[files.Checkpoint]) -> files.Curves:
    parts = zip(*(checkpoint.curves for checkpoint in checkpoints), strict=True)
    return files.Curves(*(list(itertools.chain(*part)) for part in parts))
