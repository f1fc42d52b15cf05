"""The pictures in docs/: the copy curves, and a timeline from a Chrome trace.

usage: plots.py TRACE.json PICTURE.png
"""

import json
import sys
from typing import Any

import matplotlib.pyplot as plt

Curve = dict[int, float]


def copy_curves(
    by_size: dict[str, dict[str, Curve]], by_threads: dict[str, Curve], pinned: dict[str, float], gpu: str, path: str
) -> None:
    """Each argument maps a direction's name to GB/s: {label: {bytes: rate}}, {threads: rate} and a rate."""
    figure, (sizes, threads) = plt.subplots(1, 2, figsize=(11, 4), sharey=True, layout="constrained")
    for colour, direction in zip(("tab:blue", "tab:orange"), by_size, strict=True):
        for style, (label, rates) in zip(("-o", ":s"), by_size[direction].items(), strict=True):
            sizes.plot(
                list(rates),
                list(rates.values()),
                style,
                color=colour,
                markersize=4,
                label=f"{label}, {direction}",
            )
        threads.plot(
            list(by_threads[direction]),
            list(by_threads[direction].values()),
            "-o",
            color=colour,
            label=f"gpuguard, {direction}",
        )
        threads.axhline(pinned[direction], color=colour, linestyle="--", label=f"pinned memory, {direction}")
    sizes.set(xscale="log", xlabel="size of the copy", ylabel="GB/s", ylim=(0, None))
    sizes.set_xticks([4**n for n in range(6, 17, 2)], ["4 KiB", "64 KiB", "1 MiB", "16 MiB", "256 MiB", "4 GiB"])
    sizes.minorticks_off()
    threads.set(xlabel="copy threads, for 256 MiB")
    for axes in (sizes, threads):
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8)
    figure.suptitle(f"Copies of ordinary host memory, {gpu}")
    figure.savefig(path, dpi=110)


def timeline(events: list[dict[str, Any]], path: str, outermost: str = "step", count: int = 3) -> None:
    """Draws `count` passes of one scope from the middle of the run, with everything beside them."""
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans = [event for event in events if event["ph"] == "X"]
    passes = [span for span in spans if span["name"] == outermost]
    shown = passes[len(passes) * 2 // 5 :][:count]
    start, end = shown[0]["ts"], shown[-1]["ts"] + shown[-1]["dur"]

    figure, axes = plt.subplots(figsize=(11, 2.1), layout="constrained")
    colours: dict[str, object] = {}
    rows: dict[tuple[int, int], int] = {}
    open_ends: dict[int, list[float]] = {}
    for span in spans:
        if span["ts"] + span["dur"] <= start or span["ts"] >= end:
            continue
        ends = open_ends[span["tid"]] = [time for time in open_ends.get(span["tid"], []) if time > span["ts"] + 0.01]
        row = rows.setdefault((span["tid"], len(ends)), len(rows))
        ends.append(span["ts"] + span["dur"])
        left, width = (span["ts"] - start) / 1000, span["dur"] / 1000
        colour = colours.setdefault(span["name"], plt.cm.Set2(len(colours)))
        axes.barh(row, width, left=left, height=0.9, color=colour, edgecolor="white")
        if span["dur"] > (end - start) / 50:
            axes.text(max(left, 0), row, " " + span["name"], va="center", fontsize=8, clip_on=True)
    axes.set_yticks(list(rows.values()), [tracks[tid] if depth == 0 else "" for tid, depth in rows])
    axes.set(xlabel="ms", xlim=(0, (end - start) / 1000))
    axes.invert_yaxis()
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with open(sys.argv[1], encoding="utf-8") as trace:
        timeline(json.load(trace)["traceEvents"], sys.argv[2])
