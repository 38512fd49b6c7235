"""The global names that a file defines, and those that it expects to find."""

import ast
import builtins
import symtable


def bound_names(code: str, *, imports_only: bool = False) -> set[str]:
    symbols = symtable.symtable(code, "", "exec").get_symbols()
    return {s.get_name() for s in symbols if s.is_imported() or (s.is_assigned() and not imports_only)}


def borrowed_names(code: str) -> set[str]:
    """Those that it uses without defining them, or to define them, as in `class Model(Model)`."""
    used, pending = set(), [symtable.symtable(code, "", "exec")]
    while pending:
        scope = pending.pop()
        used |= {s.get_name() for s in scope.get_symbols() if s.is_referenced() and s.is_global()}
        pending += scope.get_children()
    return ((used - bound_names(code)) | _redefined(ast.parse(code))) - set(vars(builtins))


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
