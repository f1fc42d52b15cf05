"""A classifier of table rows whose running accuracy goes through every prediction so far, at each step."""

import torch
from account import SECS, Account
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WIDTH = 1024 if DEVICE == "cuda" else 16


class Metrics:
    def __init__(self):
        self.predictions, self.targets = [], []

    def update(self, logits, targets):
        self.predictions += logits.argmax(1).tolist()
        self.targets += targets.tolist()
        hits = sum(p == t for p, t in zip(self.predictions, self.targets))  # cause
        return {"accuracy": hits / len(self.targets)}


def fit(model, features, labels):
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
    metrics, account, step = Metrics(), Account(), 0
    while account.elapsed < SECS:
        rows = torch.randint(len(features), (128,), device=DEVICE)
        logits = model(features[rows])
        loss = nn.functional.cross_entropy(logits, labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        logs = metrics.update(logits, labels[rows])
        if step % 500 == 0:
            print(f"step {step}: loss {loss.item():.3f}, accuracy {logs['accuracy']:.3f}")
        step += 1
        account.book("training")
    account.show()


if __name__ == "__main__":
    blocks = [nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH), nn.ReLU()) for _ in range(8)]
    network = nn.Sequential(nn.Linear(64, WIDTH), *blocks, nn.Linear(WIDTH, 10)).to(DEVICE)
    table = torch.randn(100_000, 64, device=DEVICE)
    fit(network, table, table[:, :10].argmax(1))
