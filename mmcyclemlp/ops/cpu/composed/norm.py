"""LayerNorm. It computes in at least float32 and returns its input's type, also under autocast."""

from torch import Tensor

from ... import reference
from ...autograd import call, operator, register_gradient
from ...reference import wide_dtype
from .. import kernels


def as_rows(x: Tensor) -> Tensor:
    """``x`` as a contiguous matrix with the same last axis."""
    return x.contiguous().view(x.shape[:-1].numel(), x.shape[-1])


def widened(parameter: Tensor, x: Tensor) -> Tensor:
    """A norm's parameter as the kernels take it for the input ``x``."""
    return (parameter if parameter.dtype == wide_dtype(x) else parameter.to(wide_dtype(x))).contiguous()


@operator("layer_norm")
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """See ``reference.layer_norm``."""
    out = x.new_empty(x.shape)
    kernels.norm(x.contiguous(), widened(weight, x), widened(bias, x), eps, out)
    return out


@operator("layer_norm_backward")
def _backward(grad: Tensor, x: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    out = x.new_empty(x.shape)
    return out, kernels.norm_backward(as_rows(grad), as_rows(x), widened(weight, x), eps, as_rows(out))


def _gradient(grad: Tensor, needed: list[bool], x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> list[Tensor]:
    input_grad, parameter_grads = call(_backward, grad, x, weight, eps)
    return [input_grad, *parameter_grads]


layer_norm.register_fake(lambda x, *_: x.new_empty(x.shape))
_backward.register_fake(lambda grad, x, *_: (x.new_empty(x.shape), x.new_empty(2, x.shape[-1], dtype=wide_dtype(x))))
register_gradient(layer_norm, _gradient, lambda x, w, b, eps: reference.layer_norm(x, reference.Layer(w, b), eps))
