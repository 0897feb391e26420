"""Real generators and images, against independent runs of the paper's protocol."""

import json

import pytest
import torch
from support import standard_errors_from

import gandensity as gd
from benchmarks.cases import load_cases, parser_for
from gandensity.cli.app import app


def case_named(shared, name):
    return load_cases(parser_for("", "test").parse_args([f"{shared}:{name}"]))[0]


def test_paper_method_agrees_with_the_reference(shared):
    case = case_named(shared, "mnist_vae50")
    result = gd.log_likelihood(case.generator, case.images, noise=case.noise, method="paper")
    differences = result.log_likelihood - case.reference
    assert standard_errors_from(differences, 0) < 4
    assert differences.abs().median() < 4


@pytest.mark.parametrize(
    "name", ["cifar10_cgan", "cifar10_cgan_z512", "cifar10_dcgan", "cifar10_style", "mnist_mlp_gan", "mnist_vae50"]
)
def test_a_twentieth_of_the_evaluations_beats_the_protocol(shared, name):
    case = case_named(shared, name)
    result = gd.log_likelihood(case.generator, case.images, case.label, noise=case.noise, budget=2000)
    assert result.log_likelihood.mean() > case.reference.mean()


@pytest.mark.parametrize(("name", "limit"), [("mnist_vae50", 0.5), ("mnist_mlp_gan", 3)])
def test_certified_gap(shared, name, limit):
    case = case_named(shared, name)
    assert abs(gd.certify(case.generator, noise=case.noise, budget=4000).median_gap) < limit


def test_vae_with_its_own_bernoulli_likelihood(shared):
    case = case_named(shared, "mnist_vae50")
    problem = (case.generator, case.images[:8].round())
    paper = gd.log_likelihood(*problem, noise=gd.Bernoulli(), method="paper", steps=300)
    gains = gd.log_likelihood(*problem, noise=gd.Bernoulli()).log_likelihood - paper.log_likelihood
    assert -0.5 < gains.mean() < 3


def test_score_command_matches_the_library(shared, capsys):
    model, data = f"{shared}/models/zoo.py:cifar10_dcgan", f"{shared}/data/cifar10_test.npz"
    options = ["--sigma", "0.095", "--limit", "4", "--budget", "200", "--device", "cpu", "--json"]
    app(["score", model, data, *options], standalone_mode=False)
    images = gd.load_images(data, limit=4).images
    expected = gd.log_likelihood(gd.load_generator(model), images, noise=gd.Gaussian(0.095), budget=200).log_likelihood
    assert torch.equal(
        torch.tensor(json.loads(capsys.readouterr().out)["log_likelihood"], dtype=torch.float64), expected
    )
