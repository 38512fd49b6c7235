"""Static analysis of a Python file: the global names that it defines, and those that it expects to find."""

import ast
import builtins
import symtable
import warnings


def is_python(code: str) -> bool:
    try:
        _symbols(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def bound_names(code: str) -> set[str]:
    """The global names that the code imports or assigns."""
    return {symbol.get_name() for symbol in _symbols(code) if symbol.is_imported() or symbol.is_assigned()}


def assigned_names(code: str) -> set[str]:
    """The global names of the code's own classes, functions and variables."""
    return {symbol.get_name() for symbol in _symbols(code) if symbol.is_assigned()}


def undefined_names(code: str) -> set[str]:
    """The global names that the code uses and does not define.

    A name that is used in its own definition, as in `class Model(Model)`, counts too.
    """
    used, pending = set(), [symtable.symtable(code, "", "exec")]
    while pending:
        scope = pending.pop()
        used |= {s.get_name() for s in scope.get_symbols() if s.is_referenced() and s.is_global()}
        pending += scope.get_children()
    return ((used - bound_names(code)) | _redefined(ast.parse(code))) - set(vars(builtins))


def _symbols(code: str) -> list[symtable.Symbol]:
    with warnings.catch_warnings(action="ignore"):
        return symtable.symtable(code, "", "exec").get_symbols()


def _redefined(tree: ast.Module) -> set[str]:
    names = set()
    for statement in tree.body:
        match statement:
            case ast.ClassDef(name=name, bases=parts):
                pass
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                parts = [value]
            case _:
                continue
        if any(isinstance(node, ast.Name) and node.id == name for part in parts for node in ast.walk(part)):
            names.add(name)
    return names
