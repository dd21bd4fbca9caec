"""A function's own code as plain data, without its comments, its docstring, its place or its variables' names."""

import ast
import dis
import linecache
import warnings
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from topla_lc._util import digest

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_NO_EFFECT = ("annotation", "returns", "type_comment", "type_params", "kind", "ctx")
_NO_STEP = ("NOP", "RESUME", "EXTENDED_ARG", "COPY_FREE_VARS", "PUSH_NULL")
_hashes: dict[CodeType, str | None] = {}


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def source_hash(function: FunctionType) -> str | None:
    """The same in every version of Python. None if there is no source, or it is not what is running."""
    code = function.__code__
    if code not in _hashes:  # Its file may be edited while the program runs.
        tree, compiled = _parsed("".join(linecache.getlines(code.co_filename, function.__globals__)))
        node = _definition_of(code, tree) if code in compiled else None
        _hashes[code] = digest(_plain_definition(node)) if node else None
    return _hashes[code]


def bytecode_hash(code: CodeType) -> str:
    steps = [one for one in dis.get_instructions(code) if one.opname not in _NO_STEP]

    def plain(step: dis.Instruction) -> Any:
        if step.opcode in dis.hasjrel:
            return step.opname, sum(one.offset < step.argval for one in steps)
        if isinstance(step.argval, CodeType):
            return bytecode_hash(step.argval)
        shown = sorted(map(repr, step.argval)) if isinstance(step.argval, frozenset) else repr(step.argval)
        return step.opname.replace("DEREF", "GLOBAL").replace("METHOD", "ATTR"), shown

    return digest(code.co_varnames, list(map(plain, steps)))


@lru_cache(maxsize=8)
def _parsed(text: str) -> tuple[ast.AST, set[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):  # They were given when it was imported.
            tree = ast.parse(text)
            return tree, set(codes_in(compile(tree, "", "exec", dont_inherit=True)))
    except (SyntaxError, ValueError):
        return ast.Pass(), set()


def _definition_of(code: CodeType, tree: ast.AST) -> _Definition | None:
    """Of several lambdas on a line, it is the innermost one whose body holds its first step."""
    found: _Definition | None = None
    spans = [((line, left), (end, right)) for line, end, left, right in code.co_positions() if right]
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and code.co_name == "<lambda>" and node.lineno == code.co_firstlineno:
            start, end = (node.body.lineno, node.body.col_offset), (node.body.end_lineno, node.body.end_col_offset)
            found = node if spans and start <= spans[0][0] and spans[0][1] <= end else found
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name == code.co_name:
            found = node if min(one.lineno for one in (node, *node.decorator_list)) == code.co_firstlineno else found
    return found


def _plain_definition(node: _Definition) -> Any:
    inner = list(ast.walk(node))
    shared = {name for one in inner if isinstance(one, ast.Global | ast.Nonlocal) for name in one.names}
    assigned = {one.id for one in inner if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)}
    own, numbers = ({one.arg for one in inner if isinstance(one, ast.arg)} | assigned) - shared, dict[str, int]()

    def plain(part: Any) -> Any:
        if isinstance(part, list):
            return [plain(one) for one in part if not _does_nothing(one)]
        if isinstance(part, ast.JoinedStr):  # Some versions of Python add empty pieces.
            return ["text", plain([one for one in part.values if getattr(one, "value", None) != ""])]
        if isinstance(part, ast.Name | ast.arg):
            name = part.id if isinstance(part, ast.Name) else part.arg
            return numbers.setdefault(name, len(numbers)) if name in own else name
        if not isinstance(part, ast.AST):
            return repr(part)
        fields = {name: value for name, value in ast.iter_fields(part) if name not in _NO_EFFECT}
        return [type(part).__name__, {name: plain(one) for name, one in fields.items() if one not in (None, [])}]

    return [type(node).__name__, plain(node.args), plain(node.body)]


def _does_nothing(node: Any) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Global | ast.Nonlocal | ast.Pass)
