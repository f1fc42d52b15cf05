"""Prints the files for clang-tidy to read, largest first, and writes their compile_commands.json.

usage: lint_units.py COMPILE_COMMANDS WORK_DIRECTORY PREFIX < SOURCES
Sources that are built as one file are read as one, from a copy whose name begins with PREFIX.
"""

import json
import pathlib
import re
import sys

database, work, prefix = pathlib.Path(sys.argv[1]), pathlib.Path(sys.argv[2]).resolve(), sys.argv[3]
tests = pathlib.Path("tests").resolve()
unread = {pathlib.Path(line).resolve() for line in sys.stdin.read().splitlines()}
commands: list[dict[str, str]] = []
sizes: dict[pathlib.Path, int] = {}

for entry in json.loads(database.read_text()):
    whole = pathlib.Path(entry["file"])
    is_unity = whole.parent.name == "Unity"
    names = re.findall(r'#include "(.*)"', whole.read_text()) if is_unity else [whole]
    # Some sources are compiled several times over; once is enough.
    parts = [part for name in names if (part := pathlib.Path(name).resolve()) in unread]
    unread.difference_update(parts)
    units = {part: [part] for part in parts}
    if len(parts) > 1:
        # The folder decides which .clang-tidy applies.
        folder = work / "tests" if parts[0].is_relative_to(tests) else work
        joined = folder / f"{prefix}-{whole.parent.parent.stem}-{whole.stem}.cpp"
        joined.write_text("".join(f'#include "{part}"  // NOLINT(bugprone-suspicious-include)\n' for part in parts))
        units = {joined: parts}
    for unit, sources in units.items():
        # These are for g++ alone.
        command = re.sub(r" -include \S+cmake_pch\S+| --param=\S+", "", entry["command"])
        commands.append(dict(entry, file=str(unit), command=command.replace(str(whole), str(unit))))
        sizes[unit] = sum(source.stat().st_size for source in sources)

(work / "compile_commands.json").write_text(json.dumps(commands))
# For a file that this build leaves out, clang-tidy borrows a neighbour's command.
print(*sorted(sizes, key=sizes.__getitem__, reverse=True), *sorted(unread), sep="\n")
