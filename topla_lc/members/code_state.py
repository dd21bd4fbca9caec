"""Finds what a user's function changes as it runs, such as its counters, logs and caches."""

import dis
import inspect
import re
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

from topla_lc.members.code_text import codes_in

Place = Hashable
"""A container's id, or a holder's id and the name of a variable, an attribute or an item in it."""
_ADDING = ("append", "appendleft", "extend", "insert", "add", "update", "setdefault")
_CONTAINERS = (list, dict, set, deque)


class Variable(NamedTuple):
    place: Place
    value: Any


def variables_of(function: FunctionType) -> dict[str, Variable]:
    """The globals and the variables of its closure that it names, with None for those that have no value yet."""
    steps = (step for code in codes_in(function.__code__) for step in dis.get_instructions(code))
    scope, names = function.__globals__, [one.argval for one in steps if one.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    found = {name: Variable((id(scope), name), scope.get(name)) for name in names}
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return found | {name: Variable((id(cell), None), _contents(cell)) for name, cell in cells}


def attributes_of(holder: Any) -> dict[str, Variable]:
    own: dict[str, Any] = {}
    for base in type(holder).__mro__:
        for name, slot in vars(base).items():
            if isinstance(slot, MemberDescriptorType) and not name.startswith("__"):
                own[name] = getattr(holder, name, None)
    for table in ("__dict__", "__pydantic_private__", "__pydantic_extra__"):
        with suppress(AttributeError, TypeError):  # Not through its own `__getattr__`, which could do anything.
            own |= (vars(holder) if isinstance(holder, type) else object.__getattribute__(holder, table)) or {}
    return {name: Variable(_attribute_place(holder, name), value) for name, value in own.items()}


class State:
    """The places that the functions given to `add` write to, and those that they read."""

    def __init__(self) -> None:
        self.written: set[Place] = set()
        self.read: set[Place] = set()

    def add(self, function: FunctionType, *given: Any) -> None:
        """`given` are its first arguments, such as the object that it is a method of."""
        code, defaults = function.__code__, function.__defaults__ or ()
        names = code.co_varnames[: code.co_argcount]
        known = dict(zip(reversed(names), reversed(defaults), strict=False)) | (function.__kwdefaults__ or {})
        known |= zip(names, given, strict=False)
        scope = variables_of(function) | {name: Variable(None, value) for name, value in known.items()}
        for inner in codes_in(code):
            whole = list(_single_steps(inner))
            stores = Counter(one.argval for one in whole if one.opname == "STORE_FAST")
            # A local variable stands for something outside only if it is set once.
            scope = {name: one for name, one in scope.items() if name not in stores}
            for steps, stored_as in _expressions(whole):
                if (found := self._follow(steps, scope)) and stored_as and stores[stored_as] == 1:
                    scope[stored_as] = Variable(None, found.value)

    def _follow(self, steps: Sequence[tuple[dis.Instruction, Any]], scope: Mapping[str, Variable]) -> Variable | None:
        """Notes what an expression such as `self.cache[key]` does. Returns its value, if it only names one."""
        (first, _), *rest = steps
        is_variable = any(kind in first.opname for kind in ("_GLOBAL", "_DEREF", "_FAST"))
        if not is_variable or first.opname == "STORE_FAST" or (at := scope.get(first.argval)) is None:
            return None
        if first.opname.startswith("STORE"):
            self.written.add(at.place)
            return None
        passed, is_exact = [at.place], True
        for step, key in rest:
            name, is_item = step.opname, "SUBSCR" in step.opname or step.argrepr == "[]"
            is_update = name == "BINARY_OP" and step.argrepr.endswith("=")
            if name.endswith(("_ATTR", "_METHOD")) and step.argval in _ADDING and isinstance(at.value, _CONTAINERS):
                self.written.add(id(at.value))
                self.read.update([id(at.value)] * (step.argval == "setdefault"))
                return None
            if is_item and is_exact and isinstance(at.value, dict) and key is not None:
                at = Variable((id(at.value), key), dict.get(at.value, key))
            elif is_item:  # Any of its items may be meant.
                at, is_exact = Variable(id(at.value), at.value), False
            elif name.endswith(("_ATTR", "_METHOD")):
                if isinstance(at.value, _CONTAINERS) and is_exact:
                    break
                at = _attribute(at.value, step.argval) if is_exact else at
            elif name not in ("COPY", "SWAP", "PUSH_NULL") and not is_update:
                break
            if is_update or name.startswith(("STORE", "DELETE")):
                self.written.add(at.place)
                return None
            passed.append(at.place)
        else:
            self.read.update([*passed, id(at.value)])
            return at if is_exact else None
        self.read.update([*passed, id(at.value)])
        return None


def _single_steps(code: CodeType) -> Iterator[dis.Instruction]:
    """From Python 3.13 on, one step may name two local variables, and has the place of the first."""
    steps = list(dis.get_instructions(code))
    for step, then in zip(steps, [*steps[1:], steps[-1]], strict=True):
        if "_FAST" in step.opname and isinstance(step.argval, tuple):
            first, second = re.findall(r"(?:LOAD|STORE)_FAST", step.opname)
            yield step._replace(opname=first, argval=step.argval[0])
            place = then.positions if then.opname.endswith("_ATTR") else None
            yield step._replace(opname=second, argval=step.argval[1], positions=place)
        else:
            yield step


def _expressions(steps: Sequence[dis.Instruction]) -> Iterator[tuple[list[tuple[dis.Instruction, Any]], str | None]]:
    """The steps of `a.b[c]` all start at `a` in the source. Each comes with the constant before it, if there is one.

    With them comes the local variable that takes the result.
    """
    groups: dict[Any, list[tuple[dis.Instruction, Any]]] = {}
    targets: dict[Any, str | None] = {}
    constant = None
    for step, then in zip(steps, [*steps[1:], None], strict=True):
        if step.positions and step.positions.end_col_offset and (step.opname != "PUSH_NULL"):
            start = step.positions.lineno, step.positions.col_offset
            groups.setdefault(start, []).append((step, constant))
            targets[start] = then.argval if then and then.opname == "STORE_FAST" else None
        if step.opname != "COPY":
            constant = step.argval if step.opname == "LOAD_CONST" and isinstance(step.argval, str) else None
    return ((group, targets[start]) for start, group in groups.items())


def _attribute(holder: Any, name: str) -> Variable:
    inherited = Variable(_attribute_place(holder, name), inspect.getattr_static(holder, name, None))
    return inherited if isinstance(holder, ModuleType) else attributes_of(holder).get(name, inherited)


def _attribute_place(holder: Any, name: str) -> Place:
    """A module's attributes are its functions' globals."""
    return id(vars(holder) if isinstance(holder, ModuleType) else holder), name


def _contents(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None
