"""The rewritten copy must be the user's function, or not be used."""

import pytest
import torch
from support import ConvNet
from torch import nn

import gandensity as gd
from gandensity.models import acceleration


def assert_same_function(first, second):
    z, probe = torch.randn(5, first.declared.latent_dim, requires_grad=True), torch.randn(first.image_shape).flatten()
    images = [network.pixels(z, None) for network in (first, second)]
    torch.testing.assert_close(*images)
    torch.testing.assert_close(
        *(torch.autograd.grad((part * probe).sum(), z)[0] for part in images), atol=1e-4, rtol=1e-4
    )


def has_batch_norm(network):
    return any(isinstance(part, nn.BatchNorm2d) for part in network.model.modules())


def test_batch_norms_are_folded():
    network = gd.Generator(ConvNet()).checked_network()
    fast = acceleration.streamline(network)
    assert has_batch_norm(network)
    assert not has_batch_norm(fast)
    assert_same_function(network, fast)


class Skipping(ConvNet):
    """Uses a convolution's output beside its batch norm's."""

    def forward(self, z):
        features = self.layers[0](z[:, :, None, None])
        return self.layers[2:](self.layers[1](features) + features)


class Viewing(ConvNet):
    """Relies on the usual memory layout."""

    def forward(self, z):
        return super().forward(z).view(len(z), -1).view(-1, 3, 8, 8)


class Functional(ConvNet):
    """Reads a layer's weights itself."""

    def forward(self, z):
        last = self.layers[4]
        return nn.functional.conv_transpose2d(self.layers[:4](z[:, :, None, None]), last.weight, last.bias, 2, 1).tanh()


@pytest.mark.parametrize("model", [Skipping, Viewing, Functional])
def test_rewrites_that_would_change_the_model_are_dropped(model):
    network = gd.Generator(model()).checked_network()
    assert_same_function(network, acceleration.streamline(network))


def test_low_precision_is_used_only_within_its_tolerance():
    network = acceleration.streamline(gd.Generator(ConvNet()).checked_network())
    assert acceleration.roughen(network, 1e-6) is network
    z = torch.randn(32, 6)
    errors = acceleration.roughen(network, 0.01).pixels(z, None) - network.pixels(z, None)
    assert errors.square().mean().sqrt() < 0.01


def test_larger_images_get_smaller_batches():
    def batch_size(side):
        module = nn.Sequential(nn.ConvTranspose2d(4, 3, 4), nn.Upsample(side), nn.Sigmoid())
        return acceleration.batch_size(gd.Generator(module, 4).checked_network())

    assert 1 <= batch_size(1024) < batch_size(128) < batch_size(8)
