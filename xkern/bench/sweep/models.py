"""The sizes of public models, from their published configurations."""

from __future__ import annotations

from typing import NamedTuple

from ..attention_kinds import Heads


class Linear(NamedTuple):
    outputs: int
    inputs: int
    addend: str | None = None
    activation: str | None = None


class Model(NamedTuple):
    width: int
    hidden: int
    heads: Heads
    vocabulary: int
    activation: str = "silu"
    has_biases: bool = False
    causal: bool = True
    longest: int = 32768
    window: int | None = None
    softcap: float | None = None

    @property
    def layers(self) -> list[Linear]:
        q, kv, dim, value_dim = self.heads
        bias = "bias" if self.has_biases else None
        return [
            Linear(q * dim + kv * (dim + value_dim), self.width, bias),
            Linear(kv * dim, self.width, bias),
            Linear(self.width, q * value_dim, bias),
            Linear(self.hidden, self.width, bias),
            Linear(self.hidden, self.width, bias, self.activation),
            Linear(self.width, self.hidden, bias),
            Linear(self.width, self.hidden, bias or "residual"),
            Linear(self.vocabulary, self.width),
        ]


def _heads(q: int, kv: int, dim: int) -> Heads:
    return Heads(q, kv, dim, dim)


MODELS = {
    "Llama 2 7B": Model(4096, 11008, _heads(32, 32, 128), 32000, longest=4096),
    "Llama 3 8B": Model(4096, 14336, _heads(32, 8, 128), 128256),
    "Llama 3 70B": Model(8192, 28672, _heads(64, 8, 128), 128256),
    "Llama 3.2 1B": Model(2048, 8192, _heads(32, 8, 64), 128256),
    "Qwen2.5 0.5B": Model(896, 4864, _heads(14, 2, 64), 151936),
    "Qwen2.5 7B": Model(3584, 18944, _heads(28, 4, 128), 152064),
    "Qwen3 32B": Model(5120, 25600, _heads(64, 8, 128), 151936),
    "Gemma 2 2B": Model(
        2304, 9216, _heads(8, 4, 256), 256000, "gelu_tanh", longest=8192, window=4095, softcap=50
    ),
    "Gemma 3 27B": Model(5376, 21504, _heads(32, 16, 128), 262208, "gelu_tanh", window=1023),
    # The hidden size is that of an expert, and the heads are those of prefill.
    "DeepSeek-V3": Model(7168, 2048, Heads(128, 128, 192, 128), 129280),
    "DeepSeek-V2-Lite": Model(2048, 1408, Heads(16, 16, 192, 128), 102400),
    "GPT-2": Model(768, 3072, _heads(12, 12, 64), 50257, "gelu_tanh", True, longest=1024),
    "GPT-2 XL": Model(1600, 6400, _heads(25, 25, 64), 50257, "gelu_tanh", True, longest=1024),
    "BERT base": Model(768, 3072, _heads(12, 12, 64), 30522, "gelu", True, False, 512),
    "BERT large": Model(1024, 4096, _heads(16, 16, 64), 30522, "gelu", True, False, 512),
}
