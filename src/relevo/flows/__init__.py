"""Flows: files that narrow a run with instructions, tools, limits and gates."""

from relevo.flows.loading import Flow, load_flows
from relevo.flows.narrowing import narrow, narrowed
from relevo.flows.patterns import regex_found

__all__ = ["Flow", "load_flows", "narrow", "narrowed", "regex_found"]
