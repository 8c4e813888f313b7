"""Translates arithmetic on plain numbers straight to LLVM's instructions, with the same results as numba's own way.

numba compiles `min`, `max`, `int` and `**` as separate functions, once for each combination of types and options. It
also resolves an operator's types up to four more times as it translates it. Kernels consist of little else.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.extending import intrinsic

_NUMBERS = (types.Number, types.Boolean)


def _chooser(is_better: Callable[[Any, Any], bool]) -> Any:
    """Return a compiled function of two numbers, which gives the second if it `is_better`, and otherwise the first.

    That is how Python's `min` and `max` choose, so a NaN is treated as it is there.
    """

    @intrinsic
    def choose(typing_context: Any, first: Any, second: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            compare = context.get_function(is_better, types.boolean(common, common))
            first, second = arguments
            return builder.select(compare(builder, (second, first)), second, first)

        common = typing_context.unify_types(first, second)
        return common(common, common), generate

    return choose


@intrinsic
def _truncate(typing_context: Any, number: Any) -> Any:
    """Return the `number` as an integer. As in numba's `int`, an integer keeps its width."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.cast(builder, arguments[0], number, signature.return_type)

    whole = number if isinstance(number, types.Integer) else types.intp
    return whole(number), generate


# The keys are ids, because a function's globals may be arrays, which cannot be hashed or compared.
_REPLACEMENTS = {id(min): _chooser(operator.lt), id(max): _chooser(operator.gt), id(int): _truncate}


@register_pass(mutates_CFG=False, analysis_only=False)
class ReplaceBuiltins(FunctionPass):
    """A compiler pass that replaces `int`, and `min` and `max` of two numbers, with the instructions that they need."""

    _name = "tlbandit_replace_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        """Change the function's references to those builtins, and return True, since it may have changed."""
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                source = assignment.value
                if isinstance(source, ir.Global):
                    source.value = _REPLACEMENTS.get(id(source.value), source.value)
        return True


class _Translator(Lower):
    """numba's translator to LLVM, with a shorter way for the operators on plain numbers."""

    def lower_binop(self, result_type: Any, expression: Any, operation: Any) -> Any:
        """Return the LLVM value of a binary operation, whose types were settled by type inference."""
        signature = self.fndesc.calltypes[expression]
        if not all(isinstance(kind, _NUMBERS) for kind in signature.args):
            return super().lower_binop(result_type, expression, operation)
        operands = (expression.lhs, expression.rhs)
        if operation is operator.pow and self.typeof(expression.rhs.name) == types.literal(2):
            operation = operator.mul
            operands = (expression.lhs, expression.lhs)
            signature = signature.return_type(signature.return_type, signature.return_type)
        values = [self._cast_var(operand, kind) for operand, kind in zip(operands, signature.args, strict=True)]
        result = self.context.get_function(operation, signature)(self.builder, values)
        return self.context.cast(self.builder, result, signature.return_type, result_type)


@register_pass(mutates_CFG=True, analysis_only=False)
class Translate(NativeLowering):
    """The compiler pass that translates a function whose types are known to LLVM's intermediate code."""

    _name = "tlbandit_translate"
    lowering_class = _Translator
