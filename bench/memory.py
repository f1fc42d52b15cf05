#!/usr/bin/env python3
"""Runs programs with faults of memory under `gpuguard run`, then each with the edit that was advised, and then healthy
ones. It prints the verdicts as Markdown, and exits 1 if one is wrong.
"""

import ctypes
import json
import os
import pathlib
import re
import statistics
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import fixtures
import turns

PROGRAMS = pathlib.Path(__file__).resolve().parent.parent / "tests" / "programs"
CHECKS = ("out_of_memory", "memory_growth", "headroom")
PYTORCH, ARRAYS, CUDA = "memory/in_pytorch.py", "memory/in_arrays.py", "memory/in_cuda.cpp"
VARIABLES = {
    "defragment": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "jax_memory_fraction": {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.95"},
    "jax_no_preallocation": {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},
}


class Case(NamedTuple):
    file: str
    argument: str
    # The findings on memory that it must get, and the edits that they must advise.
    checks: str = ""
    edits: str = ""
    # Text on the line that the first finding must name.
    line: str = ""
    # It fills the card or is timed, so nothing runs beside it.
    is_alone: bool = False
    # The argument that stands for its edits. Without one, each is tried by its id.
    mended: str = ""

    @property
    def name(self) -> str:
        return self.argument if self.file.startswith("memory/") else f"{pathlib.Path(self.file).stem}_{self.argument}"


DIES, GROWS, BOTH = "out_of_memory", "memory_growth", "out_of_memory memory_growth"
ALL = (
    Case("ordinary/leak.py", "base", BOTH, "keep_less", "forward_features", True, "fixed"),
    Case("reported/val_graph_oom.py", "fault", DIES, "no_grad", "# cause", True, "fixed"),
    Case(
        "ordinary/hf_llama_lora.py",
        "base",
        "headroom",
        "trainer_micro_batch trainer_no_checkpointing",
        "",
        True,
        "nockpt+batch{}",
    ),
    Case(PYTORCH, "stored_graphs", BOTH, "detach", "# stored_graphs"),
    Case(PYTORCH, "fragments", DIES, "defragment", "# fragments"),
    Case(PYTORCH, "capped", DIES, "memory_fraction smaller_batch"),
    Case(PYTORCH, "longer_later", DIES, "smaller_batch"),
    Case(PYTORCH, "large_batch", DIES, "smaller_batch", is_alone=True),
    Case(PYTORCH, "large_model", DIES, "smaller_model", "# large_model", True),
    Case(PYTORCH, "neighbour", DIES, "free_gpu", is_alone=True),
    Case(PYTORCH, "idle_cache", DIES, "empty_cache", "# idle_cache", True),
    Case(PYTORCH, "accumulation", "headroom", "micro_batch", is_alone=True),
    Case(PYTORCH, "recomputation", "headroom", "no_checkpointing", is_alone=True),
    Case(ARRAYS, "jax_leak", BOTH, "drop_arrays"),
    Case(ARRAYS, "cupy_leak", BOTH, "drop_arrays"),
    Case(ARRAYS, "jax_capped", DIES, "jax_memory_fraction", "# jax_capped", True),
    Case(ARRAYS, "jax_beside_cupy", DIES, "jax_no_preallocation", "# jax_beside_cupy", True),
    Case(ARRAYS, "cupy_capped", DIES, "cupy_memory_limit", "# cupy_capped"),
    Case(ARRAYS, "cupy_too_large", DIES, "smaller_problem", "# cupy_too_large", True),
    Case(CUDA, "leak", BOTH, "free_blocks", "// leak", True),
    Case(CUDA, "stream_leak", BOTH, "free_blocks", "// stream_leak", True),
    Case(CUDA, "textures", GROWS, "destroy_handles", is_alone=True),
    Case(ARRAYS, "handles", GROWS, "destroy_handles", "# handles", True),
    *(Case(PYTORCH, each) for each in ("caught", "warming_cache", "varying_shapes", "first_validation")),
    *(
        Case(f"ordinary/{each}.py", "base")
        for each in ("hf_bert", "hf_generate", "lightning_cifar", "gnn", "nanogpt", "eval_ckpt")
    ),
    Case("ordinary/flax_lm.py", "base", is_alone=True),
    *(
        Case(f"reported/{each}.py", "fault")
        for each in (
            "anomaly_mode",
            "compile_counter",
            "cupy_small_grid",
            "gc_each_step",
            "hooks_pile_up",
            "moe_masks",
            "no_kv_cache",
            "sdpa_math",
        )
    ),
)


class Run(NamedTuple):
    name: str
    case: Case
    arguments: tuple[str, ...]
    variables: dict[str, str]
    is_bare: bool = False


def most_used_during(process: "subprocess.Popen[bytes]") -> int:
    """By NVML, from outside. It ends a process that takes over two minutes."""
    nvml, card, figures = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), (ctypes.c_ulonglong * 3)()
    nvml.nvmlInit_v2()
    nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(card))
    most, end = 0, time.monotonic() + 120
    while process.poll() is None:
        nvml.nvmlDeviceGetMemoryInfo(card, figures)
        most = max(most, figures[0] - figures[1])
        process.kill() if time.monotonic() > end else time.sleep(0.01)
    return most


