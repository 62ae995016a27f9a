"""One chip's share of some weight matrices, and the work of multiplying tokens by it."""

from collections.abc import Iterable
from dataclasses import dataclass

from maialab.arrays import Real, maximum, minimum, round_up, share, times, total
from maialab.formats import Format
from maialab.inference.precision import ACTIVATION_BYTES, Datapath, datapath
from maialab.inference.work import Load, Setting, Work
from maialab.workloads.blocks import Attention, Block, Matrix


@dataclass(frozen=True)
class Product:
    """Matrices of one format that the same tokens pass through.

    Attributes:
        weight_bytes: What the chip stores and reads.
        tensor_ops, useful_ops: Per token row, with and without padding the matrices to the tensor unit.
        operand_bytes: Inputs and outputs per token row.
        widening_ops: Vector operations to widen the weights, if the chip needs that.
        sram: Operand bytes that stay on the chip between kernels.
    """

    weight_bytes: Real
    tensor_ops: Real
    useful_ops: Real
    operand_bytes: Real
    widening_ops: Real
    sram: Real
    kernels: float
    datapath: Datapath

    def work(self, kind: str, tokens: Real, rows: Real, copies: Real = 1.0) -> Work:
        """The work for `tokens` tokens, padded to `rows`, over this many copies of the matrices."""
        return Work(
            kind,
            weight_bytes=self.weight_bytes * copies,
            activation_bytes=maximum(tokens * self.operand_bytes - self.sram, 0.0),
            tensor_ops=rows * self.tensor_ops,
            useful_ops=tokens * self.useful_ops,
            vector_ops=times(self.widening_ops, copies),
            datapath=self.datapath,
            kernels=self.kernels,
        )


class Matmuls:
    """Some of a block's matrices, each cut over `chips` chips as far as it can be."""

    def __init__(self, setting: Setting, block: Block, matrices: Iterable[Matrix], chips: Real) -> None:
        by_format: dict[Format, list[Matrix]] = {}
        for matrix in matrices:
            format = setting.model.format_of(block, matrix.name, setting.precision.weights)
            by_format.setdefault(format, []).append(matrix)
        self.products = [_product(setting, block, alike, format, chips) for format, alike in by_format.items()]
        self.weight_bytes = total(product.weight_bytes for product in self.products)

    def works(self, kind: str, load: Load, tokens: Real, rows: Real) -> list[Work]:
        """The work of passing an attention group's tokens through all of them."""
        works = [product.work(kind, tokens, rows) for product in self.products]
        for work in works:
            work.busy, work.fill = load.busy, load.fill
        return works


def _shard_shape(block: Block, matrix: Matrix, chips: Real) -> tuple[Real, Real]:
    inputs, outputs = float(matrix.inputs), float(matrix.outputs)
    if matrix.split == "inputs":
        return share(inputs, chips), outputs
    if matrix.split == "kv_heads" and isinstance(block, Attention):
        return inputs, share(outputs, minimum(chips, block.kv_heads))
    return inputs, outputs if matrix.split == "none" else share(outputs, chips)


def _product(setting: Setting, block: Block, matrices: list[Matrix], format: Format, chips: Real) -> Product:
    values = setting.values
    incoming = setting.precision.inputs(format, values)
    path = datapath(format, incoming, values)
    stored, padded, weights, operands, kernels = [], [], [], [], 0
    for matrix in matrices:
        inputs, outputs = _shard_shape(block, matrix, chips)
        whole = setting.model.matrix_bytes(block, matrix, setting.precision.weights)
        weights.append(inputs * outputs)
        stored.append(weights[-1] * (whole / (matrix.inputs * matrix.outputs)))
        padded.append(round_up(inputs, path.depth) * round_up(outputs, values["tensor.columns"]))
        operands.append(outputs if matrix.fused else inputs + outputs)
        kernels += not matrix.fused
    kernels = max(kernels, 1)
    # Activations arrive in 16 bits. Narrowing them takes a kernel of its own, unless the DMA does it on the way.
    narrowing = kernels if incoming.element_bits < 16 and not values["compute.converts_in_dma"] else 0
    return Product(
        weight_bytes=total(stored),
        tensor_ops=2 * total(padded),
        useful_ops=2 * total(weights),
        operand_bytes=ACTIVATION_BYTES * total(operands),
        widening_ops=setting.software.widening_ops * total(weights) if path.widens else 0.0,
        sram=kernels * values["sram.capacity"],
        kernels=kernels + narrowing,
        datapath=path,
    )
