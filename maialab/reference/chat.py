"""What a checkpoint's other files say about conversations: how to frame a message, and which tokens end a reply."""

from datetime import datetime
from typing import Any, NoReturn

from maialab._support import files
from maialab._support.errors import InputError
from maialab.reference.checkpoint import Network, import_extra


def _settings(network: Network, name: str) -> dict[str, Any]:
    path = network.folder / name
    with files.error_context(path):
        found = files.read_json(path) if path.is_file() else {}
    return found if isinstance(found, dict) else {}


def stop_tokens(network: Network) -> set[int]:
    """The tokens that end a text."""
    named = (_settings(network, name).get("eos_token_id") for name in ("config.json", "generation_config.json"))
    return {token for each in named for token in (each if isinstance(each, list) else [each]) if isinstance(token, int)}


def _refuse(message: str) -> NoReturn:
    raise InputError(message)


def chat_prompt(network: Network, message: str) -> str:
    """A user's message in the checkpoint's own template, which is filled in within Jinja's sandbox."""
    settings = _settings(network, "tokenizer_config.json")
    own = network.folder / "chat_template.jinja"
    template = files.read_text(own) if own.is_file() else settings.get("chat_template")
    if not isinstance(template, str):
        raise InputError(f"{network.model.name} has no chat template. Give it a plain prompt to continue.")
    sandbox = import_extra("jinja2.sandbox").ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    marks = {
        key: v.get("content") if isinstance(v, dict) else v for key, v in settings.items() if key.endswith("_token")
    }
    helpers = {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
    try:
        messages = [{"role": "user", "content": message}]
        return sandbox.from_string(template).render(messages=messages, add_generation_prompt=True, **marks, **helpers)
    except Exception as error:  # A template can fail in any way that an expression can.
        raise InputError(f"The chat template of {network.model.name} failed: {error}") from None
