"""Rewriting a function so that all it does with Python objects goes through ``hooks``.

=================  ===========================================================
``name``           ``load(lambda: name)``, if it may be a global or a closure's
``x.a``, ``x[k]``  ``at(x).a``, ``at(x)[k]``, for loads, stores and deletions
``f(x)``           ``callee(f)(x)``
``x + y``          ``operate("add", x, y)``
``with x``         ``with context(x)``
=================  ===========================================================

A value that Python itself may look into (to iterate, unpack or test it) is wrapped in ``use``.
One that is only handed on is not, so a long list costs no guards until it is read.
"""

from __future__ import annotations

import ast
import importlib
from collections.abc import Iterator
from types import CodeType
from typing import Any

from numlift.capture import control
from numlift.capture.callees.source_text import Definition, compile_definition, global_names

_MARK = object()  # The last constant of all rewritten code.
_MODULE_PREFIX = "\0module "

_OPERATORS = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.MatMult: "matmul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def rewrite(definition: Definition, original: CodeType) -> CodeType:
    rewriter = _Rewriter(original)
    rewriter.visit(definition.node)
    node: Any = definition.node
    control.rewrite(node, lambda: _module(control.__name__))
    ast.fix_missing_locations(definition.node)
    code: CodeType = _link(compile_definition(definition, original))
    return code.replace(co_qualname=original.co_qualname)


def is_rewritten(code: CodeType) -> bool:
    return bool(code.co_consts) and code.co_consts[-1] is _MARK


def _module(name: str) -> ast.expr:
    """A constant that ``_link`` turns into a module, so that the user's globals gain nothing."""
    return ast.Constant(_MODULE_PREFIX + name)


def _link(constant: Any) -> Any:
    if isinstance(constant, CodeType):
        return constant.replace(co_consts=(*map(_link, constant.co_consts), _MARK))
    if isinstance(constant, str) and constant.startswith(_MODULE_PREFIX):
        return importlib.import_module(constant.removeprefix(_MODULE_PREFIX))
    return constant


def _hook(name: str, place: ast.AST, *args: ast.expr) -> ast.expr:
    function = ast.Attribute(_module("numlift.capture.hooks"), name, ast.Load())
    start = ast.copy_location(function, place)
    start.end_lineno, start.end_col_offset = start.lineno, start.col_offset
    return ast.copy_location(ast.Call(function, list(args), []), place)


def _reader(name: str, place: ast.AST) -> ast.expr:
    """``lambda: name``, whose closure or globals show where Python finds the name."""
    nothing = ast.arguments(posonlyargs=[], args=[], kwonlyargs=[], kw_defaults=[], defaults=[])
    return ast.copy_location(ast.Lambda(nothing, ast.Name(name, ast.Load())), place)


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


