"""Translate the layouts that weights come in to ours: ``backbone.*`` beside the other parts' keys."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, first_few

# In the order in which the authors' evaluation scripts look: T2T-ViT scores its EMA, CycleMLP does not.
_WRAPPERS = ("state_dict_ema", "state_dict", "model", "net")
_Renames = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]

_CYCLEMLP: _Renames = (
    (r"^patch_embed\.", "stem."),
    (r"^network\.([0246])\.", lambda m: f"stages.{int(m[1]) // 2}.blocks."),
    (r"^network\.([135])\.", lambda m: f"stages.{(int(m[1]) + 1) // 2}.downsample."),
    (r"^norm([0246])\.", lambda m: f"out_norms.{int(m[1]) // 2}."),
    (r"^norm\.", "out_norms.3."),
    (r"\.attn\.sfc_h\.", ".mixer.branches.0."),  # Despite its name, it shifts along the width.
    (r"\.attn\.sfc_w\.", ".mixer.branches.1."),
    (r"\.attn\.mlp_c\.", ".mixer.branches.2."),
    (r"\.attn\.reweight\.", ".mixer.gate."),
    (r"\.attn\.", ".mixer."),
    (r"\.offset$", ".offsets"),
)
_T2T_VIT: _Renames = (
    (r"^tokens_to_token\.attention([12])\.", lambda m: f"tokenizer.layers.{int(m[1]) - 1}."),
    (r"^tokens_to_token\.soft_split([01])\.", r"tokenizer.layers.\1."),
    (r"^tokens_to_token\.project\.", "tokenizer.proj."),
    (r"^(tokenizer\.layers\.\d)\.(kqv|attn\.qkv)\.", r"\1.embed.linear."),
    (r"^(tokenizer\.layers\.\d)\.norm1\.", r"\1.embed.norm."),
    (r"^(tokenizer\.layers\.\d)\.attn\.", r"\1."),
    (r"\.w$", ".features"),
    (r"\.mlp\.([02])\.", lambda m: f".mlp.fc{int(m[1]) // 2 + 1}."),
    (r"\.attn\.([qkv])\.", lambda m: f".attn.qkv.halves.{'qkv'.index(m[1])}."),
    (r"\.cheap_operation_([qkv])\.weight", lambda m: f".qkv.gains.{'qkv'.index(m[1])}"),
    (r"\.cheap_operation([23])\.weight", lambda m: f".gains.{int(m[1]) - 2}"),
    (r"\.se_layer\.fc\.", ".se."),
    (r"\.dense_linear\.", ".grow."),
)


def _renamed(state: dict[str, Tensor], renames: _Renames) -> dict[str, Tensor]:
    for pattern, replacement in renames:
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state


def _from_released_cyclemlp(state: dict[str, Tensor], source: str) -> dict[str, Tensor]:
    state = _renamed(state, _CYCLEMLP)
    for key, value in state.items():
        if key.endswith(".offsets"):
            if value.numel() % 2 or not torch.equal(value, value.round()):
                raise InputError(f"{source}: {key} does not hold pairs of whole-pixel offsets")
            state[key] = value.reshape(-1, 2).long()
        elif ".branches." in key and value.shape[2:] == (1, 1):
            state[key] = value.flatten(1)
    return state


def _from_released_t2t_vit(state: dict[str, Tensor]) -> dict[str, Tensor]:
    last = max((int(key.split(".")[1]) for key in state if key.startswith("blocks.")), default=0)
    state = _renamed(state, [*_T2T_VIT, (r"^norm\.", f"out_norms.{last}.")])
    return {key: value.reshape(1, -1) if ".gains." in key else value for key, value in state.items()}


def unwrap(checkpoint: Mapping[str, Any], source: str) -> tuple[dict[str, Tensor], str]:
    """The tensors that the file's makers would evaluate, and where in the file they were."""
    wrapper = next((name for name in _WRAPPERS if isinstance(checkpoint.get(name), Mapping)), None)
    entries = checkpoint if wrapper is None else checkpoint[wrapper]
    state = {
        str(key).replace("_orig_mod.", "").removeprefix("module."): value
        for key, value in entries.items()
        if isinstance(value, Tensor)
    }
    if not state:
        raise InputError(
            f"{source}: found no weights at the top or under {first_few(_WRAPPERS)}; it has {first_few(checkpoint)}"
        )
    return state, source if wrapper is None else f"{source} [{wrapper}]"


def model_state(checkpoint: Mapping[str, Any], source: str, prefix: str | None = None) -> dict[str, Tensor]:
    """The weights of any known file in our layout. ``prefix`` says where the backbone is, if not found."""
    state, _ = unwrap(checkpoint, source)
    if prefix is not None:
        prefix = prefix.rstrip(".") + "."
    if prefix in (None, "backbone."):
        if not any(key.startswith("backbone.") for key in state):  # A bare backbone, or the authors' classifier.
            state = _renamed(state, ((r"^(?!head\.)", "backbone."), (r"^head\.", "head.fc.")))
        prefix = "backbone."
    assert prefix is not None
    backbone = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}
    if any(key.startswith("network.") for key in backbone):
        backbone = _from_released_cyclemlp(backbone, source)
    elif any(key.startswith("tokens_to_token.") for key in backbone):
        backbone = _from_released_t2t_vit(backbone)
    others = {key: value for key, value in state.items() if not key.startswith((prefix, "backbone."))}
    return {f"backbone.{key}": value for key, value in backbone.items()} | others
