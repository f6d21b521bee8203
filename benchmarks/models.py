"""Two programs to record: `generate` with distilgpt2, and `train`, a step of ResNet-50. Needs transformers."""

import sys

import torch
import transformers

torch.manual_seed(0)
if sys.argv[1] == "generate":
    tokenizer = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    prompt = tokenizer("Three versions must fit, or else", return_tensors="pt")
    result = model.generate(
        **prompt, max_new_tokens=40, min_new_tokens=40, do_sample=False, pad_token_id=tokenizer.eos_token_id
    ).tolist()
else:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").train()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    loss = model(pixel_values=torch.randn(4, 3, 224, 224), labels=torch.tensor([1, 20, 300, 999])).loss
    loss.backward()
    optimiser.step()
    result = loss.item(), sum(weight.double().sum().item() for weight in model.parameters())
with open(sys.argv[2], "w") as file:  # noqa: PTH123
    print(result, file=file)