def execute(runs: list[Run], directory: pathlib.Path, build: pathlib.Path) -> None:
    """The scripts import their packages side by side. Those that may share the card run first."""
    card, shared = threading.Lock(), threading.Semaphore(8)

    def one(run: Run) -> None:
        base, script = directory / run.name, PROGRAMS / run.case.file
        program = [build / "bench" / "memory_in_cuda"] if run.case.file == CUDA else [sys.executable, script]
        wrapper = [] if run.is_bare else [build / "gpuguard", "run", "--save", f"{base}.recording.json", "--"]
        words = [*wrapper, *program, *run.arguments]
        gate = {"PYTHONPATH": str(pathlib.Path(__file__).with_name("gate")), "GATED_SCRIPT": str(script)}
        is_gated = run.case.file not in (CUDA, ARRAYS) and "flax" not in run.case.file
        variables = os.environ | run.variables | (gate if is_gated else {}) | {"TMPDIR": str(directory)}

        def start() -> "subprocess.Popen[bytes]":
            with open(f"{base}.log", "w") as log:
                return subprocess.Popen(
                    list(map(str, words)), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=variables
                )

        process = start() if is_gated else None
        if process is not None and process.stdout is not None:
            process.stdout.readline()
        with card if run.case.is_alone else shared:
            began, process = time.monotonic(), process or start()
            with ThreadPoolExecutor(1) as reader:
                printed = reader.submit(process.communicate, b"\n")
                used = most_used_during(process)
        step = re.findall(r"step_ms ([\d.]+)", printed.result()[0].decode())
        facts = {"status": process.returncode, "used": used, "step_ms": float(step[-1]) if step else None}
        pathlib.Path(f"{base}.result.json").write_text(json.dumps(facts))
        print(f"{run.name}: status {process.returncode} in {time.monotonic() - began:.0f} s", file=sys.stderr)

    for is_alone in (False, True):
        with ThreadPoolExecutor(14) as pool:
            list(pool.map(one, [each for each in runs if each.case.is_alone == is_alone]))


def outcome(name: str, directory: pathlib.Path, build: pathlib.Path) -> dict[str, Any]:
    """Growth is judged by what was printed, as it must be told long before the end."""
    path = directory / f"{name}.recording.json"
    if not path.exists():
        return {"status": None, "findings": [], "warned": set(), "holders": []}
    why = turns.explained(path, build)
    findings = [
        each
        for one in (why, *why["others"])
        for each in one["findings"]
        if each["check"] in CHECKS and each["status"] != "pass"
    ]
    printed = set(re.findall(r"^WARN +(memory_growth)", (directory / f"{name}.log").read_text(), re.MULTILINE))
    return dict(json.loads((directory / f"{name}.result.json").read_text())) | {
        "findings": findings,
        "warned": printed | {each["check"] for each in findings if each["check"] != GROWS},
        "holders": why["memory"]["holders"],
        "said": turns.unrecorded_ns(why) if why["gpu"] is not None else 0,
    }


def mended_runs(case: Case, found: dict[str, Any]) -> list[Run]:
    texts = {edit["id"]: edit["text"] for each in found["findings"] for edit in each["edits"]}
    numbers = {
        edit: (re.findall(r"(?:1/|by |micro-batch |into )(\d+)", text) or ["1"])[0] for edit, text in texts.items()
    }
    if case.mended:
        return [
            Run(f"{case.name}-mended", case, (case.mended.format(2 * int(numbers.get("trainer_micro_batch", 1))),), {})
        ]
    edits = [each for each in case.edits.split() if each in texts]
    return [
        Run(f"{case.name}-{each}", case, (case.argument, each, numbers[each]), VARIABLES.get(each, {}))
        for each in edits
    ]