class _Rewriter(ast.NodeTransformer):
    def __init__(self, code: CodeType) -> None:
        self._outer_names = {*global_names(code), *code.co_freevars}
        self._declared: set[str] = set()  # By `global` or `nonlocal`, in the current function.
        self._first_argument: str | None = None

    def _may_be_outer(self, name: str) -> bool:
        return name in self._outer_names or (name.startswith("__") and not name.endswith("__"))

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt):
            return self._statement(node)
        result = super().visit(node)
        may_be_state = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
        if may_be_state and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            return _hook("use", node, result)
        return result

    def _handed_on(self, node: ast.expr) -> Any:
        return super().visit(node)

    # Statements

    def _statement(self, node: ast.stmt) -> Any:
        rebound = self._declared.intersection(_bound_names(node)) if self._declared else ()
        result = super().visit(node)
        notices = [ast.Expr(_hook("rebind", node, _reader(name, node))) for name in rebound]
        if not notices:
            return result
        notices = [ast.copy_location(notice, node) for notice in notices]
        return [*notices, *(result if isinstance(result, list) else [result])]

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.Lambda) -> ast.AST:
        arguments = node.args
        arguments.defaults = list(map(self._handed_on, arguments.defaults))
        arguments.kw_defaults = [d and self._handed_on(d) for d in arguments.kw_defaults]
        saved = self._declared, self._first_argument
        self._declared = set()
        self._first_argument = next((a.arg for a in arguments.posonlyargs + arguments.args), None)
        if isinstance(node, ast.Lambda):
            node.body = self._handed_on(node.body)
        else:
            node.body = self._block(node.body)
            node.decorator_list = [self._callee(d) for d in node.decorator_list]
        self._declared, self._first_argument = saved
        return node

    visit_Lambda = visit_FunctionDef

    def _block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        block = ast.Module(statements, [])
        self.generic_visit(block)
        return block.body

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """A lambda in a class body would not see the class's names, so those are left alone."""
        own = {name for statement in node.body for name in _bound_names(statement)}
        for method in node.body:
            if isinstance(method, ast.Assign | ast.AnnAssign) and method.value:
                names = {each.id for each in ast.walk(method.value) if isinstance(each, ast.Name)}
                saved, self._outer_names = self._outer_names, names - own
                method.value, self._outer_names = self._handed_on(method.value), saved
            if isinstance(method, ast.FunctionDef):
                outside = method.decorator_list, method.args.defaults, method.args.kw_defaults
                method.decorator_list, method.args.defaults, method.args.kw_defaults = [], [], []
                self.visit_FunctionDef(method)
                method.decorator_list, method.args.defaults, method.args.kw_defaults = outside
        return node

    def visit_Global(self, node: ast.Global | ast.Nonlocal) -> ast.AST:
        self._declared.update(filter(self._may_be_outer, node.names))
        return node

    visit_Nonlocal = visit_Global

    def visit_ImportFrom(self, node: ast.ImportFrom) -> list[ast.stmt]:
        statements: list[ast.stmt] = [node]
        for alias in node.names:
            module = ast.Constant("." * node.level + (node.module or ""))
            value = _hook("imported", node, module, ast.Constant(alias.name))
            target = ast.Name(alias.asname or alias.name, ast.Store())
            statements.append(ast.copy_location(ast.Assign([target], value), node))
        return statements

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        only_binds = all(isinstance(target, ast.Name | ast.Attribute) for target in node.targets)
        node.value = self._handed_on(node.value) if only_binds else self.visit(node.value)
        node.targets = list(map(self.visit, node.targets))
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        if node.value is None:
            return node
        return self.visit_Assign(ast.copy_location(ast.Assign([node.target], node.value), node))

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target, value = node.target, self._handed_on(node.value)
        operation = ast.Constant("i" + _OPERATORS[type(node.op)])
        if isinstance(target, ast.Name):
            old = self._handed_on(ast.copy_location(ast.Name(target.id, ast.Load()), target))
            new = _hook("operate", node, operation, old, value)
            return ast.copy_location(ast.Assign([target], new), node)
        target.ctx = ast.Load()
        update = ast.Call(self._through("updating", target), [operation, value], [])
        return ast.copy_location(ast.Expr(ast.copy_location(update, node)), node)

    def visit_Return(self, node: ast.Return | ast.Expr) -> ast.AST:
        node.value = node.value and self._handed_on(node.value)
        return node

    visit_Expr = visit_Return

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        node.context_expr = _hook("context", node.context_expr, self._handed_on(node.context_expr))
        node.optional_vars = node.optional_vars and self.visit(node.optional_vars)
        return node

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        self.generic_visit(node)
        node.value = _hook("use_all", node.value, node.value)
        return node

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        node.subject = _hook("use_all", node.subject, node.subject)
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        """Not the pattern, whose names must stay names."""
        node.guard = node.guard and self.visit(node.guard)
        node.body = self._block(node.body)
        return node

    # Expressions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if isinstance(node.ctx, ast.Load) and self._may_be_outer(node.id):
            return _hook("load", node, _reader(node.id, node))
        return node

    def _through(self, hook: str, node: ast.Attribute | ast.Subscript) -> ast.expr:
        node.value = _hook(hook, node.value, self._handed_on(node.value))
        if isinstance(node, ast.Subscript):
            node.slice = self.visit(node.slice)
        return node

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> ast.expr:
        return self._through("at", node)

    visit_Subscript = visit_Attribute

    def _callee(self, function: ast.expr) -> ast.expr:
        return _hook("callee", function, self._handed_on(function))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        is_super = isinstance(node.func, ast.Name) and node.func.id == "super"
        if is_super and not node.args and self._first_argument:
            node.args = [ast.Name(name, ast.Load()) for name in ("__class__", self._first_argument)]
            return node
        node.func = self._callee(node.func)
        node.args = list(map(self._handed_on, node.args))
        for keyword in node.keywords:
            keyword.value = (self._handed_on if keyword.arg else self.visit)(keyword.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        return self._operate(node, node.op, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not) or isinstance(node.operand, ast.Constant):
            return self.generic_visit(node)
        return self._operate(node, node.op, node.operand)

    def visit_Compare(self, node: ast.Compare) -> Any:
        if len(node.ops) > 1:
            return self.generic_visit(node)
        (operator,), (right,) = node.ops, node.comparators
        if type(operator) in _OPERATORS:
            return self._operate(node, operator, node.left, right)
        if _is_none(right):
            node.left = self._handed_on(node.left)
            return node
        name = "identical" if isinstance(operator, ast.Is | ast.IsNot) else "is_in"
        test = _hook(name, node, self._handed_on(node.left), self._handed_on(right))
        if isinstance(operator, ast.IsNot | ast.NotIn):
            return ast.copy_location(ast.UnaryOp(ast.Not(), test), node)
        return test

    def _operate(self, node: ast.expr, operator: ast.AST, *operands: ast.expr) -> ast.expr:
        name = ast.Constant(_OPERATORS[type(operator)])
        return _hook("operate", node, name, *map(self._handed_on, operands))


def _bound_names(statement: ast.stmt) -> Iterator[str]:
    """The names that a statement binds or deletes, apart from the statements nested in it."""
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        pending.extend(c for c in ast.iter_child_nodes(node) if not isinstance(c, ast.stmt))
