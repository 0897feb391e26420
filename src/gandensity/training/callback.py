"""LeGAN's measures as a Lightning callback."""

from collections.abc import Mapping
from typing import Any

from gandensity.errors import InputError
from gandensity.extras import needing_extra
from gandensity.training.distributions import Distribution
from gandensity.training.monitor import LeGANMonitor, scalars

with needing_extra("lightning"):
    from lightning.pytorch import Callback, LightningModule, Trainer

_KEYS = ("real_embeddings", "fake_embeddings")


class LeGANCallback(Callback):
    """Logs the measures of the "real_embeddings" and "fake_embeddings" that `training_step` returns in a dict.

    Batches that return neither, such as the generator's turns, are passed over. With several processes, the first
    one's batches are logged; `LeGANMetric` pools them all.

    Args:
        every, distribution: As for `LeGANMonitor`.

    Attributes:
        monitor: The `LeGANMonitor`, with its `history`.
    """

    def __init__(self, every: int = 50, *, distribution: Distribution | None = None) -> None:
        self.monitor = LeGANMonitor(every, distribution=distribution)
        self._every, self._seen, self._passed_over = every, False, 0

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if not (isinstance(outputs, Mapping) and all(key in outputs for key in _KEYS)):
            self._passed_over += 1
            if not self._seen and self._passed_over >= max(self._every, 20):
                raise InputError(f"LeGANCallback needs training_step to return a dict with the keys {_KEYS}.")
            return
        self._seen = True
        # Batches, as in Lightning's own curves. Its global_step counts every optimiser's steps.
        step = trainer.fit_loop.total_batch_idx + 1
        result = self.monitor.update(outputs[_KEYS[0]], outputs[_KEYS[1]], step)
        if result is not None:
            # Straight to the loggers, since log_every_n_steps would drop most reports.
            for logger in trainer.loggers:
                logger.log_metrics(scalars(result), step)
            pl_module.log_dict(scalars(result), logger=False, batch_size=1)
