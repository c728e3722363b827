"""Cells that hold a list or an object, as JSON, Python, NumPy, R or a person would write it."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

_WRAPPERS = r"(np\.|numpy\.|torch\.)?(str_|int\d+|float\d+|bool_|array|tensor|(frozen)?set|list|c)"
_LOOKS_SERIALISED = re.compile(
    rf"""
    [\[({{]+ \s* (['"] | [\])}}]$)  # a quoted item, or none
    | \[? {_WRAPPERS} \(
    | \[ [\d.\s]+ \]$
    | (\[ | \( | \{{) [^\])}},;|:]* [,;|:] [^\])}}]* [\])}}]*$  # bare items, perhaps cut short
    """,
    re.VERBOSE | re.DOTALL,
)
_ITEM_BEFORE_ITEM = re.compile(r"""('[^']*'|"[^"]*"|[\d.]+)(\s+(?=['"\d]))?""")


def looks_serialised(cell: str) -> bool:
    """
    >>> [looks_serialised(cell) for cell in ("[a, b]", "()", "[noise]", "Bark (dog, fox)")]
    [True, True, False, False]
    """
    return bool(_LOOKS_SERIALISED.match(cell))


def parsed(cell: str) -> Any:
    """Nothing in the cell is run. Raises ValueError if it is in no form that we know.

    >>> parsed("[np.str_('a'), 'b']"), parsed("['a' 'b']"), parsed("[a, no]")
    (['a', 'b'], ['a', 'b'], ['a', 'no'])
    """
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        tree = ast.parse(_with_commas(cell), mode="eval")
        return ast.literal_eval(_Unwrapping().visit(tree))
    if cell[0] + cell[-1] in ("[]", "()", "{}") and not re.search(r"""[(\[:]|^['"]""", cell[1:-1]):
        return [name.strip() for name in re.split("[,;|]", cell[1:-1])]  # bare names
    raise ValueError("it looks like a list or an object, and can't be read as one")


def _with_commas(cell: str) -> str:
    """NumPy prints none between the items."""
    return _ITEM_BEFORE_ITEM.sub(lambda item: item[1] + ("," if item[2] else ""), cell)


class _Unwrapping(ast.NodeTransformer):
    """Takes `np.str_('a')` for `'a'`, and `c('a', 'b')` for a list."""

    def visit_Call(self, call: ast.Call) -> Any:
        if not re.fullmatch(_WRAPPERS, ast.unparse(call.func)):
            return call
        arguments = [self.visit(argument) for argument in call.args]
        return arguments[0] if len(arguments) == 1 else ast.List(arguments)
