"""Markov chain Monte Carlo: a compiled No-U-Turn sampler, and diagnostics of its draws."""

from numlift.mcmc.diagnostics import ess, rhat
from numlift.mcmc.fit import Fit
from numlift.mcmc.sampler import nuts, resume

__all__ = ["Fit", "ess", "nuts", "resume", "rhat"]
