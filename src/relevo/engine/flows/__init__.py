"""Flows: files that narrow a run with instructions, tools, limits and gates."""

from relevo.engine.flows.loading import Flow, load_flows
from relevo.engine.flows.merging import narrow, narrowed
from relevo.engine.flows.patterns import regex_found

__all__ = ["Flow", "load_flows", "narrow", "narrowed", "regex_found"]
