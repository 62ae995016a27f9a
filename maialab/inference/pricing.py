"""From counts to seconds and joules."""

from typing import NamedTuple

from maialab.arrays import Real, is_exactly, maximum, minimum, times, total, where
from maialab.inference.work import Setting, Transfer, Work

_TINY = 1e-300


class Price(NamedTuple):
    """Seconds on the fullest chip, and joules above idle on that chip and on the mean chip."""

    time: Real
    heat: Real
    energy: Real


class Rates:
    """A chip's speeds and energies under a software profile."""

    def __init__(self, setting: Setting) -> None:
        values, self._software = setting.values, setting.software
        local = values["numa.local_share"]
        # A region's reads queue behind one another, and the remote ones are slower.
        numa = where(values["numa.regions"] > 1, local + (1 - local) / values["numa.remote_speed"], 1.0)
        self._per_byte = numa / (values["hbm.bandwidth"] * self._software.memory_efficiency)
        self._per_vector_op = 1 / (values["compute.vector"] * self._software.compute_efficiency)
        self._values = values

    def _busy(self, work: Work) -> tuple[Real, Real, Real]:
        """Seconds that one unit keeps the memory, the tensor units and the vector units busy."""
        memory = total((work.weight_bytes, work.kv_bytes, work.activation_bytes)) * self._per_byte
        tensor: Real = 0.0
        if work.datapath:
            tensor = work.tensor_ops * (1 / (work.datapath.peak * self._software.compute_efficiency))
        return memory, tensor, times(work.vector_ops, self._per_vector_op)

    def _unhidden(self, longer: Real, shorter: Real) -> Real:
        """The part of the shorter activity that the longer does not hide. It rounds the roofline's corner."""
        if is_exactly(self._software.knee, 0):
            return 0.0
        return self._software.knee * shorter * (shorter / (longer + _TINY))

    def fixed(self, item: Work | Transfer) -> Real:
        """Seconds that do not depend on the amount of work."""
        if isinstance(item, Transfer):
            return item.launches * self._software.kernel_latency
        return item.kernels * self._software.kernel_latency + item.latency

    def coolest(self, heat: Real) -> Real:
        """The least time in which a chip can spend these joules, above idle, and stay within its TDP."""
        tdp = self._values["power.tdp"]
        return heat * (1 / (tdp - tdp * self._values["power.idle_share"]))

    def price(self, item: Work | Transfer) -> Price:
        """The time and energy of some work or transfer, without its `fixed` time."""
        values = self._values
        if isinstance(item, Transfer):
            heat = item.sent * values["energy.link"]
            return Price(item.time, heat, times(heat, item.fill))
        memory, tensor, vector = self._busy(item)
        compute = tensor if is_exactly(vector, 0) else maximum(tensor, vector)
        longer = maximum(memory, compute)
        time = total((longer, self._unhidden(longer, minimum(memory, compute))))
        # Padding is zeros, which take time but switch next to nothing.
        per_op = values["energy.tensor"] * item.datapath.bits / 8 if item.datapath else 0.0
        weights = times(item.weight_bytes, values["energy.hbm"])
        rest = (
            times(total((item.kv_bytes, item.activation_bytes)), values["energy.hbm"]),
            times(item.useful_ops, per_op),
            times(item.vector_ops, values["energy.vector"]),
        )
        heat = times(total((weights, *rest)), item.units)
        energy = heat
        if not (is_exactly(item.busy, 1) and is_exactly(item.fill, 1)):
            energy = times(times(weights, item.busy) + times(total(rest), item.fill), item.units)
        return Price(times(time, item.units), heat, energy)

    def shares(self, item: Work | Transfer) -> dict[str, Real]:
        """The time of `price`, by the resource that it was spent waiting for."""
        if isinstance(item, Transfer):
            return {"network": item.time}
        memory, tensor, vector = self._busy(item)
        compute = maximum(tensor, vector)
        unhidden = self._unhidden(maximum(memory, compute), minimum(memory, compute))
        on_memory = where(memory >= compute, memory, unhidden) * item.units
        on_compute = where(memory >= compute, unhidden, compute) * item.units
        moved = {"weights": item.weight_bytes, "kv": item.kv_bytes, "activations": item.activation_bytes}
        all_moved = total(moved.values()) + _TINY
        return {name: on_memory * (amount / all_moved) for name, amount in moved.items()} | {
            "tensor": where(tensor >= vector, on_compute, 0.0),
            "vector": where(tensor >= vector, 0.0, on_compute),
        }
