"""The keys of other projects' configs. A fork's own key may change the model without a trace in its weights."""

from collections.abc import Collection, Mapping
from typing import Any

from ..reference.weights import CheckpointError

# Each is read, follows from the weights' shapes, or matters only to training or to when a run halts in training.
_ARCH = """
    name short_name loss batch_size seq_len vocab_size num_puzzle_identifiers forward_dtype
    H_cycles L_cycles H_layers L_layers hidden_size expansion num_heads mlp_t rms_norm_eps rope_theta
    puzzle_emb_ndim puzzle_emb_len board_height board_width lambda_ noise_scale H_init_std L_init_std
    halt_max_steps halt_max_steps_eval halt_exploration_prob no_ACT_continue
    disable_act_halt halt_threshold halt_confirm_steps halt_confirm_mode
"""
_NANO = """
    hidden_size num_layers num_heads max_grid_size H_cycles L_cycles N_supervision N_supervision_val ffn_expansion
    puzzle_emb_dim puzzle_emb_len rope_theta use_mlp_t use_conv_swiglu use_board_swiglu forward_dtype
    vocab_size num_puzzles batch_size pad_value seq_len output_dir _instantiator
    learning_rate learning_rate_emb weight_decay warmup_steps lr_min_ratio use_muon halt_exploration_prob
"""
# These are known only with one of the values here.
_VALUES: dict[str, tuple[object, ...]] = {
    "pos_encodings": ("rope", "rope2d", "learned", "absolute", "none", "None", None),
    "pos_emb_type": ("1d", "2d", "none", "None", None),
    "causal": (False,),
    "act_inference": (False,),
}


def check_keys(config: Mapping[str, Any], nano: bool, ignored: Collection[str]) -> None:
    known = {*(_NANO if nano else _ARCH).split(), *ignored}
    if unknown := [str(key) for key, value in config.items() if key not in known and value not in _VALUES.get(key, ())]:
        found = ", ".join(f"{key}: {config.get(key)!r:.40}" for key in unknown)
        waiver = f"ignore={unknown!r}, or --set ignore={','.join(unknown)}"
        raise CheckpointError(
            f"its config has {found}, which is not known here. If that changes no result, give {waiver}"
        )
