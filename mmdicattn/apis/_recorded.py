"""The config that a checkpoint records as text, read without running it."""

import ast
from collections.abc import Mapping
from typing import Any


class Unreadable:
    """Stands for an expression that is not plain data."""

    def __repr__(self) -> str:
        return '<code>'

    def __bool__(self) -> bool:
        raise TypeError('it has code in place of a value')


def recorded_config(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config's top-level values, or none if it has no config."""
    text = meta.get('cfg') or meta.get('config')  # mmengine's, or mmcv 1's
    if not isinstance(text, str):
        return {}
    try:
        return {
            target.id: _data(statement.value)
            for statement in ast.parse(text).body
            if isinstance(statement, ast.Assign)
            for target in statement.targets
            if isinstance(target, ast.Name)
        }
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return {}


def _data(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Name(id='dict'), args=[], keywords=items):
            if all(item.arg for item in items):
                return {item.arg: _data(item.value) for item in items}
        case ast.Call(func=ast.Name(id='dict'), args=[inner], keywords=[]):
            return _data(inner)
        case ast.Dict(keys=keys, values=values):
            names = [k.value for k in keys if isinstance(k, ast.Constant)]
            if len(names) == len(values):
                return dict(zip(names, map(_data, values), strict=True))
        case ast.List(elts=values):
            return [_data(value) for value in values]
        case ast.Tuple(elts=values):
            return tuple(map(_data, values))
        case ast.Constant(value=value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int(x) | float(x))):
            return -x
    return Unreadable()
