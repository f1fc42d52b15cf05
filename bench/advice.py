#!/usr/bin/env python3
"""Applies gpuguard's advice to tests/programs/ordinary for three rounds, and prints the gains as Markdown.

Each edit is one of the program's variants. Exits 1 if a goal is missed.
"""

import argparse
import pathlib
import re
import statistics
import subprocess
import sys
from typing import Any, NamedTuple

import turns

HERE = pathlib.Path(__file__).resolve().parent
ROUNDS = 3
# A shared host's speed drifts. So a program's variants take this many turns each, and the best turn counts.
TURNS = 4


class Program(NamedTuple):
    name: str
    # The variants of the fastest form that is known.
    best: str
    # Forms that the advice is likely to lead to. They are measured at once, which spares a start for each round.
    likely: tuple[str, ...] = ()
    # Those that it starts with.
    given: str = ""
    # It pauses once in so many steps. Its time is then of whole cycles, and its advice is from `gpuguard run`.
    cycle: int = 1


ALL = (
    Program(
        "hf_bert",
        "bf16 nofilter nonblock graphs",
        tuple(f"trainertf32 nofilter nonblock {each}" for each in ("", "graphs", "graphs bf16")),
    ),
    Program("hf_generate", "static"),
    Program(
        "lightning_cifar",
        "graphs epochlog novalidate fused pin workers8",
        ("graphs epochlog", "graphs epochlog fused pin"),
    ),
    Program("gnn", "workers8 pin fused prenorm poolsize nosync", ("workers4 pin fused prenorm",)),
    Program(
        "nanogpt", "bf16 sdpa padvocab fused graphs nosync upload", ("bf16 sdpa", "bf16 sdpa padvocab compile fused")
    ),
    Program("flax_lm", "bf16 flash donate nosync", ("nosync flash bf16", "nosync flash bf16 scan")),
    # With its leak it would run out of memory.
    Program("leak", "graphs", ("compile",), given="fixed"),
    Program("hf_llama_lora", "batch16 nockpt compile", ("batch16 nockpt",)),
    Program("eval_ckpt", "nograd asyncsave compile", cycle=100),
)

VARIANTS = {
    "autocast trainer_bf16 lightning_bf16 jax_half": "bf16",
    "tf32": "tf32",
    "trainer_tf32": "trainertf32",
    "sdpa": "sdpa",
    "jax_attention": "bf16 flash",
    "pad_size": "padvocab",
    "compile trainer_compile lightning_compile": "compile",
    "compile_dynamic": "dynamic",
    "graphs trainer_graphs lightning_graphs": "graphs",
    "static_cache": "static",
    "fused_optimizer": "fused",
    "jax_scan": "scan",
    "read_rarely jax_read_rarely": "nosync",
    "non_blocking": "upload",
    "nan_filter": "nofilter",
    "trainer_non_blocking": "nonblock",
    "workers trainer_workers": "workers{}",
    "pin_memory": "pin",
    "update_metrics": "epochlog",
    "unchecked_metrics": "novalidate",
    "normalise_once": "prenorm",
    "pool_size": "poolsize",
    "channels_last": "cl",
    "no_collect": "freeze",
    "trainer_micro_batch": "batch{}",
    "trainer_no_checkpointing": "nockpt",
    "validate_no_grad validate_autocast": "nograd",
    "save_in_background": "asyncsave",
}
# These change what the program computes, so no best known form has them.
LESS_WORK = {"validate_rarely", "save_rarely", "pause_rarely"}
# Each of these takes the place of the others.
ALTERNATIVES = r"workers\d+|compile|graphs|dynamic"


class Round(NamedTuple):
    variants: frozenset[str]
    edits: tuple[str, ...] = ()
    # The gain that the report before it promised.
    said: float = 1


def name_of(program: Program, variants: frozenset[str]) -> str:
    return f"{program.name}-{'+'.join(sorted(variants)) or 'base'}"


def form_of(program: Program, variants: str) -> frozenset[str]:
    return frozenset(f"{program.given} {variants}".split())


def script_of(program: Program) -> pathlib.Path:
    return HERE.parent / "tests" / "programs" / "ordinary" / f"{program.name}.py"


