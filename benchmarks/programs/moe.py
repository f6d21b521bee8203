"""Trains a tiny, randomly initialised mixture of experts for two steps, and then samples text from it."""

import torch
import transformers

config = transformers.Qwen3MoeConfig(
    vocab_size=500, hidden_size=64, moe_intermediate_size=32, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2, head_dim=16, num_experts=4, num_experts_per_tok=2, pad_token_id=0,
)  # fmt: skip
model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).to("npu")
optimiser = torch.optim.AdamW(model.parameters())
for _ in range(2):
    ids = torch.randint(1, 500, (2, 12), device="npu")
    model(ids, labels=ids, output_router_logits=True).loss.backward()
    optimiser.step()
    optimiser.zero_grad()
print(model.eval().generate(ids, max_new_tokens=4, do_sample=True, top_k=20, top_p=0.9).shape)
