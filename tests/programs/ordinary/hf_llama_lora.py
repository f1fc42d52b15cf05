"""A 1.1B Llama with LoRA, as the fine-tuning blogs have it: checkpointing, batch 2, 8 accumulated.

Variants: nockpt batchN (the step stays 16 x 512 tokens) nofilter nonblock compile graphs.
"""

import torch
from common import *
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM, Trainer  # noqa: F401

torch_setup()
config = LlamaConfig(
    hidden_size=size(2048, 64),
    intermediate_size=size(5632, 32),
    num_hidden_layers=size(22, 1),
    num_attention_heads=32,
    num_key_value_heads=4,
    use_cache=False,
)
data = [{"input_ids": row, "labels": row} for row in torch.randint(32000, (4000, size(512, 8)))]
with torch.device(DEVICE):
    model = AutoModelForCausalLM.from_config(config, dtype=size(torch.bfloat16, torch.float32))
    model = get_peft_model(
        model,
        LoraConfig(
            r=16,
            lora_alpha=32,
            lora_dropout=0.05,
            task_type="CAUSAL_LM",
            target_modules=["q_proj", "k_proj", "v_proj", "o_proj"],
        ),
    )
batch = number("batch", 2)
run_trainer(
    model,
    data,
    warm=2,
    per_device_train_batch_size=batch,
    gradient_accumulation_steps=16 // batch,
    gradient_checkpointing=not on("nockpt"),
    bf16=not TINY,
)
