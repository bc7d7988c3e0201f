"""The two-layer perceptron."""

from torch import Tensor, nn

from ... import ops


@ops.fusable_as("mlp")
class MLP(nn.Module):
    """Linear, exact GELU, Linear."""

    def __init__(self, in_channels: int, hidden_channels: int, out_channels: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(in_channels, hidden_channels)
        self.act = nn.GELU()
        self.fc2 = nn.Linear(hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(x)))
