"""Cuts recordings down to fixtures for tests/explain/recorded_loops_test.cpp."""

import gzip
import json
import pathlib
from typing import Any

OWN_FRAME = 0


def last_part(run: Any, span_ns: int) -> Any:
    """It keeps only the texts and frames that are still used, and no host's name or directory."""
    since = max(row[0] for row in run["work"]) - span_ns
    work = [row for row in run["work"] if row[0] >= since]
    launches = {row[3] for row in work}
    first_call = min(row[0] for row in run["calls"] if row[3] in launches)
    calls = [row for row in run["calls"] if row[0] >= first_call]
    ranges = [row for row in run["ranges"] if row[0] >= first_call]
    samples = [row for row in run["samples"] if row[0] >= first_call]

    frames: list[list[int]] = []
    new_ids = {0: 0}

    def keep(stack: int) -> int:
        if stack not in new_ids:
            caller, *rest = run["frames"][stack - 1]
            frames.append([keep(caller), *rest])
            new_ids[stack] = len(frames)
        return new_ids[stack]

    for rows, column in ((work, 10), (calls, 6), (samples, 2)):
        for row in rows:
            row[column : column + 1] = map(keep, row[column : column + 1])
    used = {row[2] for row in work + calls + ranges + frames} | {row[5] for row in calls} | {row[3] for row in frames}
    used |= {row[9] for row in work if len(row) > 9}
    own_files = {row[3] for row in frames if row[1] == OWN_FRAME}
    texts = [
        (text.rpartition("/")[2] if i in own_files else text[:400]) if i in used else ""
        for i, text in enumerate(run["texts"])
    ]
    tables = {"work": work, "calls": calls, "ranges": ranges, "frames": frames, "samples": samples}
    return run | tables | {"host": "", "texts": texts}


def write(recording: pathlib.Path, span_ns: int, directory: pathlib.Path) -> None:
    text = json.dumps(last_part(json.loads(recording.read_text()), span_ns), separators=(",", ":"))
    (directory / f"{recording.name}.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
