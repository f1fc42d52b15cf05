"""PPO on a vectorised point-mass task with range sensors. Usage: ppo_reacher.py fault|fixed"""

import os
import sys
import time

import numpy as np
import torch
import torch.nn as nn
from torch.distributions import Categorical

FIXED = {"fault": False, "fixed": True}[sys.argv[1]]
TINY = os.environ.get("TINY") == "1"
NUM_ENVS, HORIZON, SENSORS, SECONDS = (4, 4, 8, 0.2) if TINY else (128, 32, 252, 4.0)
EPOCHS, MINIBATCHES, GAMMA, LAMBDA, CLIP = 3, 4, 0.99, 0.95, 0.2
MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], np.float32)


class ReacherEnvs:
    def __init__(self, n):
        self.rng = np.random.default_rng(0)
        self.beacons = self.rng.normal(size=(2, SENSORS)).astype(np.float32)
        self.pos = self.rng.uniform(-1, 1, (n, 2)).astype(np.float32)
        self.vel = np.zeros((n, 2), np.float32)
        self.age = np.zeros(n, int)

    def observe(self):
        """One observation per environment."""
        return list(np.hstack([self.pos, self.vel, np.tanh(self.pos @ self.beacons)]))

    def step(self, actions):
        self.vel = 0.9 * self.vel + 0.02 * MOVES[actions]
        self.pos += self.vel
        self.age += 1
        distance = np.linalg.norm(self.pos, axis=1)
        done = (distance < 0.05) | (self.age >= 100)
        self.pos[done] = self.rng.uniform(-1, 1, (done.sum(), 2))
        self.vel[done] = 0
        self.age[done] = 0
        return self.observe(), -distance, done


def mlp(outputs):
    return nn.Sequential(
        nn.Linear(SENSORS + 4, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, outputs)
    )


def main():
    torch.manual_seed(0)
    device = torch.device("cpu" if TINY else "cuda")
    envs = ReacherEnvs(NUM_ENVS)
    actor, critic = mlp(len(MOVES)).to(device), mlp(1).to(device)
    params = [*actor.parameters(), *critic.parameters()]
    optimizer = torch.optim.Adam(params, lr=3e-4, eps=1e-5)

    states = torch.zeros(HORIZON, NUM_ENVS, SENSORS + 4, device=device)
    actions = torch.zeros(HORIZON, NUM_ENVS, dtype=torch.long, device=device)
    logprobs = torch.zeros(HORIZON, NUM_ENVS, device=device)
    rewards = np.zeros((HORIZON, NUM_ENVS), np.float32)
    dones = np.zeros_like(rewards)
    obs = envs.observe()

    update = 0
    while update <= 3 or time.perf_counter() - start < SECONDS:
        if update == 3:
            if not TINY:
                torch.cuda.synchronize()
            start = time.perf_counter()

        with torch.no_grad():
            for t in range(HORIZON):
                states[t] = torch.tensor(np.array(obs) if FIXED else obs, device=device)  # cause
                dist = Categorical(logits=actor(states[t]), validate_args=False)
                actions[t] = dist.sample()
                logprobs[t] = dist.log_prob(actions[t])
                obs, rewards[t], dones[t] = envs.step(actions[t].cpu().numpy())
            last = torch.from_numpy(np.stack(obs)).to(device)
            values = critic(torch.cat([states, last[None]])).squeeze(-1).cpu().numpy()

        advantages, gae = np.zeros_like(rewards), 0.0
        for t in reversed(range(HORIZON)):
            alive = 1 - dones[t]
            gae = rewards[t] + GAMMA * alive * (values[t + 1] + LAMBDA * gae) - values[t]
            advantages[t] = gae
        returns = torch.from_numpy(advantages + values[:-1]).to(device).flatten()
        adv = torch.from_numpy(advantages).to(device).flatten()
        adv = (adv - adv.mean()) / (adv.std() + 1e-8)

        for _ in range(EPOCHS):
            for idx in torch.randperm(len(adv), device=device).chunk(MINIBATCHES):
                x, a = states.flatten(0, 1)[idx], adv[idx]
                dist = Categorical(logits=actor(x), validate_args=False)
                ratio = (dist.log_prob(actions.flatten()[idx]) - logprobs.flatten()[idx]).exp()
                policy_loss = -torch.min(ratio * a, ratio.clamp(1 - CLIP, 1 + CLIP) * a).mean()
                value_loss = nn.functional.mse_loss(critic(x).squeeze(-1), returns[idx])
                loss = policy_loss + 0.5 * value_loss - 0.01 * dist.entropy().mean()
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(params, 0.5)
                optimizer.step()
        update += 1

    if not TINY:
        torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    print(f"updates {update} mean reward {rewards.mean():.3f}")
    print(f"step_ms {1000 * elapsed / (update - 3):.3f}")


if __name__ == "__main__":
    main()
