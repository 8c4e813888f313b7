"""Lets compiled code treat a record in a NumPy array as an instance of a Python class.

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
Address = Annotated[int, np.int64]  # This is the address of an array that some Python object keeps alive.
Instance = TypeVar("Instance")

_by_name: dict[str, "Struct"] = {}


class Struct(types.Record):
    """The numba type of the records of one Python class. Each class gets a subclass, which carries its methods."""

    def __init__(self, name: str, dtype: np.dtype) -> None:
        plain = numba.from_dtype(dtype)
        fields = [(field, {"type": kind, "offset": plain.offset(field)}) for field, kind in plain.members]
        super().__init__(fields, plain.size, plain.aligned)
        self.name = name

    @property
    def mangling_args(self) -> tuple[str, tuple]:
        """Return the name that identifies this type in compiled symbols, which is the same in every process."""
        # numba's own symbol for a record differs between processes, so two cached kernels could get the same one.
        return self.name, ()

    def typeof(self, key: str) -> Any:
        """Return the numba type of the field called `key`, or raise a readable `TypingError` if there is none."""
        if key not in self.fields:  # numba itself would raise a bare KeyError.
            raise TypingError(f"{self.name} has no setting, state or method called {key!r}")
        return super().typeof(key)

    def __repr__(self) -> str:
        # numba describes a type whenever an overload does not match, and listing all the fields each time is slow.
        return self.name

    def __reduce__(self) -> tuple:
        return _named, (self.name,)


def _named(name: str) -> Struct:
    """Return the `Struct` type that was registered under this `name`. Unpickling a `Struct` calls this."""
    return _by_name[name]


@cache
def dtype_of(cls: type) -> np.dtype:
    """Return the NumPy structured dtype that has a field for each annotated attribute of the class."""
    hints = get_type_hints(cls, include_extras=True)
    return np.dtype([(name, getattr(hint, "__metadata__", [hint])[0]) for name, hint in hints.items()], align=True)


@global_compiler_lock
@cache
def struct_of(cls: type, dtype: np.dtype | None = None, columns: Callable[[Any], dict] | None = None) -> Struct:
    """Return the numba type for records of the class, on which compiled code can call its methods and properties.

    The record's fields are those of `dtype`, or by default the class's annotations. If `columns` is given,
    `columns(cls)` returns further properties by name, which only compiled code has.
    """
    further = columns(cls) if columns else {}
    name = f"{cls.__module__}.{cls.__qualname__}"
    if name in _by_name:  # The class was defined again, as happens in a notebook.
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
    """Return a function with the same signature that just returns `function`, as numba's overloads expect."""

    def give(*arguments: Any, **keywords: Any) -> Callable[..., Any]:
        return function

    give.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return give


def reader(cls: type[Instance]) -> Callable[[int, int, int], Instance]:
    """Return a compiled function `read(address, index, length)`, which gives one record of an array by reference.

    The array starts at `address`, and holds `length` records of the class `cls`.
    """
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
    """A single record of the class `cls`, allocated in Python so that kernels can be given its `address`.

    A field that is given an array stores that array's address, and the record keeps the array alive.
    """

    def __init__(self, cls: type, **fields: Any) -> None:
        self.kind = cls
        self.array, self._kept = np.zeros(1, dtype_of(cls)), fields
        self.type, self.address, self.fields = struct_of(cls), self.array.ctypes.data, self.array[0]
        for name, value in fields.items():
            self.fields[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
