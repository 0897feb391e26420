import json
import pickle
import sys
import zipfile

import pytest
import torch
from support import NOISE, ConvNet, Payload, Shifted
from torch import nn

import gandensity as gd


class Styled(nn.Module):
    """Operators of the kinds that a StyleGAN uses, with one-hot labels and a plain tensor attribute."""

    def __init__(self):
        super().__init__()
        self.mapping, self.conv, self.gain = nn.Linear(7, 8), nn.Conv2d(4, 3, 3), torch.tensor(0.7)
        self.constant = nn.Parameter(torch.randn(1, 4, 3, 3))

    def forward(self, z, labels):
        z = z * (z.square().mean(1, keepdim=True) + 1e-8).rsqrt()
        scale, shift = nn.functional.gelu(self.mapping(torch.cat([z, labels], 1)))[:, :, None, None].chunk(2, 1)
        features = self.constant.expand(z.shape[0], -1, -1, -1) * scale + shift + torch.ones(1, device=z.device)
        features = nn.functional.interpolate(nn.functional.instance_norm(features) + shift, scale_factor=2)
        return (self.gain * self.conv(nn.functional.pad(features, (1, 1, 1, 1), mode="reflect"))).sigmoid()


def export(module, inputs, path, dynamic=True):
    shapes = [{0: torch.export.Dim.DYNAMIC} for _ in inputs] if dynamic else None
    torch.export.save(torch.export.export(module.eval(), inputs, dynamic_shapes=shapes), path)
    return path


@pytest.mark.parametrize("dynamic", [True, False], ids=["any batch", "fixed batch"])
def test_exported_program_matches_its_module(dynamic, tmp_path):
    module, z = ConvNet(), torch.randn(7, 6, requires_grad=True)
    loaded = gd.load_generator(export(module, (torch.randn(2, 6),), tmp_path / "g.pt2", dynamic), output_range=(-1, 1))
    images = [generator(z) for generator in (loaded, gd.Generator(module))]
    torch.testing.assert_close(*images)
    torch.testing.assert_close(*(torch.autograd.grad(part.sum(), z)[0] for part in images))


def test_exported_one_hot_labels_give_the_number_of_classes(tmp_path):
    module, z = Styled(), torch.randn(3, 4)
    loaded = gd.load_generator(export(module, (z, torch.eye(3)), tmp_path / "g.pt2"))
    assert loaded.num_classes == 3
    torch.testing.assert_close(loaded(z, [2, 0, 1]), module(z, torch.eye(3)[[2, 0, 1]]))


def test_exported_integer_labels_are_scored(tmp_path):
    model, images = Shifted(step=0.1), torch.rand(2, 1, 4, 4)
    path = export(model, (torch.randn(2, 4), torch.tensor([0, 1])), tmp_path / "g.pt2")
    with pytest.raises(gd.InputError, match="Pass num_classes"):
        gd.load_generator(path)
    result = gd.log_likelihood(gd.load_generator(path, num_classes=3), images, 2, noise=NOISE, budget=400)
    assert (result.log_likelihood - model.exact(images, NOISE.sigma)[:, 2]).abs().max() < 0.3


def rewritten(tmp_path, change):
    """An exported ConvNet, with `change(name, data)` applied to each member."""
    original, path = export(ConvNet(), (torch.randn(2, 6),), tmp_path / "g.pt2"), tmp_path / "changed.pt2"
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            copy.writestr(name, change(name, source.read(name)))
    return path


def test_pickled_example_inputs_are_never_opened(tmp_path):
    payload = pickle.dumps(Payload(tmp_path / "ran"))
    path = rewritten(tmp_path, lambda name, data: payload if "sample_inputs" in name else data)
    assert payload in path.read_bytes()
    assert gd.load_generator(path, output_range=(-1, 1)).latent_dim == 6
    assert not (tmp_path / "ran").exists()


def test_pickled_weights_are_refused(tmp_path):
    path = rewritten(tmp_path, lambda _, data: data.replace(b'"use_pickle": false', b'"use_pickle": true'))
    with pytest.raises(gd.InputError, match="pickled"):
        gd.load_generator(path)


@pytest.mark.parametrize(
    "target", ["torch.load", "torch.os.mkdir", "torch.ops.aten.from_file.default", "_operator.call"]
)
def test_calls_other_than_tensor_operators_are_refused(target, tmp_path):
    def change(name, data):
        if not name.endswith("models/model.json"):
            return data
        program = json.loads(data)
        program["graph_module"]["graph"]["nodes"][-1]["target"] = target
        return json.dumps(program)

    with pytest.raises(gd.InputError, match="not a plain tensor operator"):
        gd.load_generator(rewritten(tmp_path, change))


def test_checkpoint_is_not_unpickled(tmp_path):
    torch.save(Payload(tmp_path / "ran"), tmp_path / "model.pt")
    with pytest.raises(gd.InputError, match=r"model\.py:build"):
        gd.load_generator(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_truncated_export_is_named(tmp_path):
    path = export(ConvNet(), (torch.randn(2, 6),), tmp_path / "g.pt2")
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(gd.InputError, match=r"not a readable torch\.export file"):
        gd.load_generator(path)


FACTORIES = """
import gandensity as gd
from neighbour import shade

assert __file__.endswith("models.PY")

def plain():
    return lambda z: shade(z).view(-1, 1, 1, 2)

def wrapped():
    return gd.Generator(plain(), latent_dim=2)

def broken():
    raise FileNotFoundError("weights.pt")
"""


@pytest.fixture
def factories(tmp_path):
    folder = tmp_path / "my models: é"
    folder.mkdir()
    (folder / "neighbour.py").write_text("from torch import sigmoid as shade")
    (folder / "models.PY").write_text(FACTORIES, encoding="utf-8-sig")
    return folder / "models.PY"


def test_factories(factories):
    search_path = list(sys.path)
    assert gd.load_generator(f"{factories}:plain", latent_dim=2)(torch.zeros(1, 2)).tolist() == [[[[0.5, 0.5]]]]
    assert gd.load_generator(f"{factories}:wrapped", prior="uniform").prior == gd.Uniform(-1, 1)
    assert sys.path == search_path


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        ("", "Name the function"),
        (":build", "It defines: plain, wrapped"),
        (":broken", "weights.pt"),
        ("x", "no model file"),
    ],
)
def test_factory_mistakes(factories, suffix, message):
    with pytest.raises(gd.InputError, match=message):
        gd.load_generator(f"{factories}{suffix}")
