"""Splitting a large module into parts, which threads compile side by side."""

from __future__ import annotations

import re

from numlift.engines.native.llvm.text import Function, Module

# A function with so many calls of outlined ones spends little of its time in its own loops.
_MANY_CALLS = 100
_SYMBOL = re.compile(r"@([\w.]+)")


def parts_of(module: Module) -> list[Module]:
    """Modules that link into this one, the slowest to compile first. A small one stays whole.

    Outlined functions are spread over the parts, and each part has its own copy of what else it
    uses. So the module must have no variables. A part that has only kernels is not ``thorough``.
    """
    limit = module.target.tuning.lines_in_part
    outlined = [function for function in module.functions.values() if function.is_outlined]
    if not outlined or sum(map(len, module.functions.values())) <= 2 * limit:
        return [module]
    entries = [function for function in module.functions.values() if function.exported]
    groups = [(entries, module.thorough and sum(x.outlined_calls for x in entries) < _MANY_CALLS)]
    for is_kernel in (False, True):
        length = limit
        for function in (x for x in outlined if x.is_kernel == is_kernel):
            if length >= limit:
                groups.append(([], module.thorough and not is_kernel))
                length = 0
            groups[-1][0].append(function)
            length += len(function)
    groups.sort(key=lambda group: -sum(map(len, group[0])) * (1 + group[1]))
    return [_part(module, *group) for group in groups]


def _part(module: Module, own: list[Function], is_thorough: bool) -> Module:
    part, pending = Module(module.target), [function.name for function in reversed(own)]
    part.thorough, part.is_part, seen = is_thorough, True, set(pending)
    while pending:
        name = pending.pop()
        function = module.functions.get(name)
        if function is not None and function.is_outlined and function not in own:
            part.declare(name, function.result, [x.type for x in function.parameters])
        elif function is not None:
            part.functions[name] = function
            used = [x for x in dict.fromkeys(_SYMBOL.findall(str(function))) if x not in seen]
            seen.update(used)
            pending += used
        elif name in module.globals:
            part.globals[name] = module.globals[name]
        else:
            part.declarations[name] = module.declarations[name]
    return part
