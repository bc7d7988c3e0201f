"""Rewrite a file of any known layout in ours."""

from pathlib import Path

from ..errors import InputError
from . import model_state, read_checkpoint, write_checkpoint

_FIRST_LAYERS = ("backbone.stem.", "backbone.tokenizer.")


def convert(source: str | Path, out: str | Path) -> int:
    """Write the weights of ``source``, without its training state, to ``out``. Returns how many tensors."""
    if Path(out).exists():
        raise InputError(f"{out}: it exists already. Choose another name.")
    checkpoint = read_checkpoint(source)
    state = model_state(checkpoint, str(source))
    if not any(key.startswith(_FIRST_LAYERS) for key in state):
        raise InputError(
            f"{source}: not CycleMLP-B1 to B5 or T2T-ViT in a known layout; its first key is {next(iter(state))}"
        )
    meta = checkpoint.get("meta")
    description = {key: meta[key] for key in ("cfg", "dataset_meta") if key in meta} if isinstance(meta, dict) else {}
    write_checkpoint({"state_dict": state, "meta": description}, out)
    return len(state)
