#!/usr/bin/env python3
"""Holds gpuguard's FLOP counts against PyTorch's own counter, and prints the table as Markdown.

Exits 1 if one is more than 2% off.
"""

import argparse
import contextlib
import importlib
import json
import pathlib
import sys
from collections.abc import Iterator
from typing import Any

import turns


def models() -> Iterator[tuple[str, Any, Any, Any]]:
    """Each has a name, a model, a function that gives its loss, and the context that it runs in."""
    import torch
    import torchvision
    import transformers
    from torch import nn
    from torch.nn.attention import SDPBackend, sdpa_kernel

    images, tokens = torch.rand(32, 3, 224, 224, device="cuda"), torch.randint(1000, (8, 512), device="cuda")
    plain = contextlib.nullcontext()
    yield "ResNet-50", torchvision.models.resnet50(), lambda model: model(images).mean(), plain
    layers = nn.Conv2d(3, 64, 5, (2, 1), "valid", 2), nn.ConvTranspose2d(64, 32, 4, 2, 1), nn.Flatten(2)
    mixed = nn.Sequential(*layers, nn.Conv1d(32, 32, 9, 4))
    yield "dilated, transposed and 1-d convolutions", mixed, lambda model: model(images).mean(), plain
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 4, "num_attention_heads": 16}
    for backend in ("FLASH_ATTENTION", "EFFICIENT_ATTENTION", "CUDNN_ATTENTION", "MATH"):
        llama = transformers.LlamaForCausalLM(transformers.LlamaConfig(use_cache=False, **sizes))
        context = sdpa_kernel(getattr(SDPBackend, backend))
        yield f"Llama, {backend}", llama, lambda model: model(tokens, labels=tokens).loss, context
    gpt = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=4, use_cache=False))
    gpt.gradient_checkpointing_enable()
    yield "GPT-2 with checkpointing", gpt, lambda model: model(tokens, labels=tokens).loss, plain


def record(directory: pathlib.Path, build: pathlib.Path) -> None:
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    sys.path.insert(0, str(turns.installed_package(build)))
    gpuguard = importlib.import_module("gpuguard")

    def step(model: Any, loss_of: Any, optimizer: Any) -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = loss_of(model)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    counts = {}
    for number, (name, model, loss_of, context) in enumerate(models()):
        parts = model.cuda().train(), loss_of, torch.optim.SGD(model.parameters(), 1e-6)
        with context:
            step(*parts)
            with FlopCounterMode(display=False) as counter:
                step(*parts)
            with gpuguard.record() as recording:
                for _ in range(30):
                    step(*parts)
        recording.save(directory / f"{number}.json")
        counts[name] = counter.get_total_flops()
    (directory / "counts.json").write_text(json.dumps(counts))


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=pathlib.Path, help="for the recordings")
    parser.add_argument("--build", type=pathlib.Path, default=pathlib.Path("build"), help="the build directory")
    parser.add_argument("--judge", action="store_true", help="only judge the recordings that are there; needs no GPU")
    given = parser.parse_args()
    given.directory.mkdir(parents=True, exist_ok=True)
    if not given.judge:
        record(given.directory, given.build)
    print("| Model | PyTorch's counter, GFLOP | gpuguard | Off by |\n|---|---|---|---|")
    errors = []
    for number, (name, count) in enumerate(json.loads((given.directory / "counts.json").read_text()).items()):
        flops = turns.explained(given.directory / f"{number}.json", given.build)["utilisation"]["flops"] or 0
        errors.append(abs(flops / count - 1))
        print(f"| {name} | {count / 1e9:.1f} | {flops / 1e9:.1f} | {errors[-1]:.2%} |")
    return bool(max(errors) > 0.02)


if __name__ == "__main__":
    sys.exit(main())
