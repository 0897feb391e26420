"""The settings of a training run."""

from dataclasses import dataclass
from typing import Any

from gandensity.errors import InputError, require_choice, require_integer, require_number
from gandensity.models.dcgan import MAX_WIDTH
from gandensity.models.generator import MAX_LATENT_DIM

_CHOICES = {"loss": ("gan", "lsgan", "wgan"), "optimizer": ("adam", "rmsprop"), "precision": ("auto", "float32")}
_INTEGERS = {
    "steps": (1, 10**8),
    "discriminator_updates": (1, 100),
    "batch_size": (2, 16_384),
    "width": (1, MAX_WIDTH),
    "latent_dim": (1, MAX_LATENT_DIM),
    "checkpoint_every": (1, 10**8),
    "seed": (0, 2**63 - 1),
}
_NUMBERS = {"learning_rate": (1e-12, 1e6), "l2_penalty": (0, 1e6), "averaging": (0, 0.99999)}


@dataclass(frozen=True)
class Recipe:
    """How to train. The defaults are the LeGAN paper's, wherever it states one.

    Attributes:
        loss: "gan" (equations 1 and 2), "lsgan" (3 and 4) or "wgan".
        steps: Generator updates.
        discriminator_updates: For each generator update.
        clip: The limit on the discriminator's weights, or None for no clipping.
        l2_penalty: λ in ½λ‖w‖², on the discriminator's kernels.
        optimizer: "adam" or "rmsprop".
        width: Channels next to the image. They double with each halving of its size, up to eightfold.
        conditional: Give both networks the class label.
        averaging: The decay of a moving average of the generator's weights, which is then what is saved; or 0.
        checkpoint_every: Steps between checkpoints.
        precision: "auto" convolves in bfloat16 where the hardware has it. The weights are always float32.
    """

    loss: str = "gan"
    steps: int = 5000
    discriminator_updates: int = 5
    batch_size: int = 128
    clip: float | None = 0.02
    l2_penalty: float = 1e-4
    optimizer: str = "adam"
    learning_rate: float = 1e-4
    width: int = 64
    latent_dim: int = 100
    conditional: bool = False
    averaging: float = 0.0
    checkpoint_every: int = 250
    precision: str = "auto"
    seed: int = 0

    def __post_init__(self) -> None:
        checked: dict[str, Any] = {name: require_choice(name, getattr(self, name), of) for name, of in _CHOICES.items()}
        checked |= {name: require_integer(name, getattr(self, name), *ends) for name, ends in _INTEGERS.items()}
        checked |= {name: require_number(name, getattr(self, name), *ends) for name, ends in _NUMBERS.items()}
        checked["clip"] = None if self.clip is None else require_number("clip", self.clip, 1e-9, 1e9)
        if not isinstance(self.conditional, bool):
            raise InputError(f"conditional must be True or False, not {self.conditional!r}.")
        for name, value in checked.items():
            object.__setattr__(self, name, value)

    @classmethod
    def quick(cls, **changes: Any) -> "Recipe":
        """Good samples in minutes on a CPU: narrower, unclipped, and one discriminator update per step."""
        preset: dict[str, Any] = {
            "steps": 4000, "discriminator_updates": 1, "batch_size": 64, "clip": None, "l2_penalty": 0.0,
            "learning_rate": 5e-4, "width": 32, "latent_dim": 64, "averaging": 0.99, "checkpoint_every": 500,
        }  # fmt: skip
        if changes.get("loss") == "wgan":  # its critic must be bounded and kept ahead of the generator
            preset |= {"clip": cls.clip, "discriminator_updates": cls.discriminator_updates}
        return cls(**preset | changes)
