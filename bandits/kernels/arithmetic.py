"""Defines numba compiler passes that shorten the compilation of scalar arithmetic, without changing its results.

By default, numba compiles `min`, `max`, `int` and `**` as separate functions, once for each combination of types and
options, and resolves an operator's overloads several times at each use. Our kernels are mostly such arithmetic. These
passes emit the LLVM instructions inline, and cache the resolved overloads.
"""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from numba import types
from numba.core import ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonTypeInference
from numba.extending import intrinsic

_NUMBERS = (types.Number, types.Boolean)
_OPERATORS = {getattr(operator, name) for name in operator.__all__}


def _chooser(is_better: Callable[[Any, Any], bool]) -> Any:
    """Return a two-argument `min` or `max` for compiled code: `operator.lt` gives `min`, and `operator.gt` `max`.

    Like Python's, it returns the second argument only if `is_better(second, first)`, so it treats NaN the same way.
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
    """A compiler pass that replaces the builtins `int`, `min` and `max` with this module's inline versions."""

    _name = "tlbandit_replace_builtins"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        """Replace `int`, `min` and `max` in the function being compiled.

        Always returns True, which is how a compiler pass tells numba that it may have modified the code.
        """
        for block in state.func_ir.blocks.values():
            for assignment in block.find_insts(ir.Assign):
                source = assignment.value
                if isinstance(source, ir.Global):
                    source.value = _REPLACEMENTS.get(id(source.value), source.value)
        return True


class _RememberingContext:
    """A proxy for numba's typing context, which caches the signatures of operators on scalars and pointers."""

    def __init__(self, context: Any) -> None:
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    def resolve_function_type(self, function: Any, arguments: Any, keywords: Any) -> Any:
        """Return the parameter and return types of the overload of `function` that accepts these argument types."""
        is_operator = isinstance(function, types.Function) and function.typing_key in _OPERATORS
        if is_operator and all(isinstance(kind, (*_NUMBERS, types.CPointer)) for kind in arguments):
            return _operator_signature(self._context, function, tuple(arguments))
        return self._context.resolve_function_type(function, arguments, keywords)


@cache
def _operator_signature(context: Any, function: Any, arguments: tuple) -> Any:
    """Return the signature of an operator for these types of `arguments`, or None if it does not take them."""
    return context.resolve_function_type(function, arguments, {})


@register_pass(mutates_CFG=True, analysis_only=False)
class InferTypes(NopythonTypeInference):
    """numba's type inference pass, made faster by caching the signatures of operators."""

    _name = "tlbandit_infer_types"

    def run_pass(self, state: Any) -> bool:
        """Run numba's type inference with the caching context, and return its flag for whether the code changed."""
        context = state.typingctx
        state.typingctx = _RememberingContext(context)
        try:
            return super().run_pass(state)
        finally:
            state.typingctx = context


class _Translator(Lower):
    """numba's LLVM code generator, changed to inline scalar operators and never to inline an `@outlined` function."""

    def setup_function(self, descriptor: Any) -> None:
        """Declare the LLVM function, and forbid inlining it if it was marked as `outlined`."""
        super().setup_function(descriptor)
        if hasattr(self.func_ir.func_id.func, "is_outlined"):
            self.function.attributes.add("noinline")

    def lower_binop(self, result_type: Any, expression: Any, operation: Any) -> Any:
        """Emit the LLVM instructions for an expression such as `a + b`, and return the value that holds its result."""
        signature = self.fndesc.calltypes[expression]
        if not all(isinstance(kind, _NUMBERS) for kind in signature.args):
            return super().lower_binop(result_type, expression, operation)
        right_type = self.typeof(expression.rhs.name)
        if operation is operator.pow and isinstance(right_type, types.IntegerLiteral) and right_type.literal_value > 0:
            base = self._cast_var(expression.lhs, signature.return_type)
            result = self._power(base, right_type.literal_value, signature.return_type)
        else:
            operands = (expression.lhs, expression.rhs)
            values = [self._cast_var(operand, kind) for operand, kind in zip(operands, signature.args, strict=True)]
            result = self.context.get_function(operation, signature)(self.builder, values)
        return self.context.cast(self.builder, result, signature.return_type, result_type)

    def _power(self, base: Any, exponent: int, kind: Any) -> Any:
        """Return the LLVM value of `base` ** `exponent`, by repeated squaring. `kind` is the type of the base."""
        multiply = self.context.get_function(operator.mul, kind(kind, kind))
        if exponent == 1:
            return base
        even_power = self._power(multiply(self.builder, (base, base)), exponent // 2, kind)
        return multiply(self.builder, (base, even_power)) if exponent % 2 else even_power


@register_pass(mutates_CFG=True, analysis_only=False)
class Translate(NativeLowering):
    """The compiler pass that translates a function whose types are known to LLVM's intermediate code."""

    _name = "tlbandit_translate"
    lowering_class = _Translator
