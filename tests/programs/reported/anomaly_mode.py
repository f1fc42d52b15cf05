"""A Lightning run in which autograd's NaN hunting was left switched on."""

import itertools

import lightning as L
import timm
import torch
from common import *
from lightning.pytorch.plugins.environments import LightningEnvironment


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = timm.create_model("vit_base_patch16_224", num_classes=100, depth=size(12, 1))

    def training_step(self, batch, index):
        self.trainer.should_stop = not clock.tick()
        return torch.nn.functional.cross_entropy(self.net(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-5)


fault = start()
with torch.device(DEV):
    model, batch = Classifier(), (torch.randn(size(64, 1), 3, 224, 224), torch.randint(100, (size(64, 1),)))
clock = Clock()
trainer = L.Trainer(
    accelerator=DEV,
    devices=1,
    max_epochs=1,
    precision=size("bf16-mixed", 32),
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
    enable_model_summary=False,
    plugins=[LightningEnvironment()],
    detect_anomaly=fault,
)  # cause
trainer.fit(model, itertools.repeat(batch))
clock.report()
