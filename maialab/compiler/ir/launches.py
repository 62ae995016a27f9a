"""The entries of a module, in order: kernels with their arguments, and exchanges over the network."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from maialab._support.names import printable
from maialab.chip import Buffer, View

# A tensor, a list of tensors, or any constant that the kernel's author chooses, such as a format or a function.
KernelArgument: TypeAlias = Any


@dataclass(frozen=True, eq=False, repr=False)
class Launch:
    """A kernel with its arguments.

    Attributes:
        blocks: Block sizes that the author has fixed, by axis.
        fused: The element-wise launches that run inside this one.
        epilogues: See `KernelTrace`.
    """

    name: str
    kernel: Callable[..., None]
    arguments: tuple[KernelArgument, ...]
    constants: Mapping[str, KernelArgument] = field(default_factory=dict)
    blocks: Mapping[str, int] = field(default_factory=dict)
    fused: tuple["Launch", ...] = ()
    epilogues: Mapping[Buffer, Callable[[View, Any], None]] = field(default_factory=dict)

    @property
    def tensors(self) -> list[View]:
        """All that it may touch."""
        given = (*self.arguments, *self.constants.values())
        items = (item for value in given for item in (value if isinstance(value, list | tuple) else [value]))
        own = [item for item in items if isinstance(item, View)]
        return own + [view for launch in self.fused for view in launch.tensors]

    def __repr__(self) -> str:
        own = f"{self.name}({', '.join(repr(value) for value in self.arguments if isinstance(value, View))})"
        return printable(" + ".join([own, *map(repr, self.fused)]))


@dataclass(frozen=True, eq=False, repr=False)
class Exchange:
    """Sending some tensors to other chips, and then receiving as much as `out` holds from peers that do the same."""

    out: View
    incoming: Buffer
    sent: Sequence[tuple[Buffer, View]]

    def __repr__(self) -> str:
        return printable(f"exchange({self.out}, {', '.join(dict.fromkeys(repr(view) for _, view in self.sent))})")
