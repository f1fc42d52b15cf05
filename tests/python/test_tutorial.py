import gzip
import pathlib
import re

ROOT = pathlib.Path(__file__).parents[2]


def shown_in(page):
    return re.findall(r"```console\n\$ gpuguard (.*?)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_its_commands_print_what_it_shows(command, recordings, tmp_path):
    for name, state in (("slow", "faulty"), ("fast", "mended")):
        packed = (recordings / f"pytorch-host_sync-{state}.json.gz").read_bytes()
        (tmp_path / f"{name}.json").write_bytes(gzip.decompress(packed))
    shown = shown_in("docs/tutorial.md")
    assert len(shown) == 3
    for words, output in shown:
        assert output in command(*(tmp_path / word if "." in word else word for word in words.split())).stdout


def test_the_table_of_lines_is_the_fixtures_own(command):
    [(words, output)] = shown_in("docs/lines.md")
    assert output in command(*(ROOT / word if "." in word else word for word in words.split())).stdout
