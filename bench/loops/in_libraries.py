"""Loops that the Trainer or Lightning runs, each with one fault or without it. They need `--turns`."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import accelerate
import harness
import lightning
import torch
import transformers
from models import Layers, forever, gelu_by_hand, perceptron, reset, rows
from torch import nn

Tick = Callable[[], bool]


class WithLoss(nn.Module):  # type: ignore[misc]
    """Its batch only scales data that is on the GPU already."""

    def __init__(self, net: Any, count: int) -> None:
        super().__init__()
        self.net, self.rows = net, rows(count, next(net.parameters()).shape[1])

    def forward(self, x: Any) -> Any:
        return {"loss": self.net(self.rows).float().square().mean() * x.mean()}


class Samples:
    def __init__(self, seconds: float = 0) -> None:
        self.seconds = seconds

    def __len__(self) -> int:
        return 1 << 16

    def __getitem__(self, index: int) -> Any:
        if self.seconds:
            time.sleep(self.seconds)
        return {"x": torch.ones(128)}


def train(tick: Tick, net: Any, count: int, samples: Any = None, **changes: Any) -> None:
    class Stop(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop = tick()

    quiet = {"save_strategy": "no", "report_to": "none", "logging_strategy": "no", "disable_tqdm": True}
    tuned = {"bf16": True, "logging_nan_inf_filter": False, "accelerator_config": {"non_blocking": True}}
    # Accelerate would keep the last Trainer's precision.
    accelerate.state.AcceleratorState._reset_state(True)
    os.environ.pop("ACCELERATE_MIXED_PRECISION", None)
    arguments = transformers.TrainingArguments(tempfile.mkdtemp(), max_grad_norm=0, **(quiet | tuned | changes))
    transformers.Trainer(WithLoss(net, count), arguments, None, samples or Samples(), callbacks=[Stop()]).train()


def trainer_bf16(faulty: bool, tick: Tick) -> None:
    train(tick, perceptron(6, 4096), 8192, bf16=not faulty)


def trainer_tf32(faulty: bool, tick: Tick) -> None:
    train(tick, perceptron(48, 1024), 4096, bf16=False, tf32=not faulty)


def trainer_fp16(faulty: bool, tick: Tick) -> None:
    train(tick, perceptron(6, 4096), 8192, bf16=False, fp16=not faulty)


def trainer_workers(faulty: bool, tick: Tick) -> None:
    train(tick, perceptron(6, 4096), 8192, Samples(0.003), dataloader_num_workers=0 if faulty else 6)


def trainer_optimizer(faulty: bool, tick: Tick) -> None:
    train(tick, perceptron(6, 8192), 1024, optim="adamw_torch" if faulty else "adamw_torch_fused")


def trainer_compile(faulty: bool, tick: Tick) -> None:
    train(tick, Layers(gelu_by_hand, width=2048), 32768, torch_compile=not faulty)


def fit(tick: Tick, net: Any, count: int, precision: str) -> None:
    class Module(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.net, self.rows = net, rows(count, next(net.parameters()).shape[1])

        def training_step(self, batch: Any) -> Any:
            return self.net(self.rows).float().square().mean()

        def on_train_batch_end(self, *_: Any) -> None:
            self.trainer.should_stop = tick()

        def configure_optimizers(self) -> Any:
            return torch.optim.SGD(self.parameters(), 1e-4, fused=True)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    lightning.Trainer(max_epochs=1, devices=1, precision=precision, **quiet).fit(Module(), [0] * 100000)


def lightning_bf16(faulty: bool, tick: Tick) -> None:
    fit(tick, perceptron(6, 4096), 8192, "32" if faulty else "bf16-mixed")


def lightning_fp16(faulty: bool, tick: Tick) -> None:
    fit(tick, perceptron(6, 4096), 8192, "32" if faulty else "16-mixed")


def lightning_compile(faulty: bool, tick: Tick) -> None:
    net = Layers(gelu_by_hand, width=2048)
    fit(tick, net if faulty else torch.compile(net), 32768, "bf16-mixed")


def language_model(vocabulary: int, implementation: str) -> Any:
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 2, "num_attention_heads": 16}
    config = transformers.LlamaConfig(vocab_size=vocabulary, use_cache=False, **sizes)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation=implementation, dtype=torch.bfloat16
        )


def learn(model: Any) -> Iterator[None]:
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def step(tokens: Any) -> None:
        optimizer.zero_grad()
        model(tokens).logits.mean().backward()
        optimizer.step()

    return forever(step, torch.randint(1000, (16, 1024), device="cuda"))


def eager_attention(faulty: bool) -> Iterator[None]:
    yield from learn(language_model(1024, "eager" if faulty else "sdpa"))


def odd_vocabulary(faulty: bool) -> Iterator[None]:
    model = language_model(50257, "sdpa")
    if not faulty:
        model.resize_token_embeddings(pad_to_multiple_of=64, mean_resizing=False)
    yield from learn(model)


def no_cache(faulty: bool) -> Iterator[None]:
    model, prompts = language_model(1024, "sdpa").eval(), torch.randint(3, 1000, (32, 1024), device="cuda")
    lengths = {"min_new_tokens": 8, "max_new_tokens": 8, "attention_mask": torch.ones_like(prompts)}
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
        while True:
            model.generate(prompts, pad_token_id=0, use_cache=not faulty, **lengths)
            yield


if __name__ == "__main__":
    harness.main(globals(), torch.cuda.synchronize, reset)
