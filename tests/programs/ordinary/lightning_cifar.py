"""Lightning, ResNet-18 on 32 x 32, torchmetrics, TensorBoard and a progress bar.

Variants: novalidate (the metrics' argument checks) epochlog (metrics only update) pin workersN bf16 cl fused compile graphs.
"""

import tempfile

import lightning as L
import torch
import torchmetrics
import torchvision
from common import *

torch_setup()
clock = Clock(warm=10)


class Classifier(L.LightningModule):
    def __init__(self):
        super().__init__()
        net = torchvision.models.resnet18(num_classes=100)
        self.net = maybe_compile(net.to(memory_format=torch.channels_last) if on("cl") else net)
        kw = dict(task="multiclass", num_classes=100, validate_args=not on("novalidate"))
        self.metrics = torchmetrics.MetricCollection(
            {
                "acc": torchmetrics.Accuracy(**kw),
                "top5": torchmetrics.Accuracy(top_k=5, **kw),
                "f1": torchmetrics.F1Score(average="macro", **kw),
            }
        )

    def training_step(self, batch, _):
        images, labels = batch
        logits = self.net(images)
        loss = torch.nn.functional.cross_entropy(logits, labels)
        if on("epochlog"):
            self.metrics.update(logits.detach(), labels)
        else:
            self.log("loss", loss, prog_bar=True)
            self.log_dict(self.metrics(logits, labels), prog_bar=True)
        return loss

    def on_train_batch_end(self, *_):
        self.trainer.should_stop = clock.tick()

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3, fused=on("fused") or None)


count = size(50000, 64)
data = torch.utils.data.TensorDataset(torch.randn(count, 3, 32, 32), torch.randint(100, (count,)))
workers = number("workers", 2)
loader = torch.utils.data.DataLoader(
    data,
    size(128, 4),
    shuffle=True,
    drop_last=True,
    num_workers=workers,
    pin_memory=on("pin"),
    persistent_workers=on("pin"),
)
model = Classifier()
L.Trainer(
    max_epochs=1000,
    logger=L.pytorch.loggers.TensorBoardLogger(tempfile.mkdtemp()),
    enable_checkpointing=False,
    devices=1,
    enable_model_summary=False,
    precision="bf16-mixed" if on("bf16") and not TINY else 32,
).fit(model, loader)
