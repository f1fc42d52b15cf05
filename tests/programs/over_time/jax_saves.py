"""A JAX perceptron that is evaluated and pickled at intervals."""

import itertools
import os
import pickle
import tempfile

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np
import optax
from account import SECS, Account

WIDTH, BATCH, INTERVAL, EVAL_BATCHES = (2048, 512, 1500, 600) if jax.default_backend() == "gpu" else (16, 8, 1500, 300)
optimizer = optax.adam(1e-4)
rng = np.random.default_rng(0)


def init(sizes):
    return [
        (jnp.asarray(rng.standard_normal((m, n), np.float32) * m**-0.5), jnp.zeros(n))
        for m, n in itertools.pairwise(sizes)
    ]


def predict(params, x):
    for w, b in params[:-1]:
        x = jax.nn.relu(x @ w + b)
    w, b = params[-1]
    return x @ w + b


@jax.jit
def update(params, opt_state, x, y):
    loss_fn = lambda p: optax.softmax_cross_entropy_with_integer_labels(predict(p, x), y).mean()
    loss, grads = jax.value_and_grad(loss_fn)(params)
    updates, opt_state = optimizer.update(grads, opt_state)
    return optax.apply_updates(params, updates), opt_state, loss


@jax.jit
def accuracy(params, x, y):
    return (predict(params, x).argmax(1) == y).mean()


def evaluate(params, batches):
    return np.mean(
        [float(accuracy(params, *batch)) for batch in itertools.islice(itertools.cycle(batches), EVAL_BATCHES)]
    )


def save_checkpoint(path, state):
    with open(path, "wb") as f:
        pickle.dump(jax.device_get(state), f)


def main(directory):
    batches = [(x, x[:, :16].argmax(1).astype(np.int32)) for x in rng.standard_normal((96, BATCH, 128), np.float32)]
    params = init([128, *[WIDTH] * 6, 16])
    opt_state = optimizer.init(params)
    account = Account()
    for step, (x, y) in enumerate(itertools.cycle(batches[:64]), 1):
        params, opt_state, loss = update(params, opt_state, x, y)
        loss = float(loss)
        account.book("training")
        if step % INTERVAL == 0:
            print(f"step {step} loss {loss:.3f} accuracy {evaluate(params, batches[64:]):.3f}")  # cause
            account.book("validation")
            save_checkpoint(os.path.join(directory, "state.pkl"), (params, opt_state))  # cause
            account.book("checkpoints")
        if account.elapsed > SECS:
            break
    account.show()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(directory)
