"""Programs to record: `recorded_models.py TASK RESULT_FILE`. They need transformers."""

import sys

import torch

# transformers loads torch_npu wherever it is installed, and that needs a CANN.
sys.modules["torch_npu"] = None
import transformers  # noqa: E402

TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 4}


def step(model, optimiser, size, labels):
    loss = model.train()(pixel_values=torch.randn(len(labels), 3, size, size), labels=torch.tensor(labels)).loss
    loss.backward()
    optimiser.step()
    return loss.item(), sum(weight.double().sum().item() for weight in model.parameters())


def distilgpt2():
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = tokenizer("Three versions must fit, or else", return_tensors="pt")
    return model.generate(
        **prompt, max_new_tokens=40, min_new_tokens=40, do_sample=False, pad_token_id=tokenizer.eos_token_id
    ).tolist()


def resnet50():
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return step(model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9), 224, [1, 20, 300, 999])


def qwen3():
    """With random weights and grouped heads, it samples text for a padded batch."""
    config = transformers.Qwen3Config(**TINY, num_key_value_heads=2, head_dim=16, vocab_size=1000, pad_token_id=0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    prompts = torch.randint(1, 1000, (2, 7))
    prompts[0, :3] = 0
    sampling = {"do_sample": True, "temperature": 0.6, "top_k": 20, "top_p": 0.95, "repetition_penalty": 1.1}
    return model.generate(prompts, attention_mask=(prompts != 0).long(), max_new_tokens=8, **sampling).tolist()


def vit():
    config = transformers.ViTConfig(**TINY, hidden_dropout_prob=0.1, image_size=32, patch_size=8, num_labels=10)
    model = transformers.ViTForImageClassification(config)
    return step(model, torch.optim.AdamW(model.parameters()), 32, [1, 2, 3, 9])


TASKS = {task.__name__: task for task in (distilgpt2, resnet50, qwen3, vit)}

torch.manual_seed(0)
result = TASKS[sys.argv[1]]()
with open(sys.argv[2], "w") as file:  # noqa: PTH123
    print(result, file=file)
