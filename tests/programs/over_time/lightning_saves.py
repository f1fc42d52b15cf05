"""An autoencoder under Lightning that validates and saves often. The argument `rarely` makes both 5 times rarer."""

import sys
import tempfile

import lightning as L
import torch
import torch.nn.functional as F
from account import SECS, Account
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import nn
from torch.utils.data import DataLoader, RandomSampler

GPU = torch.cuda.is_available()
INTERVAL = (300 if GPU else 50) * (5 if "rarely" in sys.argv[1:] else 1)
WIDTH, BATCH, VAL_BATCHES = (2048, 64, 250) if GPU else (16, 4, 20)
account = Account()


def stack(inputs, outputs):
    hidden = [layer for _ in range(3) for layer in (nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH), nn.GELU())]
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.GELU(), *hidden, nn.Linear(WIDTH, outputs))


class LitAutoEncoder(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.encoder = stack(784, 32)
        self.decoder = stack(32, 784)

    def forward(self, x):
        return self.decoder(self.encoder(x))

    def training_step(self, batch, batch_idx):
        loss = F.mse_loss(self(batch), batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", F.mse_loss(self(batch), batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=1e-4)


class Clock(L.Callback):
    def on_train_batch_end(self, trainer, *_):
        account.book("training")
        if account.elapsed > SECS:
            trainer.should_stop = True

    def on_validation_start(self, *_):
        # Lightning saves between the end of the batch and here, as both intervals are the same.
        account.book("checkpoints")

    def on_validation_end(self, *_):
        account.book("validation")


if __name__ == "__main__":
    torch.set_float32_matmul_precision("high")
    torch.set_num_threads(1)
    digits = torch.rand(20_000, 784)
    sampler = RandomSampler(digits, replacement=True, num_samples=1_000_000 * BATCH)
    with tempfile.TemporaryDirectory() as root:
        trainer = L.Trainer(
            devices=1,
            max_epochs=1,
            val_check_interval=INTERVAL,  # cause
            callbacks=[Clock(), ModelCheckpoint(root, every_n_train_steps=INTERVAL)],  # cause
            num_sanity_val_steps=0,
            logger=False,
            enable_progress_bar=False,
            enable_model_summary=False,
        )
        trainer.fit(
            LitAutoEncoder(),
            DataLoader(digits, BATCH, sampler=sampler),
            DataLoader(digits[: VAL_BATCHES * BATCH], BATCH),
        )
    account.show()
