"""Cuts (image, class) pairs into work units, and sets each up for an estimator."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gandensity.errors import InputError, require_integer
from gandensity.inference.noise import Noise
from gandensity.inference.numerics import full_precision, random_stream
from gandensity.inference.survey import ClassSurvey, Survey, survey_class
from gandensity.inference.target import Decoder, Meter, Target
from gandensity.models import acceleration
from gandensity.models.generator import Generator
from gandensity.models.isolation import own_autograd

Progress = Callable[[float, float], None]

UNIT_SIZE = 64
PAPER_BATCH_SIZE = 64

# Bounds the surveys held at once, each a bank of thousands of samples.
_CLASSES_PER_UNIT = 10


class Unit(NamedTuple):
    rows: Tensor  # which of the job's pairs
    target: Target
    survey: Survey | None
    rng: torch.Generator


@dataclass(frozen=True)
class Pairs:
    """The (image, class) pairs to evaluate, `per_image` in a row for each image."""

    image_index: Tensor
    labels: Tensor | None
    per_image: int

    @classmethod
    def of(cls, generator: Generator, labels: Any, count: int) -> "Pairs":
        """Each image with its label or, if it has none, with every class."""
        given = generator.parse_labels(labels, count)
        if given is not None or not generator.num_classes:
            return cls(torch.arange(count), given, 1)
        classes = generator.num_classes
        return cls(torch.arange(count).repeat_interleave(classes), torch.arange(classes).repeat(count), classes)

    def __len__(self) -> int:
        return len(self.image_index)

    def units(self) -> Iterator[Tensor]:
        """Rows class by class, so that each class is surveyed once and then forgotten."""
        labels = torch.zeros_like(self.image_index) if self.labels is None else self.labels
        order = labels.argsort(stable=True)
        sizes = labels[order].unique_consecutive(return_counts=True)[1]
        for group in order.split([int(part.sum()) for part in sizes.split(_CLASSES_PER_UNIT)]):
            yield from group.split(UNIT_SIZE)


class Job:
    """One call's generator, random numbers and count of evaluations."""

    def __init__(
        self,
        generator: Generator,
        noise: Noise,
        method: str,
        seed: int,
        batch_size: int | None,
        progress: Progress | None,
    ) -> None:
        self._noise, self._progress = noise, progress
        self._seed = require_integer("seed", seed, 0)
        self.device = generator.device
        self.setup_evaluations = 0.0
        self._done = self._total = 0.0
        if batch_size is not None:
            batch_size = require_integer("batch_size", batch_size, 1)
        exact = rough = generator.checked_network()
        if method == "paper":
            batch_size = batch_size or PAPER_BATCH_SIZE
        else:
            exact = acceleration.streamline(exact)
            rough = acceleration.roughen(exact, noise.tolerated_error)
            batch_size = batch_size or acceleration.batch_size(exact)
        self.decoder = Decoder(exact.pixels, rough.pixels, generator.latent_dim, batch_size)

    def rng(self, purpose: str, index: int = 0) -> torch.Generator:
        return random_stream(self._seed, purpose, index, self.device)

    def decode(self, coordinates: Tensor, labels: Tensor | None) -> Tensor:
        """Flat images (N, D), batch by batch."""
        batches = torch.arange(len(coordinates)).split(self.decoder.batch_size)
        with torch.no_grad():
            return torch.cat(
                [
                    self.decoder.exact(coordinates[rows], None if labels is None else labels[rows].to(self.device))
                    for rows in batches
                ]
            )

    def units(self, images: Tensor, pairs: Pairs, survey_size: int, evaluations: float) -> Iterator[Unit]:
        """The work units, for an estimator that expects to spend `evaluations` on each pair."""
        num_classes = 1 if pairs.labels is None else len(pairs.labels.unique())
        self._total = len(pairs) * evaluations + num_classes * survey_size
        surveys: dict[int | None, ClassSurvey] = {}
        for index, rows in enumerate(pairs.units()):
            labels = None if pairs.labels is None else pairs.labels[rows]
            survey = None
            if survey_size:
                counts: dict[int | None, int] = {None: len(rows)}
                if labels is not None:
                    counts = dict(zip(*(part.tolist() for part in labels.unique(return_counts=True)), strict=True))
                surveys = {label: surveys[label] for label in counts if label in surveys}
                surveys |= {label: self._survey(label, survey_size) for label in counts if label not in surveys}
                survey = Survey([surveys[label] for label in counts], list(counts.values()))
            pixels = images[pairs.image_index[rows]].flatten(1).to(self.device)
            labels = None if labels is None else labels.to(self.device)
            target = Target(self.decoder, self._noise, pixels, labels, Meter(self._advance))
            yield Unit(rows, target, survey, self.rng("unit", index))
        self._advance(self._total)

    def _survey(self, label: int | None, size: int) -> ClassSurvey:
        self.setup_evaluations += size
        return survey_class(
            self.decoder, self._noise, label, size, Meter(self._advance), self.rng("survey", label or 0)
        )

    def _advance(self, evaluations: float) -> None:
        self._done = min(self._done + evaluations, self._total)
        if self._progress is not None:
            self._progress(self._done, self._total)


@contextmanager
def running() -> Iterator[None]:
    """The autograd and precision settings of a job, whatever the caller's are."""
    with own_autograd(), full_precision():
        yield


def gather(results: Sequence[tuple[Tensor, Sequence[Tensor]]]) -> list[Tensor]:
    """Joins the units' (rows, fields) into one CPU tensor per field, in the order of the pairs."""
    rows, fields = zip(*results, strict=True)
    order = torch.cat(rows).argsort()
    return [torch.cat([part.cpu() for part in parts])[order] for parts in zip(*fields, strict=True)]


def require_generator(generator: object) -> None:
    if not isinstance(generator, Generator):
        raise InputError(
            f"Expected a gd.Generator, not a {type(generator).__name__}. "
            "Wrap a model as gd.Generator(model, latent_dim=...), or open a file with gd.load_generator."
        )
