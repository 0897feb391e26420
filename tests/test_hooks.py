"""The monitor, the torchmetrics metric and the Lightning callback."""

import math
import subprocess
import sys

import lightning
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from support import logged
from torch import nn
from torch.nn.functional import softplus
from torch.utils.tensorboard import SummaryWriter

import gandensity as gd

REAL = torch.tensor([-1.0, 1.0])


class Gan(lightning.LightningModule):
    """With batch norm and dropout, which any extra pass or random draw would disturb."""

    def __init__(self, returns_embeddings=True):
        super().__init__()
        torch.manual_seed(0)
        self.generator = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
        self.discriminator = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 1))
        self.automatic_optimization, self.returns_embeddings = False, returns_embeddings

    def configure_optimizers(self):
        return [torch.optim.Adam(network.parameters()) for network in (self.discriminator, self.generator)]

    def take_step(self, optimizers, batch, monitor=None):
        real, fake = self.discriminator(batch), self.discriminator(self.generator(torch.randn(16, 3)).detach())
        if monitor is not None:
            monitor.update(real, fake)
        losses = (
            lambda: softplus(-real).mean() + softplus(fake).mean(),
            lambda: softplus(-self.discriminator(self.generator(torch.randn(16, 3)))).mean(),
        )
        for optimizer, loss in zip(optimizers, losses, strict=True):
            optimizer.zero_grad()
            loss().backward()
            optimizer.step()
        return {"real_embeddings": real.detach(), "fake_embeddings": fake.detach()}

    def training_step(self, batch):
        outputs = self.take_step(self.optimizers(), batch)
        return outputs if self.returns_embeddings else None


BATCHES = torch.randn(24, 16, 2, generator=torch.Generator().manual_seed(1))


def plain_loop(monitor):
    gan = Gan()
    optimizers = gan.configure_optimizers()
    for batch in BATCHES:
        gan.take_step(optimizers, batch, monitor)
    return gan


def lightning_loop(callbacks, logger=False, **settings):
    gan = Gan(**settings)
    trainer = lightning.Trainer(
        max_epochs=1, accelerator="cpu", callbacks=callbacks, logger=logger, enable_checkpointing=False,
        enable_progress_bar=False, enable_model_summary=False,
    )  # fmt: skip
    trainer.fit(gan, torch.utils.data.DataLoader(BATCHES, batch_size=None, generator=torch.Generator()))
    return gan, trainer


def everything(gan):
    return gan.state_dict(), [parameter.grad for parameter in gan.parameters()], torch.get_rng_state()


@pytest.mark.parametrize("every", [1, 6])
def test_monitoring_changes_no_weight_gradient_statistic_or_random_number(every, tmp_path):
    with SummaryWriter(tmp_path) as writer:
        monitor = gd.LeGANMonitor(every, distribution=gd.RunningGaussian(), writer=writer)
        torch.testing.assert_close(everything(plain_loop(monitor)), everything(plain_loop(None)), rtol=0, atol=0)
    assert [step for step, _ in monitor.history] == list(range(every, 25, every))
    events = logged(tmp_path)
    assert [(event.step, event.value) for event in events.Scalars("legan/ratio")] == [
        (step, pytest.approx(result.ratio)) for step, result in monitor.history
    ]
    assert len(events.Histograms("legan/fake_embeddings")) == 24 // every


def test_reports_average_their_batches_which_may_be_overwritten():
    monitor, fake = gd.LeGANMonitor(every=2), torch.tensor([1.0])
    assert monitor.update(REAL, fake) is None
    result = monitor.update(REAL, fake.fill_(3), step=70)
    assert (result.log_ratio, result.log_ratio_error) == pytest.approx((-2.5, 2))  # from -0.5 and -4.5
    assert monitor.history == [(70, result)]


