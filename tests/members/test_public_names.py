"""Other libraries' private names may change in any release, so the package keeps to their public ones."""

import ast
from pathlib import Path

import topla_lc

NODES = [
    node for path in Path(topla_lc.__file__).parent.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))
]
OF_A_NAMED_TUPLE = {"_asdict", "_fields", "_make", "_replace"}
FOR_SUBCLASSES = {"_acall_with_config", "_agenerate", "_call_with_config", "_get_ls_params"}
STILL_NEEDED = {
    "_attn_implementation",  # Which attention a transformers model runs.
    "_get_llm_string",  # The keys of kept samples hold its text.
    "_linear_pointwise",  # oneDNN's kernel. It is used only if it is there.
}


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_no_private_name_or_module_is_imported():
    imports = [node for node in NODES if isinstance(node, ast.Import | ast.ImportFrom)]
    paths = {f"{getattr(node, 'module', '')}.{one.name}".lstrip(".") for node in imports for one in node.names}
    private = {path for path in paths if not path.startswith("topla_lc") and any(map(is_private, path.split(".")))}
    assert not private


def test_every_private_attribute_is_the_packages_own():
    attributes = [node for node in NODES if isinstance(node, ast.Attribute) and is_private(node.attr)]
    own = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own |= {node.name for node in NODES if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)}
    own |= {node.id for node in NODES if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    assert {node.attr for node in attributes} - own - OF_A_NAMED_TUPLE - FOR_SUBCLASSES <= STILL_NEEDED
