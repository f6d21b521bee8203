"""The programs that models.py times: `timed_models.py DEVICE REPEATS TASK...`. They need transformers.

For each task it prints a line of JSON, with the CPU seconds and the wall seconds of each repeat.
"""

import json
import sys
import time

import torch

DEVICE, REPEATS = sys.argv[1], int(sys.argv[2])
if DEVICE == "npu":
    import torch_npu  # noqa: F401
else:
    # transformers loads torch_npu wherever it is installed, and that needs a CANN.
    sys.modules["torch_npu"] = None
import transformers  # noqa: E402


def decoding(config, dtype=torch.float32):
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval().to(DEVICE)
    prompt = torch.randint(1, config.vocab_size, (1, 8)).to(DEVICE)
    options = {"max_new_tokens": 8, "min_new_tokens": 8, "do_sample": False, "pad_token_id": 0}
    return lambda: model.generate(prompt, attention_mask=torch.ones_like(prompt), **options).tolist()


def training(model, inputs, make_optimiser):
    model, inputs = model.train().to(DEVICE), inputs.to(DEVICE)
    optimiser, labels = make_optimiser(model.parameters()), (torch.arange(len(inputs)) % 2).to(DEVICE)

    def step():
        optimiser.zero_grad()
        loss = model(inputs, labels=labels).loss
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def sgd(parameters):
    return torch.optim.SGD(parameters, lr=0.001, momentum=0.9)


def gpt2():
    return decoding(transformers.GPT2Config(n_layer=6))


def resnet18(batch=4):
    sizes = {"depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    return training(model, torch.randn(batch, 3, 224, 224), sgd)


def resnet18_batch40():
    return resnet18(40)


def qwen2():
    """It has the sizes of Qwen2.5-0.5B, and a third of its layers."""
    sizes = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14, "num_key_value_heads": 2}
    config = transformers.Qwen2Config(num_hidden_layers=8, tie_word_embeddings=True, **sizes)
    return decoding(config, torch.bfloat16)


def tiny_llama():
    """Its time is all in the fixed cost of a call."""
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "vocab_size": 1000}
    return decoding(transformers.LlamaConfig(num_hidden_layers=6, **sizes))


def bert():
    model = transformers.BertForSequenceClassification(transformers.BertConfig(num_hidden_layers=4))
    return training(model, torch.randint(1, 30000, (4, 128)), torch.optim.AdamW)


def mobilenet():
    model = transformers.MobileNetV2ForImageClassification(transformers.MobileNetV2Config(num_labels=1000))
    return training(model, torch.randn(4, 3, 224, 224), sgd)


def timed(work):
    cpu, wall = time.process_time(), time.perf_counter()
    work()
    return time.process_time() - cpu, time.perf_counter() - wall


for task in sys.argv[3:]:
    torch.manual_seed(0)
    work = globals()[task]()
    print(json.dumps([task, [timed(work) for _ in range(REPEATS)]]), flush=True)
    del work
