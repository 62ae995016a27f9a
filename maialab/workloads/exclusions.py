"""Which modules a `quantization_config` keeps wide.

Tools list them in three ways: a path or part of one (`lm_head`, `model.layers.0.mlp`), a shell pattern
(`model.layers.*.self_attn`), or a regular expression after `re:`.
"""

import fnmatch
import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from maialab._support.errors import InputError, UnsupportedModelError, quoted
from maialab.workloads.blocks import ModelBlock

# Every pattern is tried on every module, and a regular expression may be slow.
MAX_PATTERNS_TIMES_LAYERS = 50_000
MAX_PATTERNS = 2000
MAX_EXPRESSIONS = 32
_MAX_BACKTRACKING_STEPS = 5_000_000
_PATH_LENGTH = 60

# Multimodal checkpoints nest the text model in one of these ways.
_TEXT_MODEL_PREFIXES = ("model.", "language_model.model.", "model.language_model.")

B = TypeVar("B", bound=ModelBlock)


class Exclusions:
    """A config's list of excluded modules, ready to be asked about each block."""

    def __init__(self, patterns: Sequence[str], renames: Sequence[tuple[str, str]], layers: int) -> None:
        self._renames = renames
        self._paths = {p for p in patterns if not p.startswith("re:") and not set(p) & set("*?[")}
        wildcards = sorted(set(patterns) - self._paths)
        most = min(MAX_PATTERNS_TIMES_LAYERS // layers, MAX_PATTERNS)
        if len(wildcards) > most or sum(pattern.startswith("re:") for pattern in wildcards) > MAX_EXPRESSIONS:
            raise InputError(f"the limit is {most:,} patterns of excluded modules, {MAX_EXPRESSIONS} of them `re:`.")
        self._expressions = [(_required_substring(pattern), _compile_pattern(pattern)) for pattern in wildcards]
        steps = {
            pattern: _backtracking_steps(pattern.removeprefix("re:"))
            for pattern in wildcards
            if pattern.startswith("re:")
        }
        if layers * sum(steps.values()) > _MAX_BACKTRACKING_STEPS:
            raise _too_complex_error(max(steps, key=steps.__getitem__))

    def mark(self, block: B, path: str) -> B:
        """The block at `path`, with its excluded matrices marked as wide."""
        wide = {matrix.name for matrix in block.matrices if self._is_excluded(path + matrix.name)}
        for matrix in block.expert_matrices:
            parent, _, leaf = (path + matrix.name).rpartition(".")
            first, last = (self._is_excluded(f"{parent}.{index}.{leaf}") for index in (0, block.routed_experts - 1))
            if first != last:
                raise UnsupportedModelError(f"only some experts of {parent} stay wide, which is not modelled.")
            if first or self._is_excluded(path + matrix.name):
                wide.add(matrix.name)
        return replace(block, wide=frozenset(wide))

    def _is_excluded(self, path: str) -> bool:
        for old, new in self._renames:
            path = re.sub(rf"\b{re.escape(old)}\b", new, path)
        if path.startswith("model."):
            spellings = [prefix + path.removeprefix("model.") for prefix in _TEXT_MODEL_PREFIXES]
        else:
            spellings = [path, "language_model." + path]
        for spelling in spellings:
            parts = spelling.split(".")
            runs = (".".join(parts[i:j]) for j in range(len(parts) + 1) for i in range(j))
            if self._paths and not self._paths.isdisjoint(runs):
                return True
            if any(substring in spelling and expression.match(spelling) for substring, expression in self._expressions):
                return True
        return False


def _required_substring(pattern: str) -> str:
    """Text that any path that matches must hold. Looking for it is far quicker than matching."""
    return "" if pattern.startswith("re:") or "[" in pattern else max(re.split(r"[*?]", pattern), key=len)


def _compile_pattern(pattern: str) -> re.Pattern[str]:
    if len(pattern) > 500:
        raise InputError(f"the pattern {quoted(pattern)} is longer than 500 characters.")
    if not pattern.startswith("re:"):
        # A shell pattern may name a parent of the module.
        return re.compile(f"{fnmatch.translate(pattern)}|{fnmatch.translate(pattern + '.*')}")
    text = pattern.removeprefix("re:")
    # Repeated groups, or many repeats and choices, can keep the matcher busy for ever.
    inner = text.removesuffix("$").removesuffix(".*")
    repeats = len(re.findall(r"[*+{]", inner))
    choices = len(re.findall(r"[(?]", inner))
    if re.search(r"\)[*+{]", text) or repeats > 3 or choices > 8:
        raise _too_complex_error(pattern)
    try:
        return re.compile(text)
    except (re.error, OverflowError) as error:
        raise InputError(f"the pattern {quoted(pattern)} is not a regular expression ({error}).") from None


def _too_complex_error(pattern: str) -> InputError:
    return InputError(f"the pattern {quoted(pattern)} is too intricate. List the modules by name.")


def _backtracking_steps(text: str) -> float:
    """About how many ways the matcher may try before it gives a path up."""
    if "(" not in text and "|" in text:
        return sum(map(_backtracking_steps, text.split("|")))
    text = text.removesuffix(".*")
    numbers = len(re.findall(r"(?:\\d|\[0-9\])[*+{]", text))
    repeats = len(re.findall(r"[*+{]", text)) - numbers
    groups = max(text.count("("), 1)
    choices = (1 + text.count("|") / groups) ** groups * 2 ** len(re.findall(r"(?<![(*+])\?", text))
    return math.comb(_PATH_LENGTH + repeats, repeats) * 2**numbers * choices
