import gzip
import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parents[2]


def shown_in(page):
    return re.findall(r"```console\n\$ gpuguard (.*?)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(("page", "count"), [("tutorial", 6), ("lines", 1), ("busy-gpu", 2), ("gpu-memory", 2)])
def test_its_commands_print_what_a_page_shows(page, count, command, recordings, tmp_path):
    saved = {"slow": "pytorch-host_sync-faulty", "fast": "pytorch-host_sync-mended", "gpt": "nanogpt"}
    for name, fixture in saved.items():
        (tmp_path / f"{name}.json").write_bytes(gzip.decompress((recordings / f"{fixture}.json.gz").read_bytes()))
    shown = shown_in(f"docs/{page}.md")
    assert len(shown) == count
    for words, output in shown:
        paths = (ROOT / word if "/" in word else tmp_path / word if "." in word else word for word in words.split())
        assert output in command(*paths).stdout
