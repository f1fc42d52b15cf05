"""Checks the host, times the parts of a step, and explains twenty steps."""

import torch

import gpuguard

gpuguard.assert_ready(benchmark_mode="unused")  # this model has no convolutions
model = torch.nn.Sequential(torch.nn.Linear(4096, 4096), torch.nn.GELU(), torch.nn.Linear(4096, 10)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
batch, labels = torch.randn(2048, 4096), torch.randint(10, (2048,))

with gpuguard.record() as recording:
    for _ in range(20):
        with gpuguard.timer("step", items=len(batch)):
            with gpuguard.timer("forward"):
                loss = torch.nn.functional.cross_entropy(model(batch.cuda()), labels.cuda())
            with gpuguard.timer("backward"):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()

print(gpuguard.timings())
print(recording.explain())
