"""BERT-base classification with the Trainer's defaults. Variants: tf32 bf16 nofilter nonblock workersN compile graphs."""

import torch
from common import *
from transformers import BertConfig, BertForSequenceClassification, Trainer  # noqa: F401

torch_setup()
model = BertForSequenceClassification(
    BertConfig(**size({}, dict(hidden_size=24, num_hidden_layers=1, intermediate_size=8)))
)
data = []
for length in torch.randint(20, 129, (4000,)).tolist():
    data.append(
        {
            "input_ids": torch.randint(1000, 30000, (length,)).tolist() + [0] * (128 - length),
            "attention_mask": [1] * length + [0] * (128 - length),
            "labels": length % 2,
        }
    )
run_trainer(model, data, per_device_train_batch_size=32, bf16=on("bf16") and not TINY)
