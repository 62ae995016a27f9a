"""Real checkpoints, a plain numpy forward pass, and what narrow formats do to its predictions.

Loading a checkpoint needs the `models` extra: `pip install ".[models]"`.
"""

from maialab.reference.chat import chat_prompt, stop_tokens
from maialab.reference.checkpoint import Network, load_network
from maialab.reference.forward import Cache, forward
from maialab.reference.quality import Quality, measure_quality

__all__ = ["Cache", "Network", "Quality", "chat_prompt", "forward", "load_network", "measure_quality", "stop_tokens"]
