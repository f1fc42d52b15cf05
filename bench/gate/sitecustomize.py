"""Lets many scripts import their packages at once, and then take turns on the GPU. Python runs it before each."""

import ast
import importlib
import os
import pathlib
import sys

# They lie beside the script, and are not on the path yet.
OWN_MODULES = ("common", "account")

if script := os.environ.pop("GATED_SCRIPT", ""):
    for node in ast.parse(pathlib.Path(script).read_text()).body:
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and node.module not in OWN_MODULES):
            exec(ast.unparse(node), {})
    if "torch" in sys.modules:
        # The first optimizer would import it.
        importlib.import_module("torch._dynamo")
    print("ready", flush=True)
    sys.stdin.readline()
