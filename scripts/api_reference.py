#!/usr/bin/env python3
"""Writes docs/api-cpp.md from the interface headers, and docs/api-python.md from the package."""

import argparse
import ast
import pathlib
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator

PROJECT = pathlib.Path(__file__).resolve().parents[1]
HEADERS = PROJECT / "include" / "gpuguard"
PACKAGE = PROJECT / "tools" / "python" / "gpuguard"
# scripts/lint fetches it.
FORMATTER = PROJECT / ".deps" / "clang_format" / "data" / "bin" / "clang-format"
PARTS = "core preflight snapshot files explain recording scopes timing memory tuning cudnn watch cluster mpi torch"

TOKEN = re.compile(r"""///<[^\n]*|//[^\n]*|"(?:\\.|[^"\\])*"|(?<!\w)'(?:\\.|[^'\\])'|\w+|::|\s+|.""")
# What only the compiler needs.
NOISE = re.compile(
    r"(?:,\s*)?(?:detail::\w+|source_location) \w+ =\s+[\w:]+(?:\(\))?(?=\s*[,)])"
    r"|,\s*cudaStream_t \w+ = GPUGUARD_DETAIL_DEFAULT_STREAM"
    r"|__attribute__\(\((?:[^()]|\([^()]*\))*\)\)\s*|\[\[nodiscard\]\]\s*|GPUGUARD_DETAIL_(?:THROWS|PER_MODULE|API)\s*"
    r"|\binline |\s*: detail::stack_only"
)
CLOSERS = {"(": ")", "{": "}"}


def until_closed(tokens: Iterator[str], opener: str) -> str:
    text = opener
    for token in tokens:
        text += until_closed(tokens, token) if token in CLOSERS else token
        if token == CLOSERS[opener]:
            break
    return text


def declarations(tokens: Iterator[str], is_public: bool = True) -> str:
    """Up to the end of the scope, without bodies and private members."""
    kept, comment, code = "", "", ""
    for token in tokens:
        if token == "}":
            break
        if token.startswith("///<") and not code.strip():
            kept += comment + token if is_public else ""
            comment = ""
        elif token.startswith("//"):
            comment += token if token.startswith("///") and not code else ""
        elif token.isspace() and not code:
            comment += token
        elif token == ":" and code in ("public", "private", "protected"):
            is_public, comment, code = code == "public", "", ""
        elif token == "{" and (kind := re.match(r"(?:template <.*>\s+)?(class|struct)\b", code, re.DOTALL)):
            code += ("{" if kind[1] == "struct" else "{ public:") + declarations(tokens, kind[1] == "struct") + "\n}"
        elif token == ";" or (token == "{" and re.search(r"\)[\w\s&]*$", code) and not code.startswith("enum")):
            if token == "{":
                until_closed(tokens, token)
            is_function = token == "{"
            code = re.sub(r"(\)[\w ]*)\s+: .*", r"\1", code, flags=re.DOTALL) if is_function else code
            if (
                is_public
                and not code.startswith(("friend ", "static_assert"))
                and "detail::" not in code.partition("(")[0]
            ):
                kept += f"{comment}{code.rstrip()};"
            comment, code = "", ""
        else:
            code += until_closed(tokens, token) if token in CLOSERS else token
    return kept


def interface_of(part: str) -> str:
    files = ["detail/base/config", part] if part == "core" else [part]
    text = "".join((HEADERS / f"{file}.hpp").read_text() for file in files).replace("\\\n", "")
    macros = re.findall(r"(?:^///.*\n)*^#define GPUGUARD_(?!DETAIL)\w+(?:\([^)]*\))?", text, re.MULTILINE)
    interface = re.findall(
        r"^GPUGUARD_DETAIL_BEGIN_INTERFACE\n(.*?)^GPUGUARD_DETAIL_END_INTERFACE", text, re.MULTILINE | re.DOTALL
    )
    code = re.sub(
        r"^namespace detail \{.*?^\}  // namespace detail", "", "".join(interface), flags=re.MULTILINE | re.DOTALL
    )
    code = re.sub(
        r"^(?:///.*\n)*#.*\n|^.*namespace GPUGUARD_DETAIL_SCOPES.*\n|^class tuner;", "", code, flags=re.MULTILINE
    )
    code = NOISE.sub("", code)
    whole = "\n\n".join([*macros, declarations(iter(TOKEN.findall(code))).strip()])
    formatted = subprocess.run([FORMATTER], input=whole, cwd=PROJECT, capture_output=True, text=True, check=True)
    return formatted.stdout.strip()


def cpp_page() -> str:
    page = (
        "# C++ reference\n\n`scripts/api_reference.py` makes this page from the headers. "
        "All names are in the namespace `gpuguard`.\n"
        "[Installing and settings](settings.md#adding-it-to-a-project) says which header to include.\n"
    )
    for part in PARTS.split():
        page += f"\n## {part}\n\n```c++\n{interface_of(part)}\n```\n"
    return page


def stub_of(node: ast.FunctionDef | ast.ClassDef) -> str:
    about = ast.get_docstring(node)
    lines = [f'"""{about}"""'] if about else []
    if isinstance(node, ast.FunctionDef):
        head = f"def {node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns) if node.returns else None}:"
    else:
        bases = [ast.unparse(base) for base in node.bases if not ast.unparse(base).startswith(("_", "Shown"))]
        head = f"class {node.name}({', '.join(bases)}):".replace("()", "")
        for member in node.body:
            if isinstance(member, ast.AnnAssign) and not ast.unparse(member.target).startswith("_"):
                lines.append(f"{ast.unparse(member.target)}: {ast.unparse(member.annotation)}")
            if isinstance(member, ast.FunctionDef) and (member.name == "__init__" or member.name[0] != "_"):
                lines.append(stub_of(member))
    return head + ("\n" + textwrap.indent("\n".join(lines), "    ") if lines else " ...")


def python_page() -> str:
    trees = {file.name: ast.parse(file.read_text()) for file in PACKAGE.glob("*.py")}
    nodes = {
        node.name: node
        for tree in trees.values()
        for node in tree.body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    listed = next(
        node.value
        for node in trees["__init__.py"].body
        if isinstance(node, ast.Assign) and "__all__" in ast.unparse(node.targets[0])
    )
    page = (
        "# Python reference\n\n`scripts/api_reference.py` makes this page from the package. "
        "[Python](python.md) shows it in use.\n"
        "`Report`, `Timings` and `Explanation` print as text, show in a notebook, and have `to_json()`.\n"
    )
    for name in sorted([*ast.literal_eval(listed), "Requirements"], key=lambda name: (name[0].isupper(), name)):
        page += f"\n## {name}\n\n```python\n{stub_of(nodes[name])}\n```\n"
    return page


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing, and fail if a page is out of date")
    is_check = parser.parse_args().check
    for name, page in {"api-cpp.md": cpp_page(), "api-python.md": python_page()}.items():
        path = PROJECT / "docs" / name
        if not is_check:
            path.write_text(page)
        elif path.read_text() != page:
            sys.exit(f"docs/{name} is out of date: run scripts/api_reference.py")


if __name__ == "__main__":
    main()