def test_a_last_batch_of_one_or_an_overflow_does_not_stop_the_training(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        monitor = gd.LeGANMonitor(every=2, writer=writer)
        results = [monitor.update(real, torch.ones(2)) for real in (REAL, REAL[:1], REAL, REAL * math.inf, REAL, REAL)]
    assert results[1].log_ratio == results[5].log_ratio == -0.5
    assert math.isnan(results[3].log_ratio)


def test_batches_that_are_all_of_one_need_a_running_reference():
    with pytest.raises(gd.InputError, match="RunningGaussian"):
        gd.LeGANMonitor(every=1).update(REAL[:1], REAL[:1])
    monitor = gd.LeGANMonitor(every=1, distribution=gd.RunningGaussian(decay=1))
    assert [monitor.update(real, torch.tensor(3.0)) for real in REAL][1].log_ratio == pytest.approx(-4)


def test_callback_logs_every_report_and_changes_nothing(tmp_path):
    callback, monitor = gd.LeGANCallback(every=6), gd.LeGANMonitor(every=6)
    gan, trainer = lightning_loop([callback], TensorBoardLogger(tmp_path))
    torch.testing.assert_close(everything(gan), everything(lightning_loop([])[0]), rtol=0, atol=0)
    plain_loop(monitor)
    expected = [result.ratio for _, result in monitor.history]
    events = logged(trainer.logger.log_dir).Scalars("legan/ratio")
    assert [event.value for event in events] == pytest.approx(expected)
    assert [event.step for event in events] == [6, 12, 18, 24]
    assert trainer.callback_metrics["legan/ratio"].item() == pytest.approx(expected[-1])


def test_callback_says_what_training_step_must_return():
    with pytest.raises(gd.InputError, match="real_embeddings"):
        lightning_loop([gd.LeGANCallback(every=6)], returns_embeddings=False)


def test_metric_pools_its_batches_until_reset():
    metric, (real, fake) = gd.LeGANMetric(), torch.randn(2, 30, 3)
    assert metric(real[:10], fake[:4])["legan/ratio"].item() == pytest.approx(gd.legan(real[:10], fake[:4]).ratio)
    metric.update(real[10:], fake[4:])
    assert metric.compute()["legan/ratio"].item() == pytest.approx(gd.legan(real, fake).ratio)
    metric.reset()
    metric.update(REAL, torch.tensor([2.0]))
    assert metric.compute()["legan/log_ratio"] == -2


WORKER = """
import os, sys, torch, torch.distributed as dist, gandensity as gd
rank = int(sys.argv[1])
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[2], 2), rank=rank, world_size=2)
real, fake = torch.arange(40.0).view(20, 2), torch.arange(40.0).view(20, 2) + 9
for split in (7, 20):  # uneven shares, then a process with none
    metric, rows = gd.LeGANMetric(), slice(split, None) if rank else slice(split)
    if len(real[rows]):
        metric.update(real[rows], fake[rows])
    print(metric.compute()["legan/log_ratio"].item())
dist.destroy_process_group()
"""


def test_metric_is_correct_across_processes(tmp_path):
    commands = ([sys.executable, "-c", WORKER, str(rank), str(tmp_path / "store")] for rank in (0, 1))
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        values = [float(line) for worker in workers for line in worker.communicate(timeout=120)[0].splitlines()[-2:]]
    finally:
        for worker in workers:
            worker.kill()
    assert values == pytest.approx([-81 / 133] * 4)  # two coordinates, each 9 away, with variance 133


@pytest.mark.parametrize(
    ("name", "module", "extra"), [("LeGANMetric", "metric", "torchmetrics"), ("LeGANCallback", "callback", "lightning")]
)
def test_a_missing_extra_names_its_install_command(name, module, extra, monkeypatch):
    monkeypatch.delitem(sys.modules, f"gandensity.training.{module}", raising=False)
    for loaded in [key for key in sys.modules if key.split(".")[0] == extra]:
        monkeypatch.setitem(sys.modules, loaded, None)
    with pytest.raises(ImportError, match=f"pip install {extra}"):
        getattr(gd, name)
