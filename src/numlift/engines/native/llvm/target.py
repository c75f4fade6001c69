"""The processor that code is generated for."""

from __future__ import annotations

import functools
from dataclasses import dataclass

import llvmlite.binding as llvm


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @functools.cached_property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @functools.cached_property
    def vector_bits(self) -> int:
        if self.has("avx512f"):
            return 512
        return 256 if self.has("avx2") else 128

    @functools.cached_property
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")


@functools.cache
def host_target() -> Target:
    features = llvm.get_host_cpu_features().flatten()
    return Target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


def narrower_target() -> Target:
    """The host as it would be without AVX-512, for which the maths has other code."""
    host = host_target()
    if not host.has("avx512f"):
        return host
    return Target(host.triple, "haswell", "+sse4.1,+avx,+avx2,+fma")


def baseline_target() -> Target:
    """The oldest processor of the host's family: 128-bit vectors and, on x86-64, no FMA."""
    host = host_target()
    return Target(host.triple, "generic" if host.is_arm else "x86-64", "")
