"""A whole training run: checkpoints, resuming, and the report."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from gandensity.data.grids import grid_as_png
from gandensity.data.pixels import to_images
from gandensity.errors import InputError
from gandensity.extras import needing_extra
from gandensity.inference.numerics import normal, random_stream
from gandensity.labels import parse_labels
from gandensity.models.dcgan import MAX_CLASSES, Architecture, DCGenerator
from gandensity.models.generator import resolve_device
from gandensity.models.isolation import in_eval_mode, own_autograd
from gandensity.models.saved import generator_to_bytes
from gandensity.reporting.training_page import write_report
from gandensity.reporting.training_summary import TrainingSummary
from gandensity.runs import training as files
from gandensity.runs.folder import RunFolder, claim, fingerprint
from gandensity.scoring.job import Progress
from gandensity.training.measures import log_likelihoods, pair_of_embeddings
from gandensity.training.monitor import LeGANMonitor
from gandensity.training.recipe import Recipe
from gandensity.training.trainer import Step, Trainer

_DIVERGED_LOSS = 1e6
_HISTOGRAM_BATCHES = 8
_TENSORBOARD_EVERY = 10
_SAMPLE_SIDE = 6
_LARGEST_SAMPLE = 128


class DivergenceError(InputError):
    """The training blew up. The folder keeps its last good checkpoint."""


def train(
    images: Any,
    labels: Any = None,
    *,
    out: str | os.PathLike[str],
    recipe: Recipe | None = None,
    image_range: Sequence[float] | None = None,
    device: str | torch.device = "cpu",
    tensorboard: bool = False,
    progress: Progress | None = None,
) -> TrainingSummary:
    """Trains a GAN as the LeGAN paper does, and writes its checkpoints and report to the folder `out`.

    The same call resumes from the last checkpoint, and one with more steps carries on.

    Args:
        images: A tensor or array, as for `log_likelihood`. The networks are built for their size.
        labels: One class for each image. Only a conditional recipe uses them.
        recipe: By default the paper's. `Recipe.quick()` suits a CPU.
        tensorboard: Also log the curves to `out`/tensorboard.
        progress: Called with the steps done in this call, and the number that it has to do.

    Raises:
        DivergenceError: If a loss passes a million or a weight stops being finite.
    """
    recipe = Recipe() if recipe is None else recipe
    if not isinstance(recipe, Recipe):
        raise InputError(f"recipe must be a gd.Recipe, such as gd.Recipe.quick(), not {recipe!r}.")
    if recipe.conditional and labels is None:
        raise InputError("A conditional generator needs labels: class folders, or a 'labels' array in the .npz file.")
    with own_autograd(), ExitStack() as stack:
        pixels = to_images(images, image_range=image_range)
        classes = parse_labels(labels, len(pixels), MAX_CLASSES) if recipe.conditional else None
        num_classes = 0 if classes is None else int(classes.max()) + 1
        architecture = Architecture(tuple(pixels.shape[1:]), recipe.latent_dim, num_classes, recipe.width)
        trainer = Trainer(architecture, recipe, pixels, classes, resolve_device(device))
        if tensorboard:
            with needing_extra("tensorboard"):
                from torch.utils.tensorboard import SummaryWriter

        settings = vars(recipe) | vars(architecture) | {"num_images": len(pixels), "data": fingerprint(pixels, classes)}
        del settings["steps"]  # no step depends on how many follow it, so a run can be extended
        run = stack.enter_context(claim(out, files.KIND, settings))
        if files.checkpoint_steps(run):
            trainer.restore(files.read_state(run))
        steps = _steps(trainer, recipe.steps, progress)
        if tensorboard:
            # Purges what a killed run logged after its last checkpoint.
            writer = SummaryWriter(str(run.path / "tensorboard"), purge_step=trainer.steps_done + 1)
            steps = _logged(steps, trainer, stack.enter_context(writer))
        _record(run, trainer, recipe, steps)
        return write_report(run)


def training_report(folder: str | os.PathLike[str]) -> TrainingSummary:
    """Redraws a training run's report from its folder alone. The run may still be going."""
    return write_report(RunFolder(folder, files.KIND))


def _steps(trainer: Trainer, last: int, progress: Progress | None) -> Iterator[Step]:
    count = last - trainer.steps_done
    for done in range(1, count + 1):
        yield trainer.step()
        if progress is not None:
            progress(done, count)


def _logged(steps: Iterator[Step], trainer: Trainer, writer: Any) -> Iterator[Step]:
    monitor = LeGANMonitor(_TENSORBOARD_EVERY, writer=writer)
    for step in steps:
        if monitor.update(step.real, step.fake, trainer.steps_done):
            writer.add_scalar("loss/discriminator", step.discriminator_loss, trainer.steps_done)
            writer.add_scalar("loss/generator", step.generator_loss, trainer.steps_done)
        yield step


def _record(run: RunFolder, trainer: Trainer, recipe: Recipe, steps: Iterator[Step]) -> None:
    rows: list[list[float]] = []
    recent: deque[tuple[Tensor, Tensor]] = deque(maxlen=_HISTOGRAM_BATCHES)
    for step in steps:
        losses = [step.discriminator_loss.item(), step.generator_loss.item()]
        if not all(abs(loss) < _DIVERGED_LOSS for loss in losses):
            raise _divergence(run, trainer, "the losses were {:.3g} and {:.3g}".format(*losses))
        real, fake = pair_of_embeddings(step.real, step.fake)
        rows.append([*losses, (real.mean() - fake.mean()).item(), *log_likelihoods(real, fake).tolist()])
        recent.append((real, fake))
        if trainer.steps_done % recipe.checkpoint_every and trainer.steps_done < recipe.steps:
            continue
        state, samples = trainer.state(), _samples(trainer.saved_generator)
        if not all(tensor.isfinite().all() for tensor in (samples, *state.values())):
            raise _divergence(run, trainer, "the weights or samples were no longer finite")
        embeddings = (torch.cat(part).flatten().tolist() for part in zip(*recent, strict=True))
        checkpoint = files.Checkpoint(
            trainer.steps_done, files.Curves(*map(list, zip(*rows, strict=True))), *embeddings
        )
        generator = generator_to_bytes(trainer.saved_generator)
        files.write_checkpoint(run, checkpoint, generator, grid_as_png(samples, _SAMPLE_SIDE), state)
        rows.clear()
        recent.clear()


def _samples(generator: DCGenerator) -> Tensor:
    """The same latents every time, with one class to a row, shrunk if they would bloat the page."""
    device, count = generator.entry.weight.device, _SAMPLE_SIDE**2
    latents = normal(random_stream(0, "samples"), count, generator.latent_dim).to(device)
    classes = torch.linspace(0, generator.num_classes - 1, _SAMPLE_SIDE).round().long().repeat_interleave(_SAMPLE_SIDE)
    with torch.no_grad(), in_eval_mode(generator.modules()):
        samples = generator(latents, classes.to(device) if generator.num_classes else None)
    return torch.nn.functional.avg_pool2d(samples, math.ceil(max(samples.shape[2:]) / _LARGEST_SAMPLE))


def _divergence(run: RunFolder, trainer: Trainer, symptom: str) -> DivergenceError:
    kept = "No checkpoint had been reached."
    if files.checkpoint_steps(run):
        summary = write_report(run)
        kept = f"The last good checkpoint is {summary.checkpoints[-1].path}, and {summary.report} shows the run so far."
    return DivergenceError(
        f"Training diverged at step {trainer.steps_done}: {symptom}. {kept} "
        "Start a new folder with a lower learning rate, or with clipping on."
    )
