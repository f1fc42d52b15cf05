"""Click-through model with a rolling AUC in a JSON log. Usage: ctr_model.py fault|fixed"""

import json
import os
import sys
import tempfile
import time
from collections import deque

import numpy as np
import torch
import torch.nn as nn

FIXED = {"fault": False, "fixed": True}[sys.argv[1]]
TINY = os.environ.get("TINY") == "1"
BATCH, BUCKETS, HIDDEN, SECONDS = (32, 10, 16, 0.2) if TINY else (16384, 10_000, 2048, 4.0)
FIELDS, DIM, BATCHES, LOG_EVERY = 24, 32, 64, 50
device = "cpu" if TINY else "cuda"
torch.manual_seed(0)
torch.set_float32_matmul_precision("high")


class RollingMetrics:
    def __init__(self, window):
        self.scores, self.labels = deque(maxlen=window), deque(maxlen=window)

    def add(self, scores, labels):
        self.scores.append(scores)
        self.labels.append(labels)

    def compute(self):
        p, y = np.concatenate(self.scores), np.concatenate(self.labels)
        ranks = np.flatnonzero(y[np.argsort(p, kind="stable")]) + 1
        positives = len(ranks)
        auc = (ranks.sum() - positives * (positives + 1) / 2) / max(positives * (len(y) - positives), 1)
        return {"auc": float(auc), "brier": float(np.mean((p - y) ** 2)), "ctr": float(y.mean())}


features = torch.randint(BUCKETS, (BATCHES, BATCH, FIELDS), device=device)
features += torch.arange(FIELDS, device=device) * BUCKETS
effects = 0.3 * torch.randn(FIELDS * BUCKETS, device=device)
clicks = torch.bernoulli(torch.sigmoid(effects[features].sum(-1) - 1))
clicks_np = clicks.cpu().numpy()

model = nn.Sequential(
    nn.Embedding(FIELDS * BUCKETS, DIM),
    nn.Flatten(),
    nn.Linear(FIELDS * DIM, HIDDEN),
    nn.ReLU(),
    nn.Linear(HIDDEN, HIDDEN),
    nn.ReLU(),
    nn.Linear(HIDDEN, HIDDEN),
    nn.ReLU(),
    nn.Linear(HIDDEN, 1),
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, fused=not TINY)
criterion = nn.BCEWithLogitsLoss()
metrics = RollingMetrics(window=10)

with tempfile.TemporaryFile("w") as log:
    step = 0
    while step <= 3 or time.perf_counter() - start < SECONDS:
        if step == 3:
            if not TINY:
                torch.cuda.synchronize()
            start = time.perf_counter()
        b = step % BATCHES
        logits = model(features[b]).squeeze(1)
        loss = criterion(logits, clicks[b])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        metrics.add(logits.detach().sigmoid().cpu().numpy(), clicks_np[b])
        if not FIXED or step % LOG_EVERY == 0:  # cause
            record = {"step": step, **metrics.compute()}
            log.write(json.dumps(record) + "\n")
            log.flush()
        step += 1
    if not TINY:
        torch.cuda.synchronize()
    elapsed = time.perf_counter() - start

print(json.dumps(record))
print(f"step_ms {1000 * elapsed / (step - 3):.3f}")
