"""Checked access to the keys of a Hugging Face `config.json`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from maialab._support.errors import InputError, quoted

MAX_LAYERS = 4096
MAX_SIZE = 2**26

# Older families name the same things differently.
_KEY_ALIASES = {
    "hidden_size": ("n_embd", "n_embed"),
    "num_hidden_layers": ("n_layer",),
    "num_attention_heads": ("n_head",),
    "intermediate_size": ("n_inner", "ffn_hidden_size"),
    "max_position_embeddings": ("n_positions",),
    "num_experts": ("n_routed_experts", "num_local_experts"),
    "num_experts_per_tok": ("experts_per_token",),
    "torch_dtype": ("dtype",),
    "sliding_window_pattern": ("_sliding_window_pattern",),
}


def _coerce_int(value: Any) -> Any:
    """128.0 or "128" as an int, and anything else as it is."""
    typed = isinstance(value, str) and len(value) < 20 and value.strip().isdecimal()
    return int(value) if typed or (isinstance(value, float) and value.is_integer()) else value


@dataclass(frozen=True)
class Config:
    """A config's keys, over the defaults that its family has for keys that are left out."""

    table: Mapping[str, Any]
    defaults: Mapping[str, Any] = field(default_factory=dict)

    def get(self, key: str) -> Any:
        """A key's value under any of its names; None if it is null, or absent without a default."""
        present = [name for name in (key, *_KEY_ALIASES.get(key, ())) if name in self.table]
        if not present:
            return self.defaults.get(key)
        given = [name for name in present if self.table[name] is not None]
        if any(self.table[name] != self.table[given[0]] for name in given[1:]):
            raise InputError(f"{' and '.join(given)} mean the same thing, but their values differ.")
        return self.table[given[0]] if given else None

    def size(self, key: str, default: int | None = None, *, least: int = 1, most: int = MAX_SIZE) -> int:
        """A whole number. Without a default, the key is required."""
        value = self.get(key)
        if value is None:
            if default is None:
                raise InputError(f"{key} is missing.")
            return default
        if type(value := _coerce_int(value)) is not int or not least <= value <= most:
            raise InputError(f"{key} must be a whole number from {least} to {most:,}, not {quoted(value)}.")
        return value

    def optional(self, key: str) -> int:
        """A whole number that may be zero, null or absent, all of which give 0."""
        return self.size(key, 0, least=0, most=2**40)

    def real(self, key: str, default: float | None = None) -> float:
        """A positive number. Without a default, the key is required."""
        value = default if self.get(key) is None else self.get(key)
        if not isinstance(value, int | float) or isinstance(value, bool) or not 0 < value < 1e300:
            raise InputError(f"{key} must be a positive number, not {quoted(value)}.")
        return float(value)

    def flag(self, key: str) -> bool:
        """True or false; false if it is null or absent."""
        value = self.get(key)
        if value not in (None, True, False):
            raise InputError(f"{key} must be true or false, not {quoted(value)}.")
        return bool(value)

    def items(self, key: str, kind: type) -> list[Any] | None:
        """A list of one kind of thing, or None."""
        value = self.get(key)
        if kind is int and isinstance(value, list):
            value = [_coerce_int(item) for item in value]
        if value is not None and not (isinstance(value, list) and all(isinstance(x, kind) for x in value)):
            raise InputError(f"{key} must be a list of {kind.__name__} values, not {quoted(value)}.")
        return value

    def per_layer(self, key: str, kind: type) -> list[Any] | None:
        """A list with an entry for each layer, or None if it is absent or empty."""
        values = self.items(key, kind)
        if values and len(values) != self.layers:
            raise InputError(f"{key} has {len(values)} entries for {self.layers} layers.")
        return values or None

    def section(self, key: str) -> "Config | None":
        """A nested object, or None if it is absent or empty."""
        value = self.get(key)
        if value is not None and not isinstance(value, dict):
            raise InputError(f"{key} must be an object, not {quoted(value)}.")
        return Config(value) if value else None

    @property
    def hidden(self) -> int:
        """Width of the residual stream."""
        return self.size("hidden_size")

    @property
    def layers(self) -> int:
        """Decoder layers."""
        return self.size("num_hidden_layers", most=MAX_LAYERS)

    @property
    def heads(self) -> int:
        """Query heads."""
        return self.size("num_attention_heads")
