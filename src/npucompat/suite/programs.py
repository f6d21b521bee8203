"""Calls that take several lines, for `Operator.program`. A repro script holds a copy of one, so each stands alone."""

from typing import Any


def encoder_layer(torch: Any, x: Any, weights: Any, mask: Any = None, padding: Any = None, **settings: Any) -> Any:
    """Calls the layer in eval() and without gradients, where it is one fused operator."""
    layer = torch.nn.TransformerEncoderLayer(x.shape[-1], 2, len(weights[4]), batch_first=True, **settings)
    layer.load_state_dict(dict(zip(layer.state_dict(), weights, strict=True)), assign=True)
    with torch.no_grad():
        return layer.eval()(x, mask, padding)


def self_attention(torch: Any, x: Any, weights: Any, **options: Any) -> Any:
    """Calls the module in eval() with one tensor for query, key and value, where it is one fused operator."""
    layer = torch.nn.MultiheadAttention(x.shape[-1], 2, batch_first=True)
    layer.load_state_dict(dict(zip(layer.state_dict(), weights, strict=True)), assign=True)
    with torch.no_grad():
        return layer.eval()(x, x, x, **options)


def steps(torch: Any, parameters: Any, *gradients: Any, optimiser: str, **settings: Any) -> Any:
    """Returns the parameters after a step with each list of gradients."""
    parameters = [parameter.clone() for parameter in parameters]
    stepper = getattr(torch.optim, optimiser)(parameters, **settings)
    for of_step in gradients:
        for parameter, gradient in zip(parameters, of_step, strict=True):
            # Autograd gives a gradient its parameter's layout, and fused kernels count on that.
            parameter.grad = torch.empty_like(parameter).copy_(gradient)
        stepper.step()
    return parameters


def clipped(torch: Any, gradients: Any, limit: float, **options: Any) -> Any:
    parameters = [torch.empty_like(gradient) for gradient in gradients]
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.grad = gradient.clone()
    norm = torch.nn.utils.clip_grad_norm_(parameters, limit, **options)
    return norm, [parameter.grad for parameter in parameters]


def seeded(torch: Any, function: str, *args: Any, **kwargs: Any) -> Any:
    """Tells which of these repeat a generator's first draws: the same seed, another seed, and its next call."""
    generator = torch.Generator(kwargs.get("device") or next(one.device for one in args if torch.is_tensor(one)))
    called = getattr(torch.Tensor if function.endswith("_") else torch, function)

    def draw(seed: int | None) -> Any:
        if seed:
            generator.manual_seed(seed)
        copies = [one.clone() if torch.is_tensor(one) else one for one in args]
        return called(*copies, **kwargs, generator=generator).cpu()

    first, following, again, other = draw(1), draw(None), draw(1), draw(2)
    # A few draws may repeat by chance.
    are_many = first.numel() >= 32
    return torch.equal(first, again), *(are_many and torch.equal(first, one) for one in (other, following))


def under_autocast(torch: Any, *args: Any, function: str, to: Any, device: Any, **kwargs: Any) -> Any:
    """Calls a function under autocast. The reference passes float64 for `to`, and gets a plain call."""
    called = getattr(torch.nn.functional, function, None) or getattr(torch, function)
    if to is torch.float64:
        return called(*args, **kwargs)
    with torch.autocast(torch.device(device).type, to):
        return called(*args, **kwargs)


def magnitudes(torch: Any, x: Any, function: str) -> Any:
    """Returns sums that no sign and no order of a factor's columns changes, so that their gradient is defined."""
    factorise = getattr(torch.linalg if "." in function else torch, function.removeprefix("linalg."))
    return [factor.abs().sum(-1) for factor in factorise(x)]
