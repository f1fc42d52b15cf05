"""Cuts recordings down to fixtures for the tests in tests/explain."""

import gzip
import json
import pathlib
from typing import Any

OWN_FRAME = 0


def first_part(run: Any, span_ns: int) -> Any:
    """The first steps are those with shapes."""
    everything = sorted(run["work"])
    # The first launches may be held up while the recorder starts, so the last ones tell how many fill the span.
    work = everything[: sum(row[0] >= everything[-1][0] - span_ns for row in everything)]
    launches = {row[3] for row in work}
    last_call = max(row[0] + row[1] for row in run["calls"] if row[3] in launches)
    calls, ranges, samples = (
        [row for row in run[table] if row[0] + row[1] <= last_call] for table in ("calls", "ranges", "samples")
    )

    return with_only(run, work, calls, ranges, samples)


def with_only(run: Any, work: Any, calls: Any, ranges: Any, samples: Any) -> Any:
    """It keeps only the texts and frames in use, and no host or directory."""
    gpus = run.get("memory", {"gpus": []})["gpus"]
    failures = [gpu["failure"] for gpu in gpus if gpu["failure"]]
    censuses = [gpu[key] for gpu in gpus for key in ("peak", "latest")] + [each["census"] for each in failures]
    sites = [row for census in censuses for row in census["sites"]]
    frames: list[list[int]] = []
    new_ids = {0: 0}

    def keep(stack: int) -> int:
        if stack not in new_ids:
            caller, *rest = run["frames"][stack - 1]
            frames.append([keep(caller), *rest])
            new_ids[stack] = len(frames)
        return new_ids[stack]

    for rows, column in ((work, 10), (calls, 6), (samples, 2), (sites, 0)):
        for row in rows:
            row[column : column + 1] = map(keep, row[column : column + 1])
    for each in failures:
        each["stack"] = keep(each["stack"])
    used = (
        {row[2] for row in work + calls + ranges + frames + sites}
        | {row[5] for row in calls}
        | {row[3] for row in frames}
    )
    used |= {row[9] for row in work + calls if len(row) > 9}
    own_files = {row[3] for row in frames if row[1] == OWN_FRAME}
    texts = [
        (text.rpartition("/")[2] if i in own_files else text[:400]) if i in used else ""
        for i, text in enumerate(run["texts"])
    ]
    tables = {"work": work, "calls": calls, "ranges": ranges, "frames": frames, "samples": samples}
    return run | tables | {"host": "", "texts": texts}


def only_memory(run: Any, steps: int, step_ns: int) -> Any:
    """The steps are taken to be the last of its work, unless the recording says when they began."""
    memory = run["memory"]
    if not memory["step_ns"] and steps > 1:
        end = memory["origin_ns"] + max(row[0] for row in run["work"])
        memory |= {"step_ns": step_ns, "steady_since_ns": max(end - steps * step_ns, 0)}
    return with_only(run, [], [], [], []) | {"gpus": [], "cpu": []}


def save(run: Any, path: pathlib.Path) -> None:
    path.write_bytes(gzip.compress(json.dumps(run, separators=(",", ":")).encode(), mtime=0))


def write(recording: pathlib.Path, span_ns: int, directory: pathlib.Path) -> None:
    save(first_part(json.loads(recording.read_text()), span_ns), directory / f"{recording.name}.gz")
