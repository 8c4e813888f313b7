"""Classes whose instances, inside kernels, are records in NumPy arrays.

A kernel reads a record's fields and calls its class's methods and properties, as Python would. Passing one costs a
pointer, with nothing to count or unpack.
"""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, TypeVar, get_type_hints

import numba
import numpy as np
from numba import types
from numba.core.boxing import unbox_record
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel.models import RecordModel
from numba.core.errors import TypingError
from numba.extending import intrinsic, overload_attribute, overload_method, register_model, unbox

from .jit import helper, options
from .memory import within

Int32 = Annotated[int, np.int32]
Float32 = Annotated[float, np.float32]
Address = Annotated[int, np.int64]  # of an array that some Python object keeps alive
Instance = TypeVar("Instance")

_by_name: dict[str, "Struct"] = {}


class Struct(types.Record):
    """The numba type of one class's records. Each class gets its own subclass, to which its methods are tied."""

    def __init__(self, name: str, dtype: np.dtype) -> None:
        plain = numba.from_dtype(dtype)
        fields = [(field, {"type": kind, "offset": plain.offset(field)}) for field, kind in plain.members]
        super().__init__(fields, plain.size, plain.aligned)
        self.name = name

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        # numba's own symbol for a record differs between processes, so two cached kernels could get the same one.
        return self.name, ()

    def typeof(self, key: str) -> Any:
        if key not in self.fields:  # numba's own answer is a bare KeyError
            raise TypingError(f"{self.name} has no setting, state or method called {key!r}")
        return super().typeof(key)

    def __reduce__(self) -> tuple:
        return _named, (self.name,)


def _named(name: str) -> Struct:
    return _by_name[name]


@cache
def dtype_of(cls: type) -> np.dtype:
    """A field for each annotation."""
    hints = get_type_hints(cls, include_extras=True)
    return np.dtype([(name, getattr(hint, "__metadata__", [hint])[0]) for name, hint in hints.items()], align=True)


@global_compiler_lock
@cache
def struct_of(cls: type, dtype: np.dtype | None = None, columns: Callable[[Any], dict] | None = None) -> Struct:
    """By default its fields are its annotations. `columns(cls)` gives properties that only compiled code has."""
    further = columns(cls) if columns else {}
    name = f"{cls.__module__}.{cls.__qualname__}"
    if name in _by_name:  # defined again, as in a notebook
        name += str(len(_by_name))
    kind = type(cls.__name__, (Struct,), {})
    register_model(kind)(RecordModel)
    unbox(kind)(unbox_record)
    for attribute in dir(cls):
        member = further.get(attribute) or inspect.getattr_static(cls, attribute)
        if isinstance(member, property) and member.fget:
            # numba lets a function return an array only if it counts references, though a view has none to count.
            counting = options(member.fget) | {"_nrt": True}
            overload_attribute(kind, attribute, strict=False, jit_options=counting)(_giving(member.fget))
        elif inspect.isfunction(member) and not attribute.startswith("__"):
            overload_method(kind, attribute, strict=False, jit_options=options(member))(_giving(member))
    _by_name[name] = kind(name, dtype or dtype_of(cls))
    return _by_name[name]


def _giving(function: Callable[..., Any]) -> Callable[..., Any]:
    def give(*arguments: Any, **keywords: Any) -> Callable[..., Any]:
        return function

    give.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return give


def reader(cls: type[Instance]) -> Callable[[int, int, int], Instance]:
    """Make `read(address, index, length)`, which gives a record of the array at `address` by reference."""
    struct = struct_of(cls)

    @intrinsic
    def point(typing_context: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.gep(builder.inttoptr(arguments[0], context.get_value_type(struct)), [arguments[1]])

        return struct(types.int64, types.int64), generate

    def read(address: int, index: int, length: int) -> Instance:
        return point(address, within(index, length))

    # Compiled functions are linked by name.
    read.__qualname__ = f"read_{cls.__name__}"
    return helper(read)


class Record:
    """One record of `cls` that Python owns. Arrays given for its fields are kept alive, and stored as addresses."""

    def __init__(self, cls: type, **fields: Any) -> None:
        self.kind = cls
        self.array, self._kept = np.zeros(1, dtype_of(cls)), fields
        self.type, self.address, self.fields = struct_of(cls), self.array.ctypes.data, self.array[0]
        for name, value in fields.items():
            self.fields[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
