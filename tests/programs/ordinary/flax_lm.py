"""A flax transformer with optax, 16 x 512 tokens. Variants: bf16 flash donate nosync scan (a tick is then eight steps)."""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from common import *
from flax.training.train_state import TrainState

C, T, V = size(512, 16), size(512, 8), size(32000, 50)
dtype = jnp.bfloat16 if on("bf16") else jnp.float32


def flash(query, key, value, **_):
    return jax.nn.dot_product_attention(query, key, value, is_causal=True, implementation=size("cudnn", "xla"))


class Model(nn.Module):
    @nn.compact
    def __call__(self, tokens):
        x, mask = nn.Embed(V, C, dtype=dtype)(tokens), nn.make_causal_mask(tokens)
        for _ in range(size(6, 1)):
            attend = nn.MultiHeadDotProductAttention(
                8, dtype=dtype, attention_fn=flash if on("flash") else nn.dot_product_attention
            )
            x += attend(nn.LayerNorm(dtype=dtype)(x), mask=mask)
            x += nn.Dense(C, dtype=dtype)(nn.gelu(nn.Dense(4 * C, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x))))
        return nn.Dense(V, dtype=dtype)(x)


def train_step(state, batch):
    def loss_of(params):
        logits = state.apply_fn(params, batch[:, :-1]).astype(jnp.float32)
        return optax.softmax_cross_entropy_with_integer_labels(logits, batch[:, 1:]).mean()

    loss, grads = jax.value_and_grad(loss_of)(state.params)
    return state.apply_gradients(grads=grads), loss


one_step, steps = train_step, (8,) if on("scan") else ()
if steps:
    train_step = lambda state, batches: jax.lax.scan(one_step, state, batches)
train_step = jax.jit(train_step, donate_argnums=0 if on("donate") else ())
model = Model()
create = lambda key: TrainState.create(
    apply_fn=model.apply, params=model.init(key, jnp.zeros((1, T), jnp.int32)), tx=optax.adamw(3e-4)
)
state = jax.jit(create)(jax.random.key(0))
clock, losses = Clock(wait=lambda: jax.block_until_ready(state), per=sum(steps) or 1), []
while True:
    state, loss = train_step(state, np.random.randint(V, size=(*steps, 16, T + 1), dtype=np.int32))
    losses.append(loss if on("nosync") else float(loss.mean() if steps else loss))
    if clock.tick():
        break
