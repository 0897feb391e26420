"""Our own checkpoint format: safetensors, with the architecture as JSON in its metadata."""

import json
from collections.abc import Mapping
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from gandensity.errors import InputError, describe, require_known_version
from gandensity.models.dcgan import Architecture, DCGenerator

FORMAT_VERSION = 1
_KEY = "gandensity"


def tensors_to_bytes(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save(
        {name: value.detach().cpu().contiguous() for name, value in tensors.items()}, metadata
    )


def generator_to_bytes(generator: DCGenerator) -> bytes:
    header = {"version": FORMAT_VERSION, "family": "dcgan", "architecture": vars(generator.architecture)}
    return tensors_to_bytes(generator.state_dict(), {_KEY: json.dumps(header)})


def read_saved(path: Path) -> DCGenerator | None:
    """The generator in a safetensors file, or None if the file is someone else's."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            if _KEY not in (file.metadata() or {}):
                return None
            header = json.loads(file.metadata()[_KEY])
            require_known_version(path, header["version"], FORMAT_VERSION)
            # Copied, so that nothing stays mapped to a file that training will replace.
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        fields = header["architecture"]
        with torch.device("meta"):  # a header alone cannot claim any memory
            generator = DCGenerator(Architecture(**fields | {"image_shape": tuple(fields["image_shape"])}))
        generator.load_state_dict(weights, assign=True)
    except InputError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged ({describe(error)}). Copy it again, or use another checkpoint.") from error
    return generator.eval()
