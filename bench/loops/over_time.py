"""Takes turns at a GPU-bound and a launch-bound PyTorch loop, and prints their steps and its memory over time."""

import json
import sys
import time

import harness
import in_pytorch
import models
import psutil
import torch


def main(seconds: float) -> None:
    began = time.time()
    torch.cuda.init()
    gpu_bound = models.forever(models.trainer(models.perceptron(6, 4096), autocast=False), models.rows(4096, 4096))
    launch_bound = in_pytorch.launch_bound(True)

    def one_round() -> dict[str, float]:
        return {
            "from": time.time() - began,
            "gpu_bound": harness.mean_step(gpu_bound, 8, torch.cuda.synchronize, warm_up=0),
            "launch_bound": harness.mean_step(launch_bound, 8, torch.cuda.synchronize, warm_up=0),
            "until": time.time() - began,
            "mib": psutil.Process().memory_info().rss / (1 << 20),
        }

    rounds = []
    while time.time() - began < seconds:
        rounds.append(one_round())
    with torch.profiler.profile(with_stack=True):
        profiled = [one_round() for _ in range(12)]
    print(json.dumps({"began": began, "rounds": rounds, "profiled": profiled}))


if __name__ == "__main__":
    main(float(sys.argv[1]))
