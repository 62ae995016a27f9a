"""Names for PyTorch's types. It is an optional requirement that is imported on use, so mypy does not see them."""

from typing import Any, TypeAlias

Tensor: TypeAlias = Any  # torch.Tensor
DType: TypeAlias = Any  # torch.dtype
TorchModule: TypeAlias = Any  # torch.nn.Module
ExportedProgram: TypeAlias = Any  # torch.export.ExportedProgram
FxGraph: TypeAlias = Any  # torch.fx.Graph
FxNode: TypeAlias = Any  # torch.fx.Node
# What a node takes or gives: a tensor, a `SymbolicTensor` or a plain value, or tuples, lists and dicts of those.
Pytree: TypeAlias = Any
