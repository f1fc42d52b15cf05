"""A small BERT under a Trainer that evaluates and saves often. The argument `rarely` makes both 5 times rarer."""

import sys
import tempfile

import torch
from account import SECS, Account
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

GPU = torch.cuda.is_available()
INTERVAL = (80 if GPU else 20) * (5 if "rarely" in sys.argv[1:] else 1)
HIDDEN, LAYERS, VOCAB, LENGTH, BATCH = (512, 6, 30522, 128, 16) if GPU else (16, 1, 100, 8, 2)
account = Account()


class Reviews(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count
        self.tokens = torch.randint(1, VOCAB, (4096, LENGTH))

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return {"input_ids": self.tokens[index % len(self.tokens)], "labels": index % 2}


class Clock(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        account.book("training")
        if account.elapsed > SECS:
            control.should_training_stop = True

    def on_evaluate(self, args, state, control, **kwargs):
        account.book("validation")

    def on_save(self, args, state, control, **kwargs):
        account.book("checkpoints")


def main():
    config = BertConfig(
        vocab_size=VOCAB,
        hidden_size=HIDDEN,
        num_hidden_layers=LAYERS,
        num_attention_heads=8,
        intermediate_size=4 * HIDDEN,
    )
    with tempfile.TemporaryDirectory() as output_dir:
        args = TrainingArguments(
            output_dir=output_dir,
            per_device_train_batch_size=BATCH,
            per_device_eval_batch_size=BATCH,
            max_steps=1_000_000,
            bf16=GPU,
            eval_strategy="steps",
            eval_steps=INTERVAL,  # cause
            save_steps=INTERVAL,  # cause
            save_total_limit=1,
            logging_steps=200,
            disable_tqdm=True,
            report_to="none",
        )
        Trainer(
            model=BertForSequenceClassification(config),
            args=args,
            train_dataset=Reviews(200_000),
            eval_dataset=Reviews(64 * BATCH),
            callbacks=[Clock()],
        ).train()
    account.show()


if __name__ == "__main__":
    main()
