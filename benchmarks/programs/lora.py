"""Fine-tunes a tiny, randomly initialised Qwen2 with LoRA and transformers' Trainer."""

import tempfile

import peft
import torch
import transformers

config = transformers.Qwen2Config(
    vocab_size=500, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2,
)  # fmt: skip
lora = peft.LoraConfig(r=4, lora_dropout=0.1, target_modules=["q_proj", "v_proj"], task_type="CAUSAL_LM")
model = peft.get_peft_model(transformers.Qwen2ForCausalLM(config), lora)
rows = [{"input_ids": ids, "labels": ids} for ids in torch.randint(500, (12, 16))]
with tempfile.TemporaryDirectory() as folder:
    arguments = transformers.TrainingArguments(
        folder, per_device_train_batch_size=4, max_steps=3, bf16=True, gradient_checkpointing=True, save_strategy="no"
    )
    result = transformers.Trainer(model, arguments, train_dataset=rows).train()
assert next(model.parameters()).device.type == "npu"
print(result.training_loss)
