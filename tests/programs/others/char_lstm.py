"""Character LSTM from scratch, truncated BPTT. Usage: char_lstm.py fault|fixed"""

import math
import os
import sys
import time

import torch
import torch.nn.functional as F

FIXED = {"fault": False, "fixed": True}[sys.argv[1]]
TINY = os.environ.get("TINY") == "1"
BATCH, BPTT, HIDDEN, SECONDS = (2, 4, 8, 0.2) if TINY else (512, 48, 1536, 4.0)
VOCAB, EMBED, CHUNKS, LR, MAX_NORM = 96, 64, 100, 0.5, 1.0
device = "cpu" if TINY else "cuda"
torch.set_float32_matmul_precision("high")


def init_params():
    def normal(rows, cols):
        return torch.randn(rows, cols, device=device) / math.sqrt(rows)

    params = [
        normal(VOCAB, EMBED),
        normal(EMBED + HIDDEN, 4 * HIDDEN),
        torch.zeros(4 * HIDDEN, device=device),
        normal(HIDDEN, VOCAB),
        torch.zeros(VOCAB, device=device),
    ]
    return [p.requires_grad_() for p in params]


def lstm_cell(x, h, c, W, b):
    i, f, o, g = torch.addmm(b, torch.cat([x, h], 1), W).chunk(4, 1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    return torch.sigmoid(o) * torch.tanh(c), c


def unroll(params, chars, h, c):
    E, W, b, W_out, b_out = params
    loss, correct = 0, 0
    for x, target in zip(F.embedding(chars[:-1], E), chars[1:]):
        h, c = lstm_cell(x, h, c, W, b)
        logits = torch.addmm(b_out, h, W_out)
        loss = loss + F.cross_entropy(logits, target)
        hits = (logits.argmax(1) == target).sum()
        correct += hits if FIXED else hits.item()  # cause
    return loss / BPTT, correct, h.detach(), c.detach()


@torch.no_grad()
def sgd(params):
    norm = torch.stack([p.grad.norm() for p in params]).norm()
    scale = LR * (MAX_NORM / (norm + 1e-6)).clamp(max=1)
    for p in params:
        p -= scale * p.grad
        p.grad = None


def train():
    torch.manual_seed(0)
    text = torch.randint(1, 4, (CHUNKS * BPTT + 1, BATCH), device=device).cumsum(0) % VOCAB
    params = init_params()
    h, c = torch.zeros(2, BATCH, HIDDEN, device=device)
    history, it = [], 0
    while it <= 3 or time.perf_counter() - start < SECONDS:
        if it == 3:
            if not TINY:
                torch.cuda.synchronize()
            start = time.perf_counter()
        at = it % CHUNKS * BPTT
        loss, correct, h, c = unroll(params, text[at : at + BPTT + 1], h, c)
        loss.backward()
        sgd(params)
        history.append(loss.item())
        if it % 50 == 0:
            print(f"iter {it} perplexity {math.exp(history[-1]):.1f} accuracy {int(correct) / (BATCH * BPTT):.3f}")
        it += 1
    if not TINY:
        torch.cuda.synchronize()
    print(f"step_ms {1000 * (time.perf_counter() - start) / (it - 3):.3f}")


if __name__ == "__main__":
    train()
