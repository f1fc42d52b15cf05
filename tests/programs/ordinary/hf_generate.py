"""generate() on a 1.1B Llama, 8 prompts, 48 new tokens. The step printed is one token. Variants: graphs static (compiles itself)."""

import torch
from common import *
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM  # noqa: F401

torch_setup()
config = LlamaConfig(
    hidden_size=size(2048, 64),
    intermediate_size=size(5632, 32),
    num_hidden_layers=size(22, 1),
    num_attention_heads=32,
    num_key_value_heads=4,
)
with torch.device(DEVICE):
    model = AutoModelForCausalLM.from_config(config, dtype=size(torch.bfloat16, torch.float32)).eval()
model.forward = maybe_compile(model.forward)
new = size(48, 3)
clock = Clock(warm=2, least=2, per=new)
while True:
    prompts = torch.randint(3, 32000, (8, 64)).to(DEVICE)
    out = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=new,
        min_new_tokens=new,
        do_sample=True,
        top_p=0.9,
        pad_token_id=0,
        cache_implementation="static" if on("static") else None,
    )
    texts = out.tolist()
    if clock.tick():
        break
