"""A model and a chip with round numbers, for arithmetic by hand."""

from pathlib import Path

import maialab

ROOT = Path(__file__).parent.parent
CHIP_FILE = Path(__file__).parent / "toy_chip.toml"

CONFIG = {
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 256,
    "vocab_size": 1000,
}
# Per layer: query and output 64 x 64, key and value 64 x 16; three matrices of 64 x 256.
ATTENTION, FFN, TABLE = 2 * 64 * 64 + 2 * 64 * 16, 3 * 64 * 256, 64 * 1000
SPARSE = {"model_type": "mixtral", "num_local_experts": 8, "num_experts_per_tok": 2}


def model(**changes):
    return maialab.load_model(CONFIG | changes)


def chip(changes=None):
    return maialab.load_system(CHIP_FILE).replace(changes or {})


def step(config=None, changes=None, batch=1, context=0, **options):
    options = {"software": "ideal"} | options
    return maialab.decode_step(model(**config or {}), chip(changes), batch, context, **options)


def tiled(changes=None):
    return maialab.load_system(CHIP_FILE.with_name("toy_tiles.toml")).replace(changes or {})
