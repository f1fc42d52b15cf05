"""What `gpuguard run` costs a job outside its recording windows, as ratios to the bare job.

Replicas of each way import side by side, and then take short turns, as processes differ and the host drifts.
The status is 1 if --hang-after costs too much, or could not be measured.
"""

import argparse
import contextlib
import importlib.util
import os
import pathlib
import random
import select
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import time

JOB = pathlib.Path(__file__).resolve().parent / "loops" / "steady_steps.py"
BARE, RECORDED, WATCHED, TRACEML = "bare", "`run --for 1s`", "`run --for 1s --hang-after 5m`", "TraceML"
LOOPS = {"gpt2": "GPT-2 small, launch-bound", "gpu_bound": "GPU-bound", "short": "Short step"}
LIMITS = {"gpt2": 1.05, "gpu_bound": 1.005}
SET_UP_SECONDS, TURN_SECONDS = 15, 3


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def command(way: str, build: pathlib.Path, address: str) -> list[str]:
    if way == TRACEML:
        ports = [f"--aggregator-port={free_port()}", f"--master-port={free_port()}"]
        return [sys.executable, "-m", "traceml_ai.launcher.cli", "run", str(JOB), *ports, "--args", address, "traceml"]
    run = [str(build / "gpuguard"), "run", "--for", "1s"]
    prefix = {BARE: [], RECORDED: [*run, "--"], WATCHED: [*run, "--hang-after", "5m", "--"]}[way]
    return [*prefix, sys.executable, str(JOB), address]


def family(pid: int) -> list[int]:
    """TraceML gives its children process groups of their own, so they are found by descent."""
    children: dict[int, list[int]] = {}
    for stat in pathlib.Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            children.setdefault(int(stat.read_bytes().rpartition(b")")[2].split()[1]), []).append(int(stat.parent.name))
    found = [pid]
    for each in found:
        found += children.get(each, [])
    return found


class Replica:
    """One that fails or hangs is ended, and the others go on."""

    def __init__(self, way: str, build: pathlib.Path, directory: pathlib.Path) -> None:
        directory.mkdir()
        self.way, self.log, self.alive = way, directory / "log", True
        # A step's seconds, by loop and round.
        self.steps: dict[str, list[float]] = {loop: [] for loop in LOOPS}
        self.family: list[int] = []
        self.socket = socket.socket(socket.AF_UNIX)
        self.socket.bind(str(directory / "socket"))
        self.socket.listen()
        with self.log.open("w") as log:
            words = command(way, build, self.socket.getsockname())
            self.process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=directory)

    def connect(self, deadline: float) -> None:
        while not select.select([self.socket], [], [], 0.05)[0]:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.give_up("it did not get ready")
                return
        with self.socket as listener:
            self.socket = listener.accept()[0]
        self.hear(time.monotonic() + TURN_SECONDS)

    def tell(self, line: str) -> None:
        # The missing answer will show a failure.
        with contextlib.suppress(OSError):
            self.socket.sendall(f"{line}\n".encode())

    def hear(self, deadline: float) -> float | None:
        try:
            self.socket.settimeout(max(deadline - time.monotonic(), 0.01))
            return float(self.socket.recv(64))
        except (OSError, ValueError) as failure:
            self.give_up("it did not answer in time" if isinstance(failure, TimeoutError) else "it has ended")
            return None

    def send(self, number: int) -> None:
        for pid in self.family:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def give_up(self, reason: str) -> None:
        self.end()
        last_lines = self.log.read_text(errors="replace").splitlines()[-12:]
        print(f"A replica of {self.way} is dropped, as {reason}.", *last_lines, sep="\n    ", file=sys.stderr)

    def end(self) -> None:
        self.alive = False
        if self.process.poll() is None:
            self.family = family(self.process.pid)
            self.send(signal.SIGKILL)
        self.socket.close()


def living(replicas: list[Replica]) -> list[Replica]:
    return [each for each in replicas if each.alive]


def take_turns(replicas: list[Replica], loop: str, rounds: int, deadline: float) -> None:
    for each in living(replicas):
        each.send(signal.SIGCONT)
        each.tell(loop)
    # A cold disk delays all of them alike, so the limit counts from the first bare one's answer.
    if bare := [each.socket for each in living(replicas) if each.way == BARE]:
        select.select(bare, [], [], 2 * SET_UP_SECONDS)
    set_up = time.monotonic() + SET_UP_SECONDS
    for each in living(replicas):
        each.hear(set_up)
    # Each is suspended between its turns, so that what it does in the background falls into its own time.
    for each in living(replicas):
        each.family = family(each.process.pid)
        each.send(signal.SIGSTOP)
    shuffler = random.Random(loop)
    for _ in range(rounds):
        began, order = time.monotonic(), living(replicas)
        # No way should always follow the same one, which leaves the GPU warmer or cooler.
        shuffler.shuffle(order)
        for each in order:
            each.send(signal.SIGCONT)
            each.tell("")
            if (seconds := each.hear(time.monotonic() + TURN_SECONDS)) is not None:
                each.steps[loop].append(seconds)
                each.send(signal.SIGSTOP)
        if time.monotonic() + min(time.monotonic() - began, TURN_SECONDS) > deadline:
            return


