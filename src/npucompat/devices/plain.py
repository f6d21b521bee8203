"""Plain torch, on the CPU or on a GPU."""

import torch

from npucompat.devices.base import Arithmetic, Device
from npucompat.errors import SetupError
from npucompat.model.facts import Evidence


class Cpu(Device):
    evidence = Evidence.CPU
    torch_device = torch.device("cpu")

    def card_count(self) -> int:
        return 2 if torch.distributed.is_available() else 1


class Cuda(Device):
    evidence = Evidence.CUDA

    def __init__(self) -> None:
        if not torch.cuda.is_available():
            raise SetupError(f"--device cuda: torch {torch.__version__} finds no GPU.")
        self.torch_device = torch.device("cuda", torch.cuda.current_device())
        self.new_graph = torch.cuda.CUDAGraph
        self.chip = torch.cuda.get_device_name()
        self.tf32 = {"matmul": torch.backends.cuda.matmul.allow_tf32, "conv": torch.backends.cudnn.allow_tf32}
        # TF32 has the mantissa of HF32.
        self.arithmetic = Arithmetic(cube={unit: "hf32" for unit, allowed in self.tf32.items() if allowed})

    def settings(self) -> dict[str, str]:
        return {f"{unit}_tf32": str(allowed).lower() for unit, allowed in self.tf32.items()}

    def synchronize(self) -> None:
        torch.cuda.synchronize()
