"""LeGAN's measures, against values worked out by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gandensity as gd

PEAK = 1 / math.sqrt(2 * math.pi)


def test_scalars():
    # The real embeddings have mean 3 and variance 4; the fake mean, 0, is 1.5 standard deviations away.
    result = gd.legan(torch.tensor([1.0, 5.0, 1.0, 5.0]), torch.tensor([-1.0, 0.0, 1.0]))
    assert result.log_ratio == pytest.approx(-1.125)
    assert result.ratio == pytest.approx(0.324652467)
    assert result.difference == pytest.approx(0.199471140 - 0.064758798)
    assert result.real_log_likelihood == pytest.approx(math.log(PEAK / 2))
    assert result.fake_log_likelihood == pytest.approx(math.log(PEAK / 2) - 1.125)


def test_vectors_get_a_diagonal_gaussian():
    result = gd.legan([[-1.0, 0.0], [1.0, 4.0]], [[1.0, 6.0]])
    assert result.log_ratio == pytest.approx(-0.5 * (1 + 4))
    assert result.difference == pytest.approx(PEAK**2 / 2 * (1 - math.exp(-2.5)))


@pytest.mark.parametrize("shape", [(2,), (2, 1), (2, 3, 3), (2, 1, 3, 3), (2, 1, 1, 1)])
@pytest.mark.parametrize("convert", [torch.Tensor.bfloat16, torch.Tensor.numpy, torch.Tensor.requires_grad_])
def test_patches_are_averaged_per_image(shape, convert):
    def outputs(first, second):
        texture = torch.arange(math.prod(shape[1:]), dtype=torch.float32)
        return convert((torch.tensor([[first], [second]]) + texture - texture.mean()).view(shape))

    assert gd.legan(outputs(1.0, 3.0), outputs(-1.0, 1.0)).log_ratio == pytest.approx(-2)


def test_sets_far_apart_keep_a_finite_log_ratio():
    result = gd.legan([-1.0, 1.0], [60.0])
    assert (result.log_ratio, result.ratio, result.difference) == (pytest.approx(-1800), 0, pytest.approx(PEAK))


@given(st.integers(0, 1000), st.floats(0.01, 100), st.floats(-100, 100))
def test_rescaling_the_discriminator_changes_only_the_difference(seed, scale, shift):
    real, fake = np.random.default_rng(seed).normal(size=(2, 12))
    before, after = gd.legan(real, fake), gd.legan(scale * real + shift, scale * fake + shift)
    assert 0 < before.ratio <= 1
    assert after.log_ratio == pytest.approx(before.log_ratio, abs=1e-8)
    assert after.difference * scale == pytest.approx(before.difference, abs=1e-8)


@pytest.mark.parametrize("gap", [1.0, 5.0])
def test_standard_errors_match_the_scatter_between_batches(gap):
    rng = np.random.default_rng(0)
    results = [gd.legan(rng.normal(size=128), rng.normal(gap, size=128)) for _ in range(300)]
    for name in ("difference", "ratio", "log_ratio")[:: 1 if gap == 1 else 2]:
        values, errors = (np.array([getattr(result, key) for result in results]) for key in (name, f"{name}_error"))
        assert np.sqrt(np.mean(errors**2)) == pytest.approx(values.std(), rel=0.2)  # about four standard errors


def test_a_fixed_density_can_favour_the_fakes():
    result = gd.legan([2.0], [1.0], torch.distributions.Laplace(0.0, 1.0))
    assert result.log_ratio == pytest.approx(-1)
    assert result.difference == pytest.approx(0.5 * (math.exp(-2) - math.exp(-1)))


def test_another_family_can_be_fitted():
    def full_covariance(real):
        return torch.distributions.MultivariateNormal(real.mean(0), real.T.cov(correction=0))

    # The variance is 1 along the diagonal and 0.01 across it, and the fake mean lies √0.02 across it.
    real = [[1.0, 1.0], [-1.0, -1.0], [0.1, -0.1], [-0.1, 0.1]]
    assert gd.legan(real, [[0.1, -0.1]], full_covariance).log_ratio == pytest.approx(-1)


def test_running_reference():
    reference = gd.RunningGaussian(decay=0.5)
    gd.legan([0.0, 0.0], [0.0], reference)
    gd.legan([math.nan], [0.0], reference)
    # Equal weights on 0 and 4 give mean 2 and variance 4. The overflow between them is passed over.
    assert gd.legan([4.0], [8.0], reference).log_ratio == pytest.approx(-(4.5 - 0.5))


def test_constant_discriminator():
    same, apart = gd.legan(torch.full((8,), 0.3), torch.full((5,), 0.3)), gd.legan(torch.zeros(8), torch.ones(8))
    assert (same.difference, same.ratio, same.log_ratio, same.log_ratio_error) == (0, 1, 0, 0)
    assert apart.ratio == 0
    assert math.isfinite(apart.log_ratio + apart.difference)


def test_a_dead_unit_does_not_outweigh_the_others():
    assert gd.legan([[-2.0, 0.0], [2.0, 0.0]], [[2.0, 1.0]]).log_ratio == pytest.approx(-0.5 * (1 + 1 / 2))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1.0], [1.0, 2.0]), "two or more"),
        (([], [1.0]), "no embeddings"),
        ((torch.zeros(4, 2), torch.zeros(4, 3)), "same layer"),
        (([torch.zeros(4, 2), torch.zeros(4, 3)], [1.0]), "several outputs"),
        (([1.0, 2.0], [1.0], "laplace"), "log_prob"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(gd.InputError, match=message):
        gd.legan(*arguments)


def test_clip_weights():
    network = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    network[0].weight.data = torch.tensor([[0.5, -0.5], [0.01, -0.01]])
    gd.clip_weights(network)
    assert network[0].weight.flatten().tolist() == pytest.approx([0.02, -0.02, 0.01, -0.01])
    assert network[1].weight.tolist() == pytest.approx([0.02, 0.02])
    assert network[1].running_var.tolist() == [1, 1]