def turns_of(replicas: list[Replica], way: str, loop: str) -> list[list[float]]:
    return [each.steps[loop] for each in replicas if each.way == way and each.steps[loop]]


def by_round(turns: list[list[float]]) -> list[float]:
    rounds = range(max(map(len, turns), default=0))
    return [statistics.median(each[i] for each in turns if i < len(each)) for i in rounds]


def ratios(steps: list[float], bare: list[float]) -> list[float]:
    return [step / base for step, base in zip(steps, bare, strict=False)]


def cell(replicas: list[Replica], way: str, loop: str) -> str:
    turns, bare = turns_of(replicas, way, loop), by_round(turns_of(replicas, BARE, loop))
    if not turns or not bare:
        return "not measured"
    # A bare replica would be its own median in many rounds, so it is held against the others.
    bases = [by_round(turns[:i] + turns[i + 1 :]) if way == BARE else bare for i in range(len(turns))]
    alone = [statistics.median(ratios(each, base or bare)) for each, base in zip(turns, bases, strict=True)]
    spread = f"{len(alone)} replicas {min(alone):.3f} to {max(alone):.3f}"
    if way == BARE:
        return f"{1000 * statistics.median(bare):.2f} ms ({len(bare)} rounds; {spread})"
    rounds = ratios(by_round(turns), bare)
    low, middle, high = statistics.quantiles(rounds, method="inclusive") if len(rounds) > 1 else rounds * 3
    means = [statistics.mean(map(statistics.mean, turns_of(replicas, each, loop))) for each in (way, BARE)]
    return f"**{middle:.3f}** (quartiles {low:.3f} to {high:.3f}; mean {means[0] / means[1]:.3f}; {spread})"


def report(replicas: list[Replica], ways: list[str]) -> bool:
    """True if the limits are kept."""
    print(f"| Way | {' | '.join(LOOPS.values())} |\n|{'---|' * (len(LOOPS) + 1)}")
    for way in ways:
        if any(turns_of(replicas, way, loop) for loop in LOOPS):
            print(f"| {way} | {' | '.join(cell(replicas, way, loop) for loop in LOOPS)} |", flush=True)
        else:
            print(f"{way} is left out, as it failed.", file=sys.stderr)
    faults = []
    for loop, limit in LIMITS.items():
        rounds = ratios(by_round(turns_of(replicas, WATCHED, loop)), by_round(turns_of(replicas, BARE, loop)))
        if not rounds:
            faults.append(f"{LOOPS[loop]}: --hang-after was not measured.")
        elif (ratio := statistics.median(rounds)) > limit:
            faults.append(f"{LOOPS[loop]}: --hang-after costs {ratio - 1:.2%}, which is over {limit - 1:.1%}.")
    for fault in faults:
        print(fault, file=sys.stderr)
    return not faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loop", action="append", choices=LOOPS, help="measure only this one; may be repeated")
    parser.add_argument("--build", type=pathlib.Path, default=pathlib.Path("build"), help="the build directory")
    parser.add_argument("--replicas", type=int, default=3, help="of each way; each needs 5 GiB of GPU memory")
    parser.add_argument("--rounds", type=int, default=20, help="for each loop, as far as the time allows")
    parser.add_argument("--seconds", type=float, default=150, help="the time for the whole run")
    parser.add_argument("--verbose", action="store_true", help="also print what one replica of each way wrote")
    arguments = parser.parse_args()
    if not os.access(arguments.build / "gpuguard", os.X_OK):
        parser.error(f"there is no gpuguard in {arguments.build}")
    for loop in set(LOOPS) - set(arguments.loop or LOOPS):
        del LOOPS[loop]
        LIMITS.pop(loop, None)
    ways = [BARE, RECORDED, WATCHED]
    if importlib.util.find_spec("traceml_ai"):
        ways.append(TRACEML)
    else:
        print("TraceML is left out, as traceml-ai is not installed.", file=sys.stderr)

    # The replicas must be ended on this signal too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    began = time.monotonic()
    replicas: list[Replica] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory, contextlib.ExitStack() as endings:
        for number, way in enumerate(ways * arguments.replicas):
            replicas.append(Replica(way, arguments.build.resolve(), pathlib.Path(directory, str(number))))
            endings.callback(replicas[-1].end)
        # TraceML is the slowest to start, and must leave time for the rest. The others may take longer.
        for each in sorted(replicas, key=lambda each: each.way == TRACEML):
            each.connect(began + arguments.seconds * (0.6 if each.way == TRACEML else 0.75))
        print(f"{len(living(replicas))} were ready in {time.monotonic() - began:.0f} s", file=sys.stderr)
        for done, loop in enumerate(LOOPS):
            # The first has the noisiest turns and the tightest limit, and gets half of the time.
            share = (began + arguments.seconds - time.monotonic()) / (2 if done + 1 < len(LOOPS) else 1)
            take_turns(replicas, loop, arguments.rounds, time.monotonic() + share)
        for each in replicas[: len(ways)] if arguments.verbose else ():
            print(f"{each.way} wrote:\n{each.log.read_text(errors='replace')}", file=sys.stderr)
    print(f"The run took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return 0 if report(replicas, ways) else 1


if __name__ == "__main__":
    sys.exit(main())
