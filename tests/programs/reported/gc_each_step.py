"""LoRA fine-tuning that 'cleans up' after every step: a full garbage collection, and the allocator's cache emptied."""

import gc

import torch
from common import *
from peft import LoraConfig, get_peft_model
from transformers import LlamaConfig, LlamaForCausalLM

fault = start()
with torch.device(DEV):
    model = LlamaForCausalLM(
        LlamaConfig(
            hidden_size=size(2048, 64),
            intermediate_size=size(5632, 64),
            num_hidden_layers=size(16, 1),
            num_attention_heads=16,
            num_key_value_heads=4,
            use_cache=False,
        )
    ).bfloat16()
    model = get_peft_model(model, LoraConfig(r=16, target_modules=["q_proj", "v_proj"]))
    tokens = torch.randint(32000, size((8, 768), (1, 8)))
opt = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-4)
clock, step = Clock(), 0
while clock.tick():
    model(input_ids=tokens, labels=tokens).loss.backward()
    opt.step()
    opt.zero_grad()
    step += 1
    if fault or step % 10 == 0:
        torch.cuda.empty_cache()  # cause (the smaller one in the report)
    if fault:
        gc.collect()  # cause
clock.report()
