"""A kernel that Triton compiles at its first launch, as a server's is for a new shape."""

import torch
import triton
import triton.language as language


@triton.jit
def double(numbers, LENGTH: language.constexpr):
    places = numbers + language.arange(0, LENGTH)
    language.store(places, language.load(places) * 2)


def compile_and_launch():
    double[(1,)](torch.ones(1024, device="cuda"), LENGTH=1024)
