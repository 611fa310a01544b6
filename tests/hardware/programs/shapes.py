"""The sizes of the models whose decode steps are played."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    key_heads: int
    head_width: int
    hidden: int
    vocabulary: int
    context: int = 512
    batch: int = 8


SHAPES = {
    "tiny": Shape(4, 512, 8, 4, 64, 1024, 4096, context=128),
    # As Qwen3 0.6B and Llama 3.1 8B.
    "0.6b": Shape(28, 1024, 16, 8, 128, 3072, 151_936),
    "8b": Shape(32, 4096, 32, 8, 128, 14_336, 128_256),
}
