"""The format that a checkpoint's `quantization_config` describes."""

from dataclasses import replace

from maialab._support.errors import InputError, UnsupportedModelError, quoted
from maialab.formats import FORMATS, Format
from maialab.workloads.config import MAX_SIZE, Config

_ALGORITHMS = {"FP8": "fp8", "NVFP4": "nvfp4", "MXFP8": "mxfp8", "MXFP4": "mxfp4"}
_FLOAT_GROUPS = {(4, 16): "nvfp4", (4, 32): "mxfp4", (8, 32): "mxfp8"}
_EXCLUSION_KEYS = (
    "modules_to_not_convert",
    "ignore",
    "ignored_layers",
    "exclude",
    "exclude_modules",
    "llm_int8_skip_modules",
)


def excluded_patterns(q: Config) -> list[str]:
    """The names and patterns of the modules that stay wide."""
    return [pattern for key in _EXCLUSION_KEYS for pattern in q.items(key, str) or ()]


def quantizes_head(q: Config) -> bool:
    """Whether the output head is quantized unless it is excluded. Most tools leave it alone."""
    return q.flag("lm_head") or any(q.get(key) for key in ("config_groups", "quant_algo", "global_quant_config"))


def quantized_format(q: Config) -> Format:
    """The format of the quantized weights, with the config's own block size and scales."""
    for key in ("dynamic", "modules_in_block_to_quantize", "layer_quant_config", "sparsity_config"):
        if q.get(key):
            raise UnsupportedModelError(f"{key}, which treats modules differently, is not modelled.")
    if algorithm := q.get("quant_algo"):
        if str(algorithm).upper() not in _ALGORITHMS:
            raise _refused("quant_algo", algorithm, ", ".join(_ALGORITHMS))
        return FORMATS[_ALGORITHMS[str(algorithm).upper()]]
    if groups := q.section("config_groups"):
        return _from_groups(groups)
    method = str(q.get("quant_method")).lower()
    if method in ("fp8", "fbgemm_fp8"):
        return _fp8(q, "weight_block_size", "fp8_e5m2" if q.get("fmt") == "e5m2" else "fp8")
    if method == "mxfp4":
        return FORMATS["mxfp4"]
    if method in ("awq", "gptq"):
        # Both store a zero point beside each scale, used or not.
        return _integer(q.size("bits", 4, most=8), q.size("group_size", 128, least=-1), zero_point=True)
    if method == "bitsandbytes" and q.flag("load_in_8bit"):
        return FORMATS["int8"]
    if method == "quark" and (scheme := q.section("global_quant_config")) and (weight := scheme.section("weight")):
        kind = (weight.get("dtype"), weight.get("group_size") or 0)
        if kind in (("fp4", 32), ("fp8_e4m3", 0)):
            return FORMATS["mxfp4" if kind[1] else "fp8"]
    known = "fp8, fbgemm_fp8, mxfp4, awq, gptq, compressed-tensors, modelopt, quark (FP8, MXFP4), bitsandbytes (8-bit)"
    raise _refused("quant_method", q.get("quant_method"), known)


def _refused(key: str, value: object, known: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{key} {quoted(value)} is not modelled. These are: {known}. "
        "Use the unquantized model's config, and choose a format with `weights`."
    )


def _fp8(q: Config, key: str, name: str = "fp8") -> Format:
    block = q.items(key, int)
    if not block:
        return FORMATS[name]
    if len(block) != 2 or not 1 <= min(block) <= max(block) <= MAX_SIZE:
        raise InputError(f"{key} must be two positive sizes, not {quoted(block)}.")
    return replace(FORMATS[name], block_rows=block[0], block=block[1], scale_bits=32, tensor_scale_bits=0, codec=None)


def _integer(bits: int, group: int, *, zero_point: bool) -> Format:
    name = f"int{bits}"
    if group < 1:
        return Format(name, bits, name, tensor_scale_bits=32)
    return Format(name, bits, name, block=group, scale_bits=16 + bits * zero_point)


def _from_groups(groups: Config) -> Format:
    found = set()
    for name in groups.table:
        group = groups.section(name)
        weights = group and group.section("weights")
        if not group or not weights:
            raise InputError(f"config_groups: {quoted(name)} has no weights.")
        if (targets := group.items("targets", str)) not in (None, ["Linear"]):
            raise UnsupportedModelError(f"config_groups that target {quoted(targets)} are not modelled.")
        bits = weights.size("num_bits", most=8)
        size = weights.size("group_size", 0, least=-1)
        if weights.get("type") != "float":
            found.add(_integer(bits, size, zero_point=weights.get("symmetric") is False))
        elif (bits, size) in _FLOAT_GROUPS:
            found.add(FORMATS[_FLOAT_GROUPS[bits, size]])
        elif bits == 8 and size < 1:
            found.add(_fp8(weights, "block_structure"))
        else:
            raise UnsupportedModelError(f"{bits}-bit floats in groups of {size} are not modelled.")
    if len(found) > 1:
        raise UnsupportedModelError("config_groups with more than one weight format are not modelled.")
    return found.pop()
