"""The public wrapper around a user's generator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gandensity.errors import InputError, describe, require_integer
from gandensity.labels import parse_labels
from gandensity.models.isolation import Model, own_autograd, owner_of, tensors_of
from gandensity.models.network import Declaration, LabelFormat, Network, connect
from gandensity.models.priors import Prior, parse_prior
from gandensity.models.probe import probe
from gandensity.ranges import parse_range

# The estimator keeps a dense d × d matrix per image. Published GANs have at most 512 latents.
MAX_LATENT_DIM = 4096


class Generator:
    """A deterministic, differentiable map from latents to images, with a prior on the latents.

    The model is run in eval mode and is never changed. Later changes to its weights are followed.
    An argument left as None is read from the model's attribute of the same name, if it has one.

    Args:
        model: A module or function, called as `model(z)` or `model(z, labels)`. Whether z is shaped
            (N, d) or (N, d, 1, 1), and its precision, are found by trying.
        latent_dim: d.
        num_classes: 0, the default, if the model is unconditional.
        output_range: The outputs that mean black and white. The default is (0, 1).
        prior: "normal" (the default), "uniform" (on [-1, 1]) or `gd.Uniform(low, high)`.
        label_format: "index" or "one_hot". The default is the first that works.
        image_shape: (C, H, W), for a model that returns flat vectors.
        device: Where to run. The default is where the model's weights are.

    Raises:
        InputError: If the model is random, depends on its batch mates, has no gradient, or
            contradicts `output_range`.

    Example:
        >>> import torch, gandensity as gd
        >>> module = torch.nn.Sequential(torch.nn.ConvTranspose2d(4, 3, 8), torch.nn.Tanh())
        >>> generator = gd.Generator(module, latent_dim=4, output_range=(-1, 1))
        >>> generator(torch.zeros(2, 4)).shape
        torch.Size([2, 3, 8, 8])
    """

    def __init__(
        self,
        model: Model,
        latent_dim: int | None = None,
        num_classes: int | None = None,
        output_range: Sequence[float] | None = None,
        *,
        prior: str | Prior | None = None,
        label_format: LabelFormat | None = None,
        image_shape: Sequence[int] | None = None,
        device: str | torch.device | None = None,
    ) -> None:
        if not callable(model):
            raise InputError(
                f"A generator must be a module or a function, not a {type(model).__name__}. "
                "Open files with gd.load_generator, and load a state dict into its module first."
            )

        def setting(name: str, given: Any, default: Any = None) -> Any:
            candidates = (given, getattr(model, name, None), getattr(owner_of(model), name, None), default)
            return next((value for value in candidates if value is not None), None)

        if setting("latent_dim", latent_dim) is None:
            raise InputError("The size of z is unknown. Pass latent_dim (--latent-dim on the command line).")
        label_format, image_shape = setting("label_format", label_format), setting("image_shape", image_shape)
        if label_format not in (None, "index", "one_hot"):
            raise InputError(f"label_format must be 'index' or 'one_hot', not {label_format!r}.")
        if image_shape is not None and len(image_shape) != 3:
            raise InputError(f"image_shape must be (channels, height, width), not {image_shape!r}.")
        self._model = model
        declared = Declaration(
            latent_dim=require_integer("latent_dim", setting("latent_dim", latent_dim), 1, MAX_LATENT_DIM),
            num_classes=require_integer("num_classes", setting("num_classes", num_classes, 0), 0),
            output_range=parse_range("output_range", setting("output_range", output_range, (0, 1))),
            prior=parse_prior(setting("prior", prior, "normal")),
            device=_own_device(model) if device is None else resolve_device(device),
            label_format=label_format,
            image_shape=None if image_shape is None else tuple(image_shape),
        )
        self._declared = declared
        self.latent_dim, self.num_classes, self.prior = declared.latent_dim, declared.num_classes, declared.prior
        self.output_range, self.device = declared.output_range, declared.device
        self.image_shape = self.checked_network().image_shape

    def checked_network(self) -> Network:
        """The model as it is now, probed. Every job starts from this."""
        # A random model is refused, but must not have advanced the user's random numbers by then.
        with own_autograd(), torch.random.fork_rng(devices=[]):
            self._connect()
            probe(self._network)
        return self._network

    def __call__(self, latents: Tensor, labels: Any = None) -> Tensor:
        """Images (N, C, H, W), mapped but not clipped to [0, 1], and differentiable in `latents` (N, d)."""
        if latents.shape[1:] not in ((self.latent_dim,), (self.latent_dim, 1, 1)):
            raise InputError(f"Latents must be shaped (N, {self.latent_dim}), not {tuple(latents.shape)}.")
        if self.num_classes and labels is None:
            raise InputError(f"This generator has {self.num_classes} classes. Pass labels as well as latents.")
        indices = self.parse_labels(labels, len(latents))
        if self._weight_stamps() != self._stamps:
            with own_autograd():
                self._connect()
        return self._network(latents.flatten(1).to(self.device), None if indices is None else indices.to(self.device))

    def replace(self, **settings: Any) -> "Generator":
        """The same model under other constructor arguments, such as `device`. A None changes nothing."""
        changed = {name: value for name, value in settings.items() if value is not None}
        return Generator(self._model, **(vars(self._declared) | changed))

    def sample_latents(self, count: int, seed: int = 0) -> Tensor:
        """Draws (count, d) latents from the prior."""
        rng = torch.Generator().manual_seed(seed)
        return self.prior.from_normal(torch.randn(count, self.latent_dim, generator=rng)).to(self.device)

    def parse_labels(self, labels: Any, count: int) -> Tensor | None:
        """Class indices (count,) on the CPU, from one label, one per image, or one-hot rows.

        None if there are none, or if the generator is unconditional.
        """
        if labels is None or not self.num_classes:
            return None
        return parse_labels(labels, count, self.num_classes)

    def __repr__(self) -> str:
        return (
            f"Generator(latent_dim={self.latent_dim}, num_classes={self.num_classes}, "
            f"image_shape={self.image_shape}, prior={self.prior}, device={self.device})"
        )

    def _connect(self) -> None:
        self._network = connect(self._model, self._declared)
        self._stamps = self._weight_stamps()

    def _weight_stamps(self) -> list[tuple[int, int]]:
        owner = owner_of(self._model)
        tensors = () if owner is None else tensors_of(owner)
        return [(tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version) for tensor in tensors]


def _own_device(model: Model) -> torch.device:
    owner = owner_of(model)
    weight = None if owner is None else next(tensors_of(owner), None)
    return torch.device("cpu") if weight is None else weight.device


def resolve_device(requested: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=requested).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {str(requested)!r} is not available ({describe(error)}). Use cpu, or a cuda or mps device "
            "that this build of PyTorch supports."
        ) from error
