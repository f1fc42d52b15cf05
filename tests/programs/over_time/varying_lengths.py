"""A tagger on batches of 16 to 512 tokens, in random order. It is steady, and nothing is at fault."""

import random

import torch
from account import SECS, Account
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
HIDDEN, BATCH = (256, 32) if device == "cuda" else (8, 2)
WORDS, TAGS = 5000, 17


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN, num_layers=2, batch_first=True)
        self.head = nn.Linear(HIDDEN, TAGS)

    def forward(self, words):
        return self.head(self.lstm(self.embed(words))[0])


def buckets():
    rng = random.Random(0)
    while True:
        words = torch.randint(WORDS, (BATCH, round(2 ** rng.uniform(4, 9))))
        yield words.to(device), (words % TAGS).to(device)


def train_step(model, optimizer, words, tags):
    optimizer.zero_grad()
    loss = nn.functional.cross_entropy(model(words).flatten(0, 1), tags.flatten())
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 5.0)
    optimizer.step()
    return loss.item()


def main():
    model = Tagger().to(device)
    optimizer = torch.optim.Adam(model.parameters())
    account = Account()
    for step, (words, tags) in enumerate(buckets()):
        loss = train_step(model, optimizer, words, tags)
        if step % 500 == 0:
            print(f"step {step} loss {loss:.4f}")
        account.book("training")
        if account.elapsed > SECS:
            break
    # The median of a few such steps would say little.
    account.show(1000)


if __name__ == "__main__":
    main()
