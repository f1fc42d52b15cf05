"""Generation with the key/value cache off: every new token runs the whole prompt again. A step is a token."""

import torch
from common import *
from transformers import LlamaConfig, LlamaForCausalLM

fault = start()
torch.backends.cuda.enable_cudnn_sdp(False)  # keeps planning for each new length out of the picture
with torch.device(DEV):
    model = (
        LlamaForCausalLM(
            LlamaConfig(
                hidden_size=size(2048, 64),
                intermediate_size=size(5632, 64),
                num_hidden_layers=size(16, 1),
                num_attention_heads=16,
                num_key_value_heads=4,
            )
        )
        .bfloat16()
        .eval()
    )
    prompts = torch.randint(3, 32000, size((8, 1024), (1, 8)))
clock = Clock(warm=1, per=24)
while clock.tick():
    model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        min_new_tokens=24,
        max_new_tokens=24,
        do_sample=False,
        pad_token_id=0,
        use_cache=not fault,
    )  # cause
clock.report()
