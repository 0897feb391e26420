"""The files of a training run. docs/formats.md describes them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from gandensity.models.saved import tensors_to_bytes
from gandensity.runs.folder import RunFolder

KIND = "training"
LATEST = "generator.safetensors"
_STATE = "state.safetensors"
_HELD_OUT = "held-out.json"


class Curves(NamedTuple):
    """One value per step."""

    discriminator_loss: list[float]
    generator_loss: list[float]
    wasserstein: list[float]
    real_log_likelihood: list[float]
    fake_log_likelihood: list[float]


@dataclass(frozen=True)
class Checkpoint:
    step: int
    curves: Curves  # since the checkpoint before
    real_embeddings: list[float]  # of the last few batches
    fake_embeddings: list[float]


@dataclass(frozen=True)
class HeldOutScores:
    """Checkpoints' bounds on one set of images, under one noise model and budget."""

    settings: dict[str, Any]
    bounds: dict[int, list[float]]
    loose: dict[int, list[bool]]


def checkpoint_file(step: int, suffix: str = "safetensors") -> str:
    return f"checkpoints/{step:06d}.{suffix}"


def write_checkpoint(
    run: RunFolder, checkpoint: Checkpoint, generator: bytes, samples: bytes, state: dict[str, Tensor]
) -> None:
    """The state goes last and lists the checkpoints, so one that was cut short counts for nothing."""
    steps = torch.tensor([*checkpoint_steps(run), checkpoint.step])
    run.write(checkpoint_file(checkpoint.step), generator)
    run.write(checkpoint_file(checkpoint.step, "png"), samples)
    run.write_json(checkpoint_file(checkpoint.step, "json"), vars(checkpoint) | {"curves": checkpoint.curves._asdict()})
    run.write(LATEST, generator)
    run.write(_STATE, tensors_to_bytes(state | {"checkpoints": steps}))


def checkpoint_steps(run: RunFolder) -> list[int]:
    if not (run.path / _STATE).exists():
        return []
    with run.reading(_STATE) as path, safetensors.safe_open(path, "pt") as file:
        return file.get_tensor("checkpoints").tolist()


def read_state(run: RunFolder) -> dict[str, Tensor]:
    with run.reading(_STATE) as path:
        return safetensors.torch.load(path.read_bytes())


def read_checkpoint(run: RunFolder, step: int) -> Checkpoint:
    fields = run.read_json(checkpoint_file(step, "json"))
    with run.reading(checkpoint_file(step, "json")):
        return Checkpoint(**fields | {"curves": Curves(**fields["curves"])})


def read_held_out(run: RunFolder) -> list[HeldOutScores]:
    """Every set of scores, with the one last asked for at the end."""
    entries = run.read_json(_HELD_OUT) if (run.path / _HELD_OUT).exists() else []
    with run.reading(_HELD_OUT):
        return [
            HeldOutScores(
                entry["settings"],
                *({int(step): row for step, row in entry[key].items()} for key in ("bounds", "loose")),
            )
            for entry in entries
        ]


def write_held_out(run: RunFolder, scores: HeldOutScores) -> None:
    others = [entry for entry in read_held_out(run) if entry.settings != scores.settings]
    run.write_json(_HELD_OUT, [vars(entry) for entry in (*others, scores)])
