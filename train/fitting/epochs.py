"""Trains localizer, backbone and head together, with Lightning."""

from __future__ import annotations

import logging
import math
import sys
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightning
import torch
import torch.nn.functional as F
from lightning.fabric.plugins.environments.lightning import LightningEnvironment
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.utils.data import DistributedSampler
from tqdm import tqdm

from pstn.runtime.errors import PstnError
from pstn.train.archive import load_tensors, save_tensors
from pstn.train.data.augmentation import TrainingViews, View
from pstn.train.data.loading import view_batches
from pstn.train.data.photos import Photos
from pstn.train.fitting.distributed import Processes
from pstn.train.fitting.jitter import training_pass
from pstn.train.fitting.precision import training_precision
from pstn.train.geometry import Pose
from pstn.train.model.network import Model


def train_epochs(
    model: Model, photos: Photos, state: Path, processes: Processes, after_epoch: Callable[[int, float], None]
) -> None:
    """Train to the recipe's last epoch, from `state` if it exists. `after_epoch` gets its number and loss."""
    recipe = model.recipe
    device = processes.device
    batch = recipe.batch // processes.size
    # Gradients are accumulated over micro-batches: the largest that fit, and that add up to the batch.
    most_at_once = max(1, recipe.views_at_once // recipe.views)
    micro_batch = max(size for size in range(1, most_at_once + 1) if batch % size == 0)
    training = _Training(model, after_epoch)
    batches = _EpochBatches(TrainingViews(photos, recipe), micro_batch, processes, lambda: training.current_epoch)
    plugins: list[Any] = [_AtomicCheckpoints()]
    if processes.size == 1:  # Lightning would otherwise take a lone process in a SLURM job for one of its tasks.
        plugins.append(LightningEnvironment())
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    with warnings.catch_warnings():
        # Advice on workers, frozen modules and deprecations is for us, and not for the user.
        warnings.filterwarnings("ignore", module="lightning")
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=processes.size // processes.nodes,
            num_nodes=processes.nodes,
            # A head on early layers leaves the later ones without a gradient.
            strategy="ddp_find_unused_parameters_true" if processes.size > 1 else "auto",
            precision=training_precision(device),
            max_epochs=recipe.epochs,
            accumulate_grad_batches=batch // micro_batch,
            gradient_clip_val=recipe.gradient_norm,
            logger=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
            plugins=plugins,
            callbacks=[_Progress(), ModelCheckpoint(state.parent, state.stem, enable_version_counter=False)],
        )
        trainer.fit(training, batches, ckpt_path=state if state.exists() else None)
    model.to(device).eval()


class _EpochBatches:
    """This process's batches, which depend on the seed and the epoch alone, so that a resumed run meets the same."""

    def __init__(self, views: TrainingViews, batch: int, processes: Processes, epoch: Callable[[], int]) -> None:
        self.views = views
        self.batch = batch
        self.processes = processes
        self.epoch = epoch
        self.order = DistributedSampler[int](views, processes.size, processes.rank, seed=views.recipe.seed)
        self.count = len(self.order)
        if self.count % batch == 1:  # Batch normalization cannot train on a last batch of one.
            self.count -= 1

    def __len__(self) -> int:
        return math.ceil(self.count / self.batch)

    def __iter__(self) -> Iterator[View]:
        # A generator reads the epoch at its first batch. Lightning asks for the iterator before it restores that.
        epoch = self.epoch()
        self.order.set_epoch(epoch)
        random = torch.Generator().manual_seed(hash((self.views.recipe.seed, epoch, self.processes.rank, 1)))
        indices = list(self.order)[: self.count]
        yield from view_batches(self.views, indices, self.batch, self.processes.device, random)


class _Training(lightning.LightningModule):
    """The loss, the optimizer and the end of each epoch, as Lightning calls them."""

    def __init__(self, model: Model, after_epoch: Callable[[int, float], None]) -> None:
        super().__init__()
        self.model = model
        self.recipe = model.recipe
        self.after_epoch = after_epoch

    def on_train_epoch_start(self) -> None:
        # An epoch draws the same noise, whether or not the run was resumed.
        torch.manual_seed(hash((self.recipe.seed, self.current_epoch, self.global_rank)))
        self.model.train()

    def training_step(self, batch: View) -> Tensor:
        trace = training_pass(self.model, batch.pixels, self.recipe.training_draws)
        labels = batch.label[:, None].expand(trace.logits.shape[:2])
        by_view = F.cross_entropy(
            trace.logits.transpose(1, 2),
            labels,
            reduction="none",
            label_smoothing=self.recipe.label_smoothing,
        )
        loss = trace.over_samples(by_view[..., None]).mean()
        progress = self.global_step / self.trainer.estimated_stepping_batches
        loss = loss + self.model.localizer.loss(trace.estimate, Pose.unpack(batch.pose), progress)
        self.log("loss", loss, on_step=False, on_epoch=True, prog_bar=True, batch_size=len(labels), sync_dist=True)
        return loss

    def on_train_epoch_end(self) -> None:
        loss = float(self.trainer.callback_metrics["loss"])
        if not math.isfinite(loss):
            raise PstnError(f"The loss became {loss}. Lower learning_rate in the recipe, and train again.")
        self.model.eval()
        self.after_epoch(self.current_epoch + 1, loss)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        trainable = [parameter for parameter in self.parameters() if parameter.requires_grad]
        matrices = [parameter for parameter in trainable if parameter.ndim > 1]
        biases_and_norms = [parameter for parameter in trainable if parameter.ndim <= 1]
        groups: list[dict[str, Any]] = [
            {"params": matrices, "weight_decay": self.recipe.weight_decay},
            {"params": biases_and_norms, "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, self.recipe.learning_rate)
        steps = self.trainer.estimated_stepping_batches
        cosine = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: (1 + math.cos(math.pi * step / steps)) / 2)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": cosine, "interval": "step"}}


class _AtomicCheckpoints(TorchCheckpointIO):
    """Writes Lightning's checkpoints atomically. Its own move from the temporary folder is not atomic."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        save_tensors(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> Any:
        return load_tensors(Path(path), "Delete its folder, and train again.")


class _Progress(TQDMProgressBar):
    def init_train_tqdm(self) -> Any:
        """Put the bar on stderr, since stdout is for results."""
        return tqdm(file=sys.stderr, mininterval=1, dynamic_ncols=True)

    def on_train_epoch_start(self, trainer: lightning.Trainer, *_: Any) -> None:
        super().on_train_epoch_start(trainer)
        self.train_progress_bar.set_description(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}")