def judge(case: Case, directory: pathlib.Path, build: pathlib.Path) -> bool:
    """Prints its row, and returns whether all is right."""
    found, missed, notes = outcome(case.name, directory, build), [], []
    first: Any = found["findings"][0] if found["findings"] else {"source": "", "edits": []}
    edits = [each["id"] for each in first["edits"]]
    if (
        found["status"] is None
        or found["warned"] != set(case.checks.split())
        or not set(case.edits.split()) <= set(edits)
    ):
        missed.append("the verdict")
    lines = enumerate((PROGRAMS / case.file).read_text().splitlines(), 1)
    if case.line and first["source"] not in [
        f"{case.file.split('/')[1]}:{i}" for i, text in lines if case.line in text
    ]:
        missed.append("the line")
    off = (
        sum(each["bytes"] for each in found["holders"]) / found["used"] - 1
        if found["holders"] and case.is_alone
        else None
    )
    if off is not None and abs(off) > 0.03:
        missed.append("NVML's figure")
    for run in mended_runs(case, found):
        after = outcome(run.name, directory, build)
        if after["status"] != 0 or after["warned"] - {"headroom"}:
            missed.append(run.name)
        elif case.checks == "headroom":
            said = found["said"] / (found["said"] - first["saving_ns"])
            before, later = (
                json.loads((directory / f"{each}-bare.result.json").read_text()) for each in (case.name, run.name)
            )
            notes.append(f"said {said:.2f}x, gained {before['step_ms'] / later['step_ms']:.2f}x")
        else:
            notes.append(f"1/{run.arguments[2]} fits" if run.arguments[2:] > ("1",) else "mended")
    cells = [case.name, ", ".join(sorted(found["warned"])), first["source"], ", ".join(f"`{each}`" for each in edits)]
    cells += [", ".join(notes + [f"**missed: {each}**" for each in missed]), "" if off is None else f"{off:+.1%}"]
    print(f"| {' | '.join(cells)} |")
    return not missed


def write_fixture(case: Case, directory: pathlib.Path, build: pathlib.Path, into: pathlib.Path) -> None:
    """Headroom needs some steps too, so only the case with the fewest launches is kept."""
    path = directory / f"{case.name}.recording.json"
    run, why = json.loads(path.read_text()), turns.explained(path, build)
    step = turns.unrecorded_ns(why) if why["gpu"] is not None else 0
    if case.name == "recomputation":
        fixtures.save(fixtures.first_part(run, 5 * step), into / f"{case.name}.json.gz")
    elif case.checks != "headroom":
        steps = why["steps"] if why["step_kind"] != "uncertain" else 0
        fixtures.save(fixtures.only_memory(run, steps, step), into / f"{case.name}.json.gz")


def print_costs(directory: pathlib.Path, build: pathlib.Path) -> bool:
    """Outside any window. Returns whether the process's memory stayed flat over ten million allocations."""
    wrapper = [str(build / "gpuguard"), "run", "--for", "100ms", "--"]
    script, rounds = [sys.executable, str(PROGRAMS / PYTORCH), "turns"], range(5)
    ways = [(way, copy) for copy in range(4) for way in ("bare", "wrapped")]
    jobs = [
        turns.Job(wrapper * (way == "wrapped") + script, [f"{way} {copy} {turn}" for turn in rounds], {})
        for way, copy in ways
    ]
    results = turns.run(jobs, directory, build)
    for key, unit, scale in (("step", "ms", 1e3), ("allocation", "us", 1e6)):
        best = {
            way: [
                min(results[f"{way} {copy} {turn}"][key] for turn in rounds) * scale for of, copy in ways if of == way
            ]
            for way, _ in ways
        }
        bare, wrapped = (statistics.median(each) for each in best.values())
        print(f"\n{key}: {bare:.3g} {unit} bare, {wrapped:.3g} {unit} wrapped, {wrapped / bare:.3f}x")
    churn, seconds = [str(build / "bench" / "memory_in_cuda"), "churn"], []
    for words in (churn, wrapper + churn):
        began = time.monotonic()
        resident = list(map(int, subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout.split()))
        seconds.append(time.monotonic() - began)
    print(f"\nten million allocations: {seconds[0]:.1f} s bare, {seconds[1]:.1f} s wrapped; resident MiB: {resident}")
    return resident[-1] - resident[0] < 16


def main() -> bool:
    parser = turns.parser_for(__doc__, "the cases to run, or `costs`")
    parser.add_argument("--fixtures", type=pathlib.Path, help="also cut the recordings down into this directory")
    given = parser.parse_intermixed_args()
    given.directory.mkdir(parents=True, exist_ok=True)
    directory, build = given.directory.resolve(), given.build.resolve()
    cases = [each for each in ALL if not given.names or each.name in given.names]
    if not given.judge:
        faulty = [Run(each.name, each, (each.argument,), {}) for each in cases]
        execute(faulty, directory, build)
        mended = [run for each in cases for run in mended_runs(each, outcome(each.name, directory, build))]
        timed = [
            each._replace(name=f"{each.name}-bare", is_bare=True)
            for each in faulty + mended
            if each.case.checks == "headroom"
        ]
        execute(mended + timed, directory, build)
    print("| Program | Findings | Line | Edits | With the edit | Holders against NVML |")
    print("|---" * 6 + "|")
    verdicts = [judge(each, directory, build) for each in cases]
    if not given.judge and (not given.names or "costs" in given.names):
        verdicts.append(print_costs(directory, build))
    for each in cases if given.fixtures else ():
        write_fixture(each, directory, build, given.fixtures)
    return not all(verdicts)


if __name__ == "__main__":
    sys.exit(main())