def next_round(program: Program, last: Round, given: argparse.Namespace) -> Round:
    name = name_of(program, last.variants)
    recording = given.directory / f"{name}.json"
    if program.cycle > 1 and not recording.exists() and not given.judge:
        words = [given.build / "gpuguard", "run", "--save", recording, "--", sys.executable, script_of(program)]
        with recording.with_suffix(".err").open("w") as log:
            subprocess.run([*words, name.partition("-")[2]], stdout=log, stderr=log, check=True)
    why = turns.explained(recording, given.build)
    for each in why["findings"]:
        each["edits"] = [edit for edit in each["edits"] if edit["id"] not in LESS_WORK]
    findings = [each for each in turns.advised(why) if each["edits"]]
    whole = turns.unrecorded_ns(why)
    left = why["after_fixes_ns"]
    for each in findings:
        left *= 1 - each["saving_ns"] / whole if each["is_trade_off"] else 1
    whole += sum(each["saving_ns"] for each in findings if each["check"] == "pauses")
    variants, edits = set(last.variants), {edit["id"]: edit["text"] for each in findings for edit in each["edits"]}
    for edit, text in edits.items():
        for word in next((words for ids, words in VARIANTS.items() if edit in ids.split()), f"?{edit}").split():
            # Llama's step has 16 samples.
            batches = (16 // int(each) for each in re.findall(r"accumulation_steps=(\d+)", text))
            variant = word.format(*re.findall(r"workers=(\d+)", text), *batches)
            if re.fullmatch(ALTERNATIVES, variant):
                kin = r"workers\d+" if "workers" in variant else "compile|graphs|dynamic"
                variants -= {each for each in variants if re.fullmatch(kin, each)}
            variants.add(variant)
    return Round(frozenset(variants), tuple(edits), whole / left)


def measure(wanted: dict[Program, list[frozenset[str]]], given: argparse.Namespace) -> dict[str, Any]:
    """A program is not run again if the directory has all of its variants."""
    results, jobs = turns.load(given.directory), []
    for program, all_variants in wanted.items():
        forms = [*all_variants, *(form_of(program, each) for each in (*program.likely, program.best))]
        names = dict.fromkeys(name_of(program, each) for each in forms)
        # A whole cycle is long enough for the host's drift to cancel.
        count = TURNS if program.cycle == 1 else 1
        for name in names if set(names) - set(results) and not given.judge else ():
            words = [HERE / "loops" / "in_program.py", given.directory / f"{name}.json", script_of(program)]
            command = [sys.executable, *map(str, [*words, name.partition("-")[2], count, program.cycle])]
            variables = {"JAX_COMPILATION_CACHE_DIR": str(given.directory / "jax")}
            jobs.append(turns.Job(command, [name] * count, variables))
    return turns.run(jobs, given.directory, given.build) if jobs else results


def judge(program: Program, rounds: list[Round], results: dict[str, Any]) -> tuple[float, float, bool]:
    """Prints its rows. Returns its gain, the best known, and whether no round failed or slowed it."""
    runs = [results.get(name_of(program, each.variants), {"error": "it has not run"}) for each in rounds]
    seconds = [each["seconds"] for each in runs if "error" not in each]
    if not seconds:
        print(f"| {program.name} | **missed: {runs[0]['error']}** |")
        return 1, 1, False
    fastest = min(
        *seconds, results.get(name_of(program, form_of(program, program.best)), {}).get("seconds", seconds[0])
    )
    gain, best, is_sound = seconds[0] / seconds[-1], seconds[0] / fastest, True
    print(f"| **{program.name}** | | {seconds[0] * 1e3:.3g} | | **{gain:.2f}x** | {best:.2f}x |")
    for number in range(1, len(rounds)):
        step, edits = runs[number].get("seconds"), ", ".join(f"`{each}`" for each in rounds[number].edits)
        missed = runs[number].get("error") or ("slower" if step > 1.03 * seconds[number - 1] else "")
        if any(each[0] == "?" for each in rounds[number].variants):
            missed = "the program has no such variant"
        is_sound = is_sound and not missed
        figures = (
            f"{step * 1e3:.3g} | {rounds[number].said:.2f}x | {seconds[number - 1] / step:.2f}x" if step else "| |"
        )
        print(f"| round {number} | {edits} | {figures} | {f'**missed: {missed}** ' if missed else ''}|")
    return gain, best, is_sound


def main() -> bool:
    given = turns.parser_for(__doc__, "the programs to run").parse_intermixed_args()
    given.directory.mkdir(parents=True, exist_ok=True)
    programs = [each for each in ALL if not given.names or each.name in given.names]
    rounds = {each: [Round(frozenset(each.given.split()))] for each in programs}
    results = measure({program: [own[0].variants] for program, own in rounds.items()}, given)
    for number in range(ROUNDS):
        for program, own in rounds.items():
            if len(own) == number + 1 and "seconds" in results.get(name_of(program, own[-1].variants), {}):
                advised = next_round(program, own[-1], given)
                own += [advised] if advised.variants != own[-1].variants else []
        results = measure({program: [each.variants for each in own] for program, own in rounds.items()}, given)
    print("| Program | Edits | Step, ms | Predicted | Measured | Best known |")
    print("|---" * 6 + "|")
    judged = {program: judge(program, own, results) for program, own in rounds.items()}
    gain, best = (statistics.geometric_mean(each[column] for each in judged.values()) for column in (0, 1))
    print(f"\nThe geometric mean is {gain:.2f}x, which is {gain / best:.0%} of the best known {best:.2f}x.")
    return gain < 0.85 * best or not all(is_sound for _, _, is_sound in judged.values())


if __name__ == "__main__":
    sys.exit(main())
