"""Programs at full size, as a user would write them: `large_models.py TASK`. They need transformers."""

import json
import math
import os
import sys
from pathlib import Path

import torch
import torch_npu  # noqa: F401
from transformers import AutoModelForCausalLM, Qwen2Config, Qwen3MoeConfig

# These are the sizes of Qwen2.5-7B, Qwen2.5-32B and Qwen3-30B-A3B.
QWEN_7B = Qwen2Config(
    vocab_size=152064, hidden_size=3584, intermediate_size=18944, num_hidden_layers=28, num_attention_heads=28,
    num_key_value_heads=4,
)  # fmt: skip
QWEN_32B = Qwen2Config(
    vocab_size=152064, hidden_size=5120, intermediate_size=27648, num_hidden_layers=64, num_attention_heads=40,
    num_key_value_heads=8,
)  # fmt: skip
QWEN_30B_MOE = Qwen3MoeConfig(
    vocab_size=151936, hidden_size=2048, moe_intermediate_size=768, num_hidden_layers=48, num_attention_heads=32,
    num_key_value_heads=4, head_dim=128, num_experts=128, num_experts_per_tok=8,
)  # fmt: skip


def step(model, optimiser):
    tokens = torch.randint(model.config.vocab_size, (1, 2048)).npu()
    loss = model.train()(input_ids=tokens, labels=tokens, use_cache=False).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimiser.step()
    optimiser.zero_grad()
    assert math.isfinite(loss.item())


def train():
    """The model is built and initialised on the CPU, and then moved. A foreach AdamW would not fit on the card."""
    model = AutoModelForCausalLM.from_config(QWEN_7B, dtype=torch.bfloat16).npu()
    step(model, torch.optim.AdamW(model.parameters(), foreach=False))


def fsdp():
    from torch.distributed.fsdp import fully_shard

    torch.npu.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("hccl")
    model = AutoModelForCausalLM.from_config(QWEN_32B, dtype=torch.bfloat16)
    model.gradient_checkpointing_enable()
    for layer in model.model.layers:
        fully_shard(layer)
    step(fully_shard(model), torch.optim.AdamW(model.parameters()))
    torch.distributed.destroy_process_group()


def sample(model, new_tokens, padding=0):
    prompts = torch.randint(model.config.vocab_size, (2, 512)).npu()
    mask = torch.ones_like(prompts)
    mask[0, :padding] = 0
    options = {"do_sample": True, "temperature": 0.7, "top_k": 20, "top_p": 0.9, "repetition_penalty": 1.1}
    tokens = model.generate(prompts, attention_mask=mask, max_new_tokens=new_tokens, pad_token_id=0, **options)
    assert tokens.shape == (2, 512 + new_tokens) and 0 <= tokens.min() <= tokens.max() < model.config.vocab_size


def write_checkpoint(config, folder):
    """The file has the size of a real checkpoint. It is sparse, so it takes no room on the disk."""
    with torch.device("meta"):
        weights = AutoModelForCausalLM.from_config(config).state_dict()
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for name, weight in weights.items():
        header[name] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": [end, end := end + 2 * weight.numel()]}
    config.save_pretrained(folder)
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with Path(folder, "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)


def generate():
    """The attention is eager, since CANN refuses the mask that torch_npu 2.9.0 passes on for a padded batch."""
    write_checkpoint(QWEN_7B, "qwen")
    options = {"dtype": torch.float16, "device_map": "npu", "attn_implementation": "eager"}
    sample(AutoModelForCausalLM.from_pretrained("qwen", **options), 16, padding=100)


def experts():
    sample(AutoModelForCausalLM.from_config(QWEN_30B_MOE, dtype=torch.bfloat16).npu().eval(), 4)


{task.__name__: task for task in (train, fsdp, generate, experts)}[sys.argv[1]]()
