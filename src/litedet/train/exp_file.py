"""Reading an upstream Exp file as text. Nothing in it is ever run."""

import ast
import logging
import operator
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from litedet.core.errors import LitedetError, blame

log = logging.getLogger(__name__)

_BASE_MODEL = "yolox-l"  # depth 1, width 1 and 640 pixels, as upstream's base class
_MAX_NUMBER = 1e15
_MAX_ITEMS = 64
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
# These only say where the data is, which --data says here.
_DATA_METHODS = {"get_dataset", "get_eval_dataset", "get_data_loader", "get_eval_loader", "get_evaluator"}
# Keyword of upstream's constructors -> our setting, with its values for False and True.
_SWITCHES: dict[str, tuple[str, Any, Any]] = {
    "depthwise": ("depthwise", False, True),
    "conv_focus": ("stem", "focus", "conv"),
    "split_max_pool_kernel": ("spp", "parallel", "cascade"),
}
_CONSTRUCTORS = ("YOLOPAFPN", "YOLOFPN", "YOLOXHead")


def parse_exp(text: str, path: Path) -> dict[str, Any]:
    """The settings that the file's `Exp` class assigns."""
    errors = (SyntaxError, ValueError, RecursionError, MemoryError)
    with blame(path, "not a readable Exp file", *errors), warnings.catch_warnings(action="ignore"):
        return _Reader(path).read(ast.parse(text))


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings: dict[str, Any] = {"model": _BASE_MODEL}
        self.constants: dict[str, ast.expr] = {}

    def refuse(self, node: ast.stmt | ast.expr, cause: str) -> LitedetError:
        return LitedetError(f"{self.path}, line {node.lineno}: {cause}")

    def read(self, module: ast.Module) -> dict[str, Any]:
        exp, foreign = None, set()
        for node in module.body:
            match node:
                case ast.ClassDef(name="Exp"):
                    exp = node
                case ast.Assign(targets=[ast.Name(id=name)]):
                    self.constants[name] = node.value
                case ast.ImportFrom(module=origin) if (origin or "").split(".")[0] != "yolox":
                    foreign |= {alias.asname or alias.name for alias in node.names}
                case ast.ClassDef(name=name):
                    foreign.add(name)
        if exp is None:
            raise LitedetError(f"{self.path}: defines no class named Exp")
        if any(ast.unparse(base) in foreign for base in exp.bases):
            raise self.refuse(exp, "Exp inherits from another Exp of yours; copy that one's settings into this file")
        self.read_class(exp)
        return self.settings

    def read_class(self, exp: ast.ClassDef) -> None:
        # The constructor first, as get_model may refer to what it sets.
        for node in sorted(exp.body, key=lambda node: getattr(node, "name", "") != "__init__"):
            match node:
                case ast.FunctionDef(name="__init__"):
                    for statement in node.body:
                        self.read_statement(statement)
                case ast.FunctionDef(name="get_model"):
                    self.read_model(node)
                case ast.FunctionDef(name=name) if name in _DATA_METHODS:
                    log.warning("%s: %s is not run; the dataset comes from --data or data_dir", self.path, name)
                case ast.Pass() | ast.Expr(value=ast.Constant()):
                    pass
                case _:
                    raise self.refuse(node, f"{getattr(node, 'name', 'this')} is code, which litedet never runs")

    def read_statement(self, node: ast.stmt) -> None:
        match node:
            case (
                ast.Assign(targets=[ast.Attribute(value=ast.Name(id="self"), attr=key)], value=value)
                | ast.AnnAssign(target=ast.Attribute(value=ast.Name(id="self"), attr=key), value=ast.expr() as value)
            ):
                named_after_file = key == "exp_name" and "__file__" in ast.unparse(value)
                self.settings[key] = self.path.stem if named_after_file else self.value(value)
            case ast.Pass() | ast.Expr(value=ast.Constant() | ast.Call(func=ast.Attribute(attr="__init__"))):
                pass
            case _:
                raise self.refuse(node, "only plain assignments such as `self.depth = 0.33` can be read")

    def read_model(self, method: ast.FunctionDef) -> None:
        """Upstream picks the stem, pooling and depthwise layers by keywords of its constructors."""
        calls = [(ast.unparse(n.func).split(".")[-1], n) for n in ast.walk(method) if isinstance(n, ast.Call)]
        built = [(name, call) for name, call in calls if name in _CONSTRUCTORS]
        if {name for name, _ in built} <= {"YOLOXHead"}:
            raise self.refuse(method, "get_model builds a network other than YOLOX")
        for name, call in built:
            if name == "YOLOFPN":
                self.settings["model"] = "yolox-darknet53"
            for keyword in call.keywords:
                if keyword.arg in _SWITCHES:
                    key, off, on = _SWITCHES[keyword.arg]
                    self.settings[key] = on if self.value(keyword.value) else off
                elif keyword.arg == "act" and isinstance(keyword.value, ast.Constant):
                    self.settings["act"] = keyword.value.value

    def value(self, node: ast.expr, nested: bool = False) -> Any:
        match node:
            case ast.Constant(value=None | bool() | str() as value):
                return value
            case ast.Constant(value=int() | float() as value) if abs(value) < _MAX_NUMBER:
                return value
            case ast.Tuple(elts=items) | ast.List(elts=items) if not nested and len(items) <= _MAX_ITEMS:
                return tuple(self.value(item, nested=True) for item in items)
            case ast.Attribute(value=ast.Name(id="self"), attr=key) if key in self.settings:
                if not (nested and isinstance(self.settings[key], tuple)):
                    return self.settings[key]
            case ast.Name(id=name) if name in self.constants and not self.mentions_constant(self.constants[name]):
                return self.value(self.constants[name], nested)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.number(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                with blame(f"{self.path}, line {node.lineno}", "cannot be worked out", ArithmeticError):
                    result = _ARITHMETIC[type(op)](self.number(left), self.number(right))
                if abs(result) < _MAX_NUMBER:
                    return result
        raise self.refuse(node, f"`{ast.unparse(node)[:60]}` is no plain value, and litedet never runs an Exp file")

    def number(self, node: ast.expr) -> float:
        value = self.value(node, nested=True)
        if not isinstance(value, int | float):
            raise self.refuse(node, f"`{ast.unparse(node)[:60]}` is no number; write the value out")
        return value

    def mentions_constant(self, node: ast.expr) -> bool:
        """Constants built from constants could take exponential time to work out."""
        return any(isinstance(part, ast.Name) and part.id in self.constants for part in ast.walk(node))
