"""Unpacks the libraries and listings of the wheels in its arguments, for the doctor, which holds this text.

It answers with one line of JSON, and removes the files when its standard input ends, however the doctor does.
"""

import contextlib
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile

MOST_BYTES = 64 << 30
WANTED = re.compile(r"\.so[.0-9]*$|\.dist-info/(METADATA|RECORD)$")


def unpack(wheel: str, folder: str, room: int) -> "dict[str, str]":
    """The name to show for each file, by its path."""
    with zipfile.ZipFile(wheel) as archive:
        members = [member for member in archive.infolist() if WANTED.search(member.filename)]
        size = sum(member.file_size for member in members)
        if size > MOST_BYTES:
            raise ValueError("it unpacks to more than 64 GiB")
        if size > room:
            raise ValueError(f"there is no room for its {size >> 20} MiB in {tempfile.gettempdir()}: set TMPDIR")
        return {archive.extract(member, folder): f"{wheel}/{member.filename}" for member in members}


def unpack_all(wheels: "list[str]", root: str) -> "dict[str, object]":
    projects = [os.path.basename(wheel).split("-")[0].lower() for wheel in wheels]
    shown = {}
    for number, (wheel, project) in enumerate(zip(wheels, projects)):  # noqa: B905  # Python 3.6 must run this
        # Together, as pip would install them, but for several releases of one project.
        folder = os.path.join(root, "all" if projects.count(project) == 1 else str(number))
        try:
            shown.update(unpack(wheel, folder, shutil.disk_usage(root).free))
        except Exception as failure:  # each decompressor has its own
            return {"error": f"cannot read {wheel}: {failure}"}
    return {"root": root, "shown": shown}


with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="gpuguard-") as directory:
    print(json.dumps(unpack_all(sys.argv[1:], os.path.realpath(directory))), flush=True)
    sys.stdin.read()
